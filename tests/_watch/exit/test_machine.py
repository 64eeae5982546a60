"""How a process ends, without a process."""

import pytest

from tpucluster import HostsMissingError
from tpucluster._failure.failure import Failure, Kind
from tpucluster._failure.policy import Policy
from tpucluster._watch.exit.describe import describe
from tpucluster._watch.exit.machine import (
    ENDING_SECONDS,
    EndProcess,
    ExitMachine,
    Publish,
    SayPreempted,
    SetStatus,
    TellOfFailure,
    TellOfShutdown,
)

ERROR = Failure(Kind.RAISED, None, "ValueError", "bad shard", "a.py:1", status=1)
MISSING = HostsMissingError("cause")
IDLE = TellOfShutdown(None, is_idle=True)


def watched(first_error=None, retry_status=42):
    machine = ExitMachine(Policy(retry_status=retry_status))
    machine.watch_began(has_barrier=True)
    if first_error:
        machine.first_failure_is(Failure.of_bring_up(first_error))
    return machine


def caused(error, **links):
    for name, other in links.items():
        setattr(error, f"__{name}__", other)
    return error


@pytest.mark.parametrize(
    ("error", "named", "status"),
    [
        (KeyError("a"), ("KeyError", "'a'"), 1),
        (KeyboardInterrupt(), ("KeyboardInterrupt", ""), 130),
        (SystemExit(37), ("SystemExit", "37"), 37),
        (SystemExit(-1), ("SystemExit", "255"), 255),
        (SystemExit("bad config"), ("SystemExit", "bad config"), 1),
        (caused(SystemExit(2), context=ValueError("real")), ("ValueError", ""), 2),
        (caused(OSError("outer"), cause=MISSING), ("OSError", "outer"), 42),
        (caused(SystemExit(3), context=MISSING), ("HostsMissingError", "cause"), 3),
    ],
)
def test_an_exception_becomes_text_and_a_status(error, named, status):
    (tell,) = watched().program_failed(describe(error))
    assert (tell.failure.error, tell.failure.message) == named
    assert (type(tell), tell.failure.status) == (TellOfFailure, status)


@pytest.mark.parametrize("code", [None, 0, 256])
def test_a_clean_exit_is_no_ending(code):
    assert describe(SystemExit(code)) is None


@pytest.mark.parametrize(
    ("first", "own_status", "status"),
    [(MISSING, None, 42), (KeyError(), None, 1), (MISSING, 1, 42), (MISSING, 37, 37)],
)
def test_the_jobs_first_failure_decides_only_a_status_of_1(first, own_status, status):
    machine = watched(first)
    if own_status:
        machine.program_failed(describe(SystemExit(own_status)))
    assert machine.status == status


def test_a_failed_bring_up_sets_the_status_once_and_is_reported_with_it():
    machine = ExitMachine(Policy(retry_status=42))
    (publish,) = machine.program_failed(describe(MISSING, is_in_job=False))
    assert (publish.failure.error, publish.failure.status) == ("HostsMissingError", 42)
    assert (machine.exiting(), machine.exiting()) == ([SetStatus(42)], [])


def test_a_scripts_own_error_after_a_failed_bring_up_changes_nothing():
    machine = ExitMachine(Policy(retry_status=42))
    assert machine.program_failed(ERROR) + machine.exiting() == []


def test_an_exception_after_shutdown_is_reported_unless_another_came_first():
    for machine, kinds in ((watched(), [Publish]), (watched(KeyError()), [])):
        machine.left_job()
        assert [*map(type, machine.program_failed(ERROR))] == kinds


def test_unasked_a_failed_process_enters_the_barrier():
    machine = watched()
    machine.program_failed(ERROR)
    assert (machine.exiting(), machine.exiting()) == ([IDLE], [])


def test_a_new_status_keeps_it_out_of_the_barrier():
    machine = watched(MISSING)
    machine.program_failed(ERROR)
    assert machine.exiting() == [IDLE, EndProcess()]


def test_the_wait_to_be_ended_has_a_limit():
    machine = watched()
    machine.will_end(120)
    assert machine.exiting() == [IDLE, EndProcess(120 + ENDING_SECONDS)]


def test_the_end_of_the_grace_keeps_the_first_failures_status():
    machine = watched(MISSING)
    assert (machine.time_is_up(None), machine.status) == ([EndProcess()], 42)


@pytest.mark.parametrize(("own_status", "status"), [(None, 42), (37, 37)])
def test_a_cause_that_no_watch_saw_is_reported_with_the_true_status(own_status, status):
    machine = watched()
    if own_status:
        machine.program_failed(describe(SystemExit(own_status)))
    publish, end = machine.time_is_up(Failure.of_bring_up(MISSING))
    assert (publish.failure.error, end) == ("HostsMissingError", EndProcess())
    assert publish.failure.status == machine.status == status


@pytest.mark.parametrize("code", [None, "preempted", 3])
def test_an_exit_after_sigterm_passes_the_barrier_and_gets_the_retry_status(code):
    machine = watched()
    machine.got_sigterm("noon")
    if code:
        machine.program_failed(describe(SystemExit(code)))
    say, publish, *rest = machine.exiting()
    assert (type(say), rest) == (SayPreempted, [IDLE, SetStatus(42)])
    assert (publish.failure.kind, publish.failure.retryable) == (Kind.PREEMPTED, True)


def test_so_does_one_that_hears_of_the_sigterm_only_at_the_barrier():
    machine = watched()
    assert machine.exiting() == [IDLE]
    assert machine.got_sigterm("noon")[-1] == SetStatus(42)


def test_without_the_variable_its_status_is_its_own():
    machine = watched(retry_status=None)
    machine.got_sigterm("noon")
    assert [type(action) for action in machine.exiting()] == [SayPreempted, Publish, TellOfShutdown]


def test_a_sigterm_does_not_make_a_bug_retryable():
    machine = watched()
    machine.got_sigterm("noon")
    (tell,) = machine.program_failed(ERROR)
    assert (tell.failure.retryable, machine.exiting()) == (False, [IDLE])


def test_a_backend_that_starts_after_all_takes_its_failure_back():
    machine = ExitMachine(Policy(retry_status=42))
    machine.first_failure_is(Failure.of_bring_up(MISSING))
    assert machine.backend_started() == [Publish(None)]
    machine.program_failed(ERROR)
    assert machine.exiting() == []
