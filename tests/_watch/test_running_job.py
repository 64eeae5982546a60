"""The watch over real JAX processes."""

import json
import os
import signal

import pytest
from children import PROGRAMS, command
from hosts import ready, release, wait_for_text

from harness.waiting import wait_until
from tpucluster._host.packages import installed_version, numbers
from tpucluster._watch import timing
from tpucluster._watch.status import ask_local_jobs
from tpucluster.testing import Pod

pytestmark = pytest.mark.spawns

JOB = PROGRAMS / "job.py"
FIRST = "This is the job's first failure."


def place(text):
    """Where the job's program has that line."""
    (number,) = [n for n, line in enumerate(JOB.read_text().splitlines(), 1) if text in line]
    return f"job.py:{number}"


RAISED = rf"raised ValueError: bad shard 3\x1b[2J, at {place('raise ValueError')}."
SLEEPING = place("    time.sleep(120)  # Work.")


def run(pod, mishap, culprit, **options):
    return [pod.start(n, [JOB, mishap, str(culprit)], **options) for n in range(pod.size)]


def lines_of(host):
    return [line for line in host.output.splitlines() if "tpucluster: " in line]


def status_of(pod):
    jobs = json.loads(command("status", "--json").stdout)["jobs"]
    (job,) = [job for job in jobs if job["coordinator_address"] == f"127.0.0.1:{pod.port}"]
    return job


@pytest.mark.parametrize(
    ("mishap", "culprit"),
    [
        pytest.param("raises", 1, marks=[pytest.mark.jax, pytest.mark.connects]),
        pytest.param("raises_past_a_replaced_hook_and_a_thread", 0, marks=pytest.mark.jax),
        ("raises_while_the_rest_hold_loggings_lock", 1),
    ],
)
def test_an_exception_is_named_on_every_host(mishap, culprit, tmp_path):
    who = f"worker {culprit} ({['127.0.0.1', '127.0.1.2'][culprit]})"
    with Pod(2, env={"TPUCLUSTER_REPORT": str(tmp_path / "report")}) as pod:
        for host in run(pod, mishap, culprit):
            wait_for_text(host, f"tpucluster: {who} {RAISED} {FIRST} That process")
        wait_until((tmp_path / "report").exists)
        job = status_of(pod)
    report = json.loads((tmp_path / "report").read_text())
    own_times = {"time": "", "last_computation": ""}  # Either host may have written the file.
    assert {**report, **own_times} == {**job["first_failure"], **own_times}
    assert bool(report["last_computation"]) == bool(job["first_failure"]["last_computation"])
    assert (report["error"], report["ranks"], report["retryable"]) == (
        "ValueError",
        [culprit],
        False,
    )
    assert job["processes"][culprit]["state"] == "failed"


def test_a_kill_is_named_despite_a_forked_child():
    with Pod(3) as pod:
        first, victim, last = run(pod, "is_killed", 1)
        for host in (first, last):
            wait_for_text(host, f"lost contact with worker 1 (127.0.1.2, pid {victim.pid})")
        states = [process["state"] for process in status_of(pod)["processes"]]
    assert states == ["running", "lost", "running"]


@pytest.mark.jax
def test_a_kill_comes_before_the_errors_that_it_causes_and_decides_the_status():
    with Pod(3, env={"TPUCLUSTER_RETRY_STATUS": "42", "TPUCLUSTER_EXIT_AFTER": "1"}) as pod:
        first, _, last = run(pod, "is_killed_in_a_collective", 1)
        results = [first.wait(), last.wait()]
    for result in results:
        assert result.returncode == 42, result.output
        assert "lost contact with worker 1" in lines_of(result)[0]
        assert "may be a consequence" in result.output


@pytest.mark.jax
@pytest.mark.parametrize("culprit", [0, 2])
def test_exit_after_ends_every_process_with_status_1(culprit):
    with Pod(3, env={"TPUCLUSTER_EXIT_AFTER": "0.5", "TPUCLUSTER_RETRY_STATUS": "42"}) as pod:
        results = [host.wait() for host in run(pod, "raises_while_the_rest_work", culprit)]
    assert [result.returncode for result in results] == [1] * 3, results
    assert all(FIRST in result.output for result in results)
    assert "unflushed output" in results[culprit].output


@pytest.mark.skipif(numbers(installed_version("jax")) < (0, 8), reason="no recoverability")
def test_nothing_ends_a_recoverable_job():
    ending = {"TPUCLUSTER_EXIT_AFTER": "0", "TPUCLUSTER_STALL_EXIT": "1"}
    with Pod(2, env={**ending, "JAX_ENABLE_RECOVERABILITY": "1"}) as pod:
        first, _ = run(pod, "raises_while_the_rest_work", 1)
        wait_for_text(first, FIRST)
        assert status_of(pod)["processes"][0]["state"] == "running"
        assert "STALL_EXIT do nothing under jax_enable_recoverability" in first.output


@pytest.mark.jax
def test_a_healthy_job_is_silent_through_shutdown_and_a_second_start():
    with Pod(2, env={"TPUCLUSTER_EXIT_AFTER": "0"}) as pod:
        results = [host.wait() for host in run(pod, "is_healthy", 1)]
    assert [(result.returncode, lines_of(result)) for result in results] == [(0, [])] * 2, results


def test_an_early_finish_is_told_once_on_every_host():
    with Pod(3, env={"WATCH_SECONDS": "1", "TPUCLUSTER_EXIT_AFTER": "0"}) as pod:
        first, *peers = run(pod, "finishes_early", 2)
        for host in (first, *peers):
            wait_for_text(host, "finished")
        assert status_of(pod)["first_failure"] is None
        line, callers = lines_of(first)
        assert [lines_of(peer) for peer in peers] == [[line, callers]] * 2
    assert callers.endswith(f" in finishes_early > {SLEEPING} in work_for_ever")
    assert line.startswith("tpucluster: worker 2 (127.0.1.3) finished ")
    assert line.endswith(f"and JAX is waiting for the rest: 2 processes at {SLEEPING}.")


def test_status_shows_the_odd_one_and_the_frozen_one(monkeypatch):
    with Pod(3) as pod:
        hosts = run(pod, "stalls", 2)
        for host in hosts:
            wait_for_text(host, "started")
        sleeping = f"{SLEEPING} in work_for_ever"
        main = f"{place('globals()[sys')} in <module>"
        collective = place("work_for_ever() if start() else process_allgather")
        wait_until(lambda: status_of(pod)["processes"][2]["location"] == SLEEPING)
        text = command("status").stdout.partition(f":{pod.port}, 3 processes:\n")[2]
        assert text.splitlines()[:2] == [
            f"  2 processes: {main} > {collective} in stalls, waiting in JAX",
            f"  worker 2 (127.0.1.3): {main} > {collective} in stalls > {sleeping}",
        ]
        os.kill(hosts[1].pid, signal.SIGSTOP)
        assert command("status").returncode == 1
        assert status_of(pod)["processes"][1] == {
            "rank": 1,
            "host": "127.0.1.2",
            "pid": hosts[1].pid,
            "state": "no-answer",
            "location": None,
            "stacks": [],
            "dead_threads": [],
            "dead_children": [],
            "unfinished_computation": False,
        }
        os.kill(hosts[0].pid, signal.SIGSTOP)
        monkeypatch.setattr(timing, "status", lambda _: 5)  # A busy machine needs more margin.
        jobs = {each.job.coordinator_address: each.rows for each in ask_local_jobs(is_brief=False)}
        states = [row.state for row in jobs[f"127.0.0.1:{pod.port}"]]
    assert states == ["no-answer", "unknown", "running"]


def test_status_during_a_roll_call():
    with Pod(3) as pod:
        first, peer = ready(pod, 0, 1)
        for host, states in ((peer, "missing waiting unknown"), (first, "waiting waiting missing")):
            release(host)
            wait_until(lambda: f"{pod.port}" in command("status").stdout)
            wait_until(
                lambda s=states: [p["state"] for p in status_of(pod)["processes"]] == s.split()
            )


def test_with_the_watch_off_nothing_is_said():
    with Pod(2, env={"TPUCLUSTER_WATCH": "0"}) as pod:
        hosts = run(pod, "raises_while_the_rest_work", 1)
        wait_for_text(hosts[1], "ValueError: bad shard")
        assert f":{pod.port}" not in command("status").stdout
        assert [lines_of(host) for host in hosts] == [[], []]


@pytest.mark.jax
@pytest.mark.connects
def test_a_backend_that_raises_gains_the_doctors_findings():
    with Pod(2) as pod:
        first, culprit = run(pod, "backend_raises", 1)
        wait_for_text(first, "worker 1 (127.0.1.2) could not start its TPU backend: ValueError")
        wait_for_text(culprit, "RuntimeError: Unable to initialize backend 'tpu': bad shard 3")


@pytest.mark.jax
def test_a_slow_backend_names_who_has_not_reached_it():
    with Pod(3, env={"WATCH_SECONDS": "1"}) as pod:
        for host in run(pod, "never_reaches_the_backend", 1):
            wait_for_text(host, f"Not seen there: worker 1 (127.0.1.2) at {SLEEPING}.")


@pytest.mark.parametrize(
    ("started", "named"),
    [((0, 1), " s. Missing: worker 2 (127.0.1.3) "), ((1,), "still waiting for process 0 at")],
)
def test_without_initialize_the_stuck_hosts_meet_and_may_end_the_wait(started, named):
    env = {"WATCH_SECONDS": "1", "TPUCLUSTER_EXIT_AFTER": "0", "TPUCLUSTER_TIMEOUT": "6"}
    with Pod(3, env=env) as pod:
        hosts = [pod.start(number, [JOB, "never_calls_initialize"]) for number in started]
        results = [host.wait() for host in hosts]
    for result in results:
        assert result.returncode == 1
        assert named in result.output, result.output


@pytest.mark.jax
def test_a_backend_started_before_initialize_is_located():
    with Pod(1) as pod:
        (result,) = pod.run([JOB, "starts_a_backend_first"]).hosts
    error = result.output.rpartition("RuntimeError: ")[2]
    assert "must be called before" in error
    assert f"a backend was started at {place('jax.numpy.zeros')}" in error
