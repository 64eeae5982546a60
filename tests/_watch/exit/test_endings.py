"""The ways in which a job's process ends: what every host says, and the statuses."""

import json
import os
import signal
import sys

import pytest
from children import PROGRAMS, line_of

from harness.jobs import FIRST, Job

pytestmark = [pytest.mark.spawns, pytest.mark.python]

ENDINGS = PROGRAMS / "endings.py"
ASKED = {"TPUCLUSTER_EXIT_AFTER": "0", "TPUCLUSTER_RETRY_STATUS": "42", "TPUCLUSTER_RUN_ID": "one"}
ASKED["TPUCLUSTER_RETRY_ON"] = "TimeoutError,ConnectionError"
WHO = "worker 1 (127.0.1.2)"
AT_RAISE = line_of("endings.py", 'raise ValueError("bad shard")')
AT_EXIT = line_of("endings.py", "# The exit.")
RAISED = f"raised ValueError: bad shard, at {AT_RAISE}."
CAUGHT = f"raised ValueError, at {AT_RAISE}."
EXITED = f"exited with status 37, at {AT_EXIT}."
NEEDS_HYDRA = pytest.mark.skipif(sys.version_info[:2] == (3, 14), reason="Hydra fails on it")
SHOWS_CHILDS_ERROR = pytest.mark.skipif(
    sys.version_info >= (3, 12, 4), reason="multiprocessing runs its finalizers later"
)
METHODS = ["fork", "forkserver", "spawn"]


def since(*version):
    return pytest.mark.skipif(sys.version_info < version, reason=f"needs Python {version}")


def case(command, said, own_status, other_status=1, marks=(), real=False):
    words = command.split() if command.startswith("-") else [ENDINGS, *command.split()]
    marks = [pytest.mark.jax, *marks] if real else marks
    if words[1] in ("in_a_child", "exits_with_text"):
        marks = [pytest.mark.barrier, *marks]
    return pytest.param(words, said, [other_status, own_status], real, id=command[:50], marks=marks)


FAILURES = [
    case("raises", RAISED, 1),
    case("-m endings raises", RAISED, 1),
    case("exits", EXITED, 37, real=True),
    case("-m endings exits", EXITED, 37),
    case("exits_with_text", f"exited with the message 'bad config', at {AT_EXIT}.", 1),
    case("exits_with_the_retry_status", f"exited with status 42, at {AT_EXIT}.", 42, 42),
    case("raises_a_time_out", "raised ConnectionResetError: the bucket", 42, 42),
    case("returns_a_status", f"exited with status 3, at {line_of('endings.py', 'last line')}.", 3),
    case("is_interrupted", "raised KeyboardInterrupt, at", -signal.SIGINT),
    case("exits_in_a_handler", CAUGHT, 2),
    case("exits_through_with", EXITED, 37),
    case("through_finally", EXITED, 37),
    case("exits_in_a_generator", EXITED, 37),
    case("exits_in_a_coroutine", EXITED, 37),
    case("raises_a_group", RAISED, 1, marks=since(3, 11)),
    case("raises_into_a_hook_that_exits_abruptly", RAISED, 9),
    case("under_hydra raises", CAUGHT, 1, marks=[NEEDS_HYDRA], real=True),
    case("under_click raises", "", 1),  # Only some of its releases exit inside the handler.
    *(
        case(f"in_a_child {method} raises", RAISED, 1, marks=[SHOWS_CHILDS_ERROR])
        for method in METHODS
    ),
    case("in_a_child spawn raises", "exited with status 1", 1, marks=[since(3, 12, 4)]),
    *(case(f"in_a_child {method} exits", EXITED, 37) for method in METHODS),
]


@pytest.mark.parametrize(("words", "said", "statuses", "real"), FAILURES)
def test_a_failure_is_named_on_every_host_and_ends_the_job(words, said, statuses, real):
    with Job(2, real=real, **ASKED) as job:
        hosts = [job.start(n, *words, TPUCLUSTER_REPORT=f"{n}.json") for n in range(2)]
        assert [host.wait() for host in hosts] == statuses, hosts
        report = json.loads((job.folder / "0.json").read_text())
        for host in hosts[: 1 if statuses[1] == 9 else 2]:
            assert host.said[0].startswith(f"{WHO} {said}"), host
            assert FIRST in host.said[0]
        if said == RAISED and statuses[1] == 1:
            assert "ValueError: bad shard\n" in hosts[1].output
    assert (report["ranks"], report["run_id"]) == ([1], "one")
    assert report["retryable"] == (statuses[0] == 42)
    assert (
        report["status"] == {-signal.SIGINT: 130}.get(statuses[1], statuses[1]) or statuses[1] == 9
    )


@pytest.mark.parametrize(
    "ending",
    [
        "start",
        "exits_with_256",
        "catches_its_exit",
        "keeps_its_caught_exit",
        "logs_through_the_hook",
        "fails_in_threads",
        "is_ignored_on_a_native_thread",
        "fails_in_a_loaders_child",
    ],
)
def test_what_is_no_failure(ending):
    with Job(2, OTHERS_FINISH="1", TPUCLUSTER_REPORT="report", **ASKED) as job:
        hosts = job.start_all(ENDINGS, ending)
        assert [(host.wait(), host.said) for host in hosts] == [(0, [])] * 2, hosts
        assert not (job.folder / "report").exists()


@pytest.mark.parametrize("start", [Job.start_all, Job.run_all])
def test_the_text_of_a_caught_exception_is_shown_nowhere(start):
    with Job(2, TPUCLUSTER_REPORT="report", **ASKED) as job:
        hosts = start(job, ENDINGS, "exits_in_a_handler")
        assert [host.wait() for host in hosts] == [1, 2], hosts
        for text in (*(host.output for host in hosts), (job.folder / "report").read_text()):
            assert (AT_RAISE in text, "bad shard" in text) == (True, False), text


def test_an_exception_at_a_prompt_is_no_failure():
    typed = "import jax; jax.distributed.initialize()\n1 / 0\n"
    with Job(2, **ASKED) as job:
        hosts = job.start_all("-i", typed=typed)
        assert [(host.wait(), host.said) for host in hosts] == [(0, [])] * 2, hosts
        assert "ZeroDivisionError" in hosts[1].output


@pytest.mark.parametrize("method", METHODS)
def test_a_child_that_imports_jax_itself_finishes_in_silence(method):
    with Job(2, **ASKED) as job:
        hosts = job.start_all(PROGRAMS / "late_jax_in_a_child.py", method)
        assert [(host.wait(), host.said) for host in hosts] == [(0, [])] * 2, hosts


@pytest.mark.parametrize(
    ("ending", "status"), [("exits_abruptly", 0), ("crashes", -signal.SIGSEGV)]
)
@pytest.mark.barrier
def test_only_what_was_seen_is_said_of_a_process_that_is_gone(ending, status):
    with Job(2, **ASKED) as job:
        first, gone = job.start_all(ENDINGS, ending)
        assert gone.wait() == status
        first.wait_for(f"pid {gone.pid}): its connection closed, as after a crash, a kill or an")
        assert "Read that host's log, and look in `sudo dmesg`" in first.said[0]
        assert first.wait() == 42


@pytest.mark.parametrize("real", [False, pytest.param(True, marks=pytest.mark.jax)])
def test_an_exception_that_is_caught_beyond_shutdown_is_only_remarked_on(real):
    with Job(2, real=real, TPUCLUSTER_REPORT="report", **ASKED) as job:
        hosts = job.start_all(ENDINGS, "retries")
        assert [host.wait() for host in hosts] == [0, 0], hosts
        for host in hosts:
            (remark,) = host.said
            assert remark.startswith(f"{WHO} is waiting for the rest in shutdown()")
            assert f"ValueError, from {AT_RAISE}" in remark
        assert not (job.folder / "report").exists()


@pytest.mark.barrier
def test_so_one_that_stops_iterating_does_not_end_a_host_that_uploads():
    with Job(2, TPUCLUSTER_STALL_EXIT="3", **ASKED) as job:
        hosts = job.start_all(ENDINGS, "stops_iterating_while_another_uploads")
        assert [host.wait() for host in hosts] == [0, 0], hosts
        assert "uploaded" in hosts[0].output


@pytest.mark.jax
def test_if_the_job_is_then_ended_as_stalled_that_exception_decides_the_status():
    with Job(2, real=True, TPUCLUSTER_STALL_EXIT="4", TPUCLUSTER_REPORT="report", **ASKED) as job:
        hosts = job.start_all(ENDINGS, "raises_through_shutdown")
        assert [host.wait() for host in hosts] == [1, 1], hosts
        for host in hosts:
            assert f"{CAUGHT[:-1]}, and has waited in shutdown() for " in host.output
            assert "This is the likely cause" in host.output
        assert "own hook: bad shard" in hosts[1].output
        report = json.loads((job.folder / "report").read_text())
    assert (report["error"], report["retryable"]) == ("ValueError", False)


@pytest.mark.parametrize("ending", ["raises_system_exit", "calls_the_built_in_exit"])
def test_a_bare_system_exit_is_an_early_finish_of_unknown_status(ending):
    with Job(2, TPUCLUSTER_STALL_EXIT="3", **ASKED) as job:
        first, _ = job.start_all(ENDINGS, ending)
        assert first.wait() == 42
        assert f"Read the log of {WHO}, which finished" in first.output


@pytest.mark.jax
@pytest.mark.parametrize(
    ("way", "env", "status"),
    [
        ("finish", ASKED, 42),
        ("text", ASKED, 42),
        ("raise", {"TPUCLUSTER_RETRY_STATUS": "42", "TPUCLUSTER_ROLL_CALL": "0"}, 42),
        ("finish", {}, 0),
    ],
)
def test_an_exit_after_sigterm_is_retryable(way, env, status):
    with Job(2, real=True, TPUCLUSTER_REPORT="report", **env) as job:
        hosts = job.start_all(ENDINGS, "saves_on_sigterm", way)
        for host in hosts:
            host.wait_for("started")
        os.kill(hosts[1].pid, signal.SIGTERM)
        assert [host.wait() for host in hosts] == [status] * 2, hosts
        assert all("got SIGTERM at 20" in host.output for host in hosts)
        report = json.loads((job.folder / "report").read_text())
        assert (report["retryable"], "SIGTERM" in report["message"]) == (True, True)
        if way != "text":  # That starts TPUCLUSTER_EXIT_AFTER.
            assert (job.folder / "checkpoint-0").read_text() == "saved"


@pytest.mark.parametrize("env", [{}, {"WITHOUT_INITIALIZE": "1"}])
def test_a_backend_error_that_was_overcome_is_not_the_cause(env):
    with Job(2, TPUCLUSTER_REPORT="report", **ASKED, **env) as job:
        hosts = job.start_all(ENDINGS, "overcomes_a_backend_error")
        assert [host.wait() for host in hosts] == [1, 1], hosts
        report = json.loads((job.folder / "report").read_text())
    assert (report["error"], report["retryable"]) == ("ValueError", False)


@pytest.mark.barrier
def test_an_exception_that_passes_the_barrier_is_still_reported():
    with Job(2, TPUCLUSTER_REPORT="report") as job:
        assert [host.wait() for host in job.start_all(ENDINGS, "all_raise_through_shutdown")] == [
            1,
            1,
        ]
        assert RAISED in json.loads((job.folder / "report").read_text())["message"]


@pytest.mark.barrier
def test_the_grace_lasts_until_every_thread_has_ended():
    with Job(2, TPUCLUSTER_EXIT_AFTER="600") as job:
        hosts = job.start_all(ENDINGS, "all_raise_while_one_saves")
        assert [host.wait() for host in hosts] == [1, 1]
        assert "saved" in hosts[1].output


@pytest.mark.parametrize(
    "ending", ["raises_into_a_slow_hook", "all_raise_and_one_into_a_slow_hook"]
)
@pytest.mark.barrier
def test_the_scripts_own_hook_gets_to_print(ending):
    with Job(2, **ASKED) as job:
        hosts = job.start_all(ENDINGS, ending)
        assert [host.wait() for host in hosts] == [1, 1]
        assert "own hook: bad shard" in hosts[1].output


@pytest.mark.parametrize(
    ("words", "status"),
    [pytest.param("under_hydra start", 42, marks=NEEDS_HYDRA), ("gives_up_with_3", 3)],
)
def test_only_a_status_of_1_is_replaced_when_a_host_is_missing(words, status):
    with Job(2, TPUCLUSTER_TIMEOUT="0.2", TPUCLUSTER_REPORT="report", **ASKED) as job:
        host = job.start(0, ENDINGS, *words.split())
        assert host.wait() == status, host
        report = json.loads((job.folder / "report").read_text())
    assert (report["error"], report["status"]) == ("HostsMissingError", status)


@pytest.mark.barrier
def test_the_peers_hear_of_a_process_0_that_fails_on_its_way_into_jax():
    with Job(2) as job:
        first, peer = job.start(0, ENDINGS, "cannot_serve"), job.start(1, ENDINGS, "start")
        assert [first.wait(), peer.wait()] == [1, 1]
        assert "failed: ValueError: bad shard" in peer.output.partition("HostsMissingError")[2]
        assert "lost contact" not in first.output + peer.output


@pytest.mark.barrier
def test_no_false_order_is_claimed_of_failures_that_process_0_read_late():
    with Job(3) as job:
        late, raising, killed = job.start_all(ENDINGS, "fail_while_process_0_holds_the_gil")
        raising.wait_for(RAISED)
        os.kill(killed.pid, signal.SIGKILL)
        killed.wait()
        (job.folder / "go").touch()
        late.wait_for(RAISED)
        for host in (late, raising):
            host.wait_for("lost contact with worker 2")
        # Whether the exception can be called the first depends on when each socket is read.
        lines = late.said + raising.said
        assert [line for line in lines if FIRST in line and not line.startswith(WHO)] == []
        assert [line for line in lines if "consequence" in line and line.startswith(WHO)] == []
