"""Stalls of real processes."""

import json
import os
import re
import signal
import time

import pytest
from children import PROGRAMS, command, line_of

from harness.jobs import FIRST, Job
from harness.waiting import wait_until
from tpucluster._host.packages import installed_version, numbers
from tpucluster._host.processes import stat

pytestmark = [pytest.mark.spawns, pytest.mark.python]

STALLS = PROGRAMS / "stalls.py"
SOON = {"TPUCLUSTER_STALL_WARN": "2"}
MAIN = f"{line_of('stalls.py', 'globals()[sys')} in <module>"
FOR_EVER = line_of("stalls.py", "# For ever.")
WAITING = """import os, time
def wait(name):
    for _ in range(1000):
        if not os.path.exists(name):
            time.sleep(0.1)
"""
AWAITING = """import asyncio, os
async def poll(name):
    for _ in range(1000):
        if not await asyncio.to_thread(os.path.exists, name):
            await asyncio.sleep(0.1)
def wait(name):
    asyncio.run(poll(name))
"""


def on_jax(name):
    return pytest.param(name, True, marks=pytest.mark.jax)


def install(job, files):
    for name, text in files.items():
        (path := job.folder / "site-packages" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        (path.parent / "__init__.py").touch()
    return {"ALSO_ON_PATH": str(job.folder / "site-packages")}


@pytest.mark.parametrize(
    ("work", "real"),
    [
        ("many_threads_on_one_core", False),
        ("short_lived_threads", False),
        ("copies_a_file", False),
        ("a_busy_pool", False),
        ("a_busy_daemon", False),
        ("uploads_on_one_host", False),
        on_jax("steps_from_anywhere"),
        on_jax("a_tight_jitted_loop"),
    ],
)
def test_a_working_job_is_neither_remarked_on_nor_ended(work, real):
    with Job(2, real=real, TPUCLUSTER_STALL_EXIT="5") as job:
        hosts = job.start_all(STALLS, work, **install(job, {"orbax/polling.py": WAITING}))
        assert [(host.wait(), host.said) for host in hosts] == [(0, [])] * 2, hosts


@pytest.mark.parametrize(
    ("size", "options", "env"),
    [(1, [], {}), (2, ["-i"], {}), (2, [], {"TPUCLUSTER_STALL_WARN": "Off"})],
)
def test_a_job_of_one_and_a_prompt_may_stand_still(size, options, env):
    with Job(size, **{**SOON, **env}) as job:
        hosts = job.start_all(*options, STALLS, "sleeps_and_ends")
        assert [(host.wait(), host.said) for host in hosts] == [(0, [])] * size, hosts


def test_all_hosts_on_one_line_and_then_moving_again():
    with Job(2, **SOON) as job:
        hosts = job.start_all(STALLS, "sleeps")
        for host in hosts:
            host.wait_for(
                f"2 processes: {MAIN} > {line_of('stalls.py', '# One line.')} in sleeps\n"
            )
        for host in hosts:
            os.kill(host.pid, signal.SIGUSR1)
        for host in hosts:
            host.wait_for("moving again")
            os.kill(host.pid, signal.SIGUSR1)
        for host in hosts:
            assert host.wait() == 0
            # One may have stopped a second after the other, and then it is not counted yet.
            assert re.match("(2 of 2 processes have|1 of 2 processes has) not moved", host.said[0])
            assert host.said[1:] == ["the job is moving again."]


@pytest.mark.jax
def test_a_wait_that_polls_for_signals():
    with Job(2, real=True, **SOON) as job:
        for host in job.start_all(STALLS, "waits_for_an_array"):
            host.wait_for(
                f"{MAIN} > {line_of('stalls.py', '# It polls for')} in waits_for_an_array"
            )


@pytest.mark.parametrize("source", [WAITING, AWAITING], ids=["directly", "through asyncio"])
def test_a_wait_that_polls_in_a_library(source):
    with Job(2, **SOON) as job:
        env = install(job, {"orbax/polling.py": source})
        for host in job.start_all(STALLS, "polls_in_a_library", **env):
            host.wait_for(" in polls_in_a_library, in orbax\n")


def test_a_dead_thread_is_shown_and_the_job_ends_as_retryable():
    asked = {"TPUCLUSTER_STALL_EXIT": "2", "TPUCLUSTER_RETRY_STATUS": "42"}
    with Job(3, TPUCLUSTER_REPORT="report", **asked) as job:
        hosts = job.start_all(STALLS, "loses_its_loader")
        assert [host.wait() for host in hosts] == [42] * 3, hosts
        report = json.loads((job.folder / "report").read_text())
        where = line_of("stalls.py", "raise OSError")
        for host in hosts:
            assert (
                f'    Its thread "prefetch" raised OSError: bad shard 3, at {where}.' in host.output
            )
            assert f"2 processes at {FOR_EVER}; worker 1 (127.0.1.2) at" in host.said[-2]
    assert [report[key] for key in ("error", "retryable", "ranks", "status")] == [
        "Stalled",
        True,
        [1],
        42,
    ]


@pytest.mark.parametrize(
    "hang",
    [
        "poll",
        "polls_in_a_pool",
        "hangs_beside_pollers",
        "overstays",
        "hangs_with_a_stuck_child",
        "hangs_in_a_handler",
    ],
)
def test_a_hang_is_remarked_on_and_ended_with_nothing_left_over(hang):
    with Job(2, TPUCLUSTER_STALL_EXIT="2", TPUCLUSTER_RETRY_STATUS="42") as job:
        for host in job.start_all(STALLS, hang):
            assert host.wait() == 42, host
            assert "2 of 2 processes have not moved" in host.output, host
            assert "put tpucluster.may_take() around it" in host.output, host
            assert "own hook" not in host.output
            for pid in re.findall(r"child (\d+)", host.output):
                wait_until(lambda pid=pid: not (found := stat(pid)) or found.has_exited, 10)


def test_the_thread_that_holds_the_exit_off_is_named():
    with Job(2, TPUCLUSTER_STALL_EXIT="2") as job:
        for host in job.start_all(STALLS, "one_host_spins"):
            host.wait_for("does not end the job while worker 1 (127.0.1.2) keeps a core busy")
            assert host.is_running


def test_a_job_that_is_suspended_and_continued_is_left_alone():
    with Job(2, TPUCLUSTER_STALL_EXIT="7") as job:
        hosts = job.start_all(STALLS, "waits_for_a_signal")
        for host in hosts:
            host.wait_for("started")
        for number, pause in (
            (0, 2),
            (signal.SIGSTOP, 8),
            (signal.SIGCONT, 0.6),
            (signal.SIGUSR1, 0),
        ):
            for host in hosts:
                os.kill(host.pid, number)
            time.sleep(pause)
        assert [(host.wait(), host.said) for host in hosts] == [(0, [])] * 2, hosts


def test_stall_exit_ends_a_job_of_one_too():
    with Job(1, TPUCLUSTER_STALL_EXIT="1") as job:
        assert job.start(0, STALLS, "waits_for_ever").wait() == 1


def test_an_installed_package_is_own_code_and_its_paths_are_kept_apart():
    waits = "import time\ndef wait():\n    time.sleep(100)\n"
    with Job(3, **SOON) as job:
        env = install(job, {"ours/data/utils.py": waits, "ours/model/utils.py": waits})
        first, *_ = job.start_all(STALLS, "waits_in_an_installed_package", **env)
        first.wait_for("> ours/data/utils.py:3 in wait\n")
        assert (
            "> ours/model/utils.py:3 in wait\ntpucluster:   worker 1 (127.0.1.2): " in first.output
        )
        jobs = json.loads(command("status", "--json").stdout)["jobs"]
        (ours,) = [
            each for each in jobs if each["coordinator_address"].endswith(f":{job.pod.port}")
        ]
    odd = ours["processes"][1]
    assert odd["location"] == "ours/data/utils.py:3"
    assert odd["stacks"][0]["frames"][-1] == {
        "file": "ours/data/utils.py",
        "line": 3,
        "function": "wait",
    }


@pytest.mark.jax
@pytest.mark.skipif(numbers(installed_version("jax")) < (0, 8), reason="no heartbeat time-out")
def test_a_frozen_host_is_named_and_jaxs_aborts_are_not():
    with Job(3, real=True, HEARTBEAT="12") as job:
        *rest, frozen = job.start_all(STALLS, "waits_for_ever")
        for host in job.processes:
            host.wait_for("started")
        os.kill(frozen.pid, signal.SIGSTOP)
        assert [host.wait() for host in rest] == [-signal.SIGABRT] * 2
        os.kill(frozen.pid, signal.SIGCONT)
        wait_until(lambda: not frozen.is_running or len(frozen.said) > 1)
        for host in rest:
            assert host.said[0].startswith("no answer from worker 2 (127.0.1.3) for")
        firsts = [line for host in job.processes for line in host.said if FIRST in line]
    assert [line for line in firsts if not line.startswith("lost contact with worker 2")] == []


@pytest.mark.jax
def test_a_wait_for_a_compile_is_remarked_on_and_not_ended():
    with Job(2, real=True, TPUCLUSTER_STALL_EXIT="3") as job:
        hosts = job.start_all(STALLS, "a_long_compile")
        assert [host.wait() for host in hosts] == [0, 0], hosts
        assert "Meanwhile worker 1 (127.0.1.2) compiles." in hosts[0].output


@pytest.mark.jax
def test_a_hang_in_a_host_callback_is_no_compile():
    with Job(2, real=True, TPUCLUSTER_STALL_EXIT="3") as job:
        hosts = job.start_all(STALLS, "one_host_hangs_in_a_callback")
        assert [host.wait() for host in hosts] == [1, 1], hosts
        assert "compiling" not in hosts[0].output.rpartition("2 of 2 processes have")[2]


def test_the_peers_of_a_process_0_that_holds_the_gil_end_themselves():
    with Job(3, TPUCLUSTER_STALL_EXIT="4", TPUCLUSTER_RETRY_STATUS="42", HEARTBEAT="6") as job:
        _, *peers = job.start_all(STALLS, "process_0_holds_the_gil")
        for peer in peers:
            assert peer.wait() == 42, peer
            assert "worker 0 (127.0.0.1) not answering" in peer.output


def test_a_hang_after_shutdown_is_judged_by_that_process():
    with Job(2, TPUCLUSTER_STALL_EXIT="2", TPUCLUSTER_RETRY_STATUS="42") as job:
        hosts = job.start_all(STALLS, "hangs_after_shutdown")
        assert [host.wait() for host in hosts] == [0, 42], hosts
        assert "this process has not moved for " in hosts[1].output
        assert FOR_EVER in hosts[1].output


@pytest.mark.parametrize("registered", ["before JAX's", "before ours", "after ours"])
def test_so_is_a_hang_in_an_exit_handler(registered):
    steps = ["import atexit, time", "import jax", "jax.distributed.initialize()"]
    place = ["before JAX's", "before ours", "after ours"].index(registered) + 1
    steps.insert(place, "atexit.register(lambda: time.sleep(100))")
    with Job(2, TPUCLUSTER_STALL_EXIT="2", TPUCLUSTER_RETRY_STATUS="42") as job:
        for host in job.start_all("-c", "; ".join(steps)):
            assert host.wait() == 42, host
            assert "<string>:1 in <lambda>" in host.output
