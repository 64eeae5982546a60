"""How a process ends, without a process."""

import pytest

from tpucluster import HostsMissingError
from tpucluster._errors import Problem
from tpucluster._exit.hooks import describe
from tpucluster._exit.machine import (
    ENDING_SECONDS,
    End,
    Ending,
    ExitMachine,
    ExitNow,
    Publish,
    SetStatus,
    Tell,
    TellOfShutdown,
)
from tpucluster._exit.report import Report

ERROR = Ending("ValueError", Problem("bad shard"), "a.py:1", 1)
MISSING = HostsMissingError("cause")
IDLE = TellOfShutdown(None, is_idle=True)


def watched(first_error=None):
    machine = ExitMachine(42)
    machine.is_watched = machine.was_watched = True
    if first_error:
        machine.failed(Report.of_error(first_error, "running"), is_first=True)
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
        (caused(SystemExit(2), context=ValueError("real")), ("ValueError", "real"), 2),
        (caused(OSError("outer"), cause=MISSING), ("OSError", "outer"), 42),
        (caused(SystemExit(3), context=MISSING), ("HostsMissingError", "cause"), 3),
    ],
)
def test_an_exception_becomes_text_and_a_status(error, named, status):
    (tell,) = watched().program_ended(describe(error))
    assert (tell.ending.error, tell.ending.problem.message) == named
    assert (type(tell), tell.ending.status) == (Tell, status)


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
        machine.program_ended(Ending("SystemExit", Problem(), "", own_status))
    assert machine.status == status


def test_a_failed_bring_up_sets_the_status_once_and_is_reported_with_it():
    machine = ExitMachine(42)
    (publish,) = machine.program_ended(describe(MISSING))
    assert (publish.report.error, publish.report.status) == ("HostsMissingError", 42)
    assert (machine.exception_printed(), machine.threads_ended()) == ([SetStatus(42)], [])


def test_without_our_excepthook_the_status_is_set_after_the_threads():
    machine = ExitMachine(42)
    machine.program_ended(describe(MISSING))
    assert machine.threads_ended() == [ExitNow(42, runs_exit_handlers=True)]


def test_a_scripts_own_error_after_a_failed_bring_up_changes_nothing():
    machine = ExitMachine(42)
    machine.failed(Report.of_error(MISSING, "bring-up"), is_first=False)
    assert machine.program_ended(ERROR) + machine.threads_ended() == []


def test_an_exception_after_shutdown_is_reported_unless_another_came_first():
    for machine, kinds in ((watched(), [Publish]), (watched(KeyError()), [])):
        machine.is_watched = False
        assert [*map(type, machine.program_ended(ERROR))] == kinds


def test_unasked_a_failed_process_enters_the_barrier():
    machine = watched()
    machine.program_ended(ERROR)
    assert (machine.exiting(), machine.exiting()) == ([IDLE], [])


def test_a_new_status_keeps_it_out_of_the_barrier():
    machine = watched(MISSING)
    machine.program_ended(ERROR)
    assert machine.exiting() == [IDLE, End()]


def test_the_wait_to_be_ended_has_a_limit():
    machine = watched()
    machine.ends_at = 120
    assert machine.exiting() == [IDLE, End(120 + ENDING_SECONDS)]


def test_the_end_of_the_grace_keeps_the_first_failures_status():
    machine = watched(MISSING)
    assert (machine.grace_ended(None), machine.status) == ([End()], 42)


@pytest.mark.parametrize(("own_status", "status"), [(None, 42), (37, 37)])
def test_a_cause_that_no_watch_saw_is_reported_with_the_true_status(own_status, status):
    machine = watched()
    if own_status:
        machine.program_ended(Ending("SystemExit", Problem(), "", own_status))
    publish, end = machine.grace_ended(Report.of_error(MISSING, "backend"))
    assert (publish.report.error, end) == ("HostsMissingError", End())
    assert publish.report.status == machine.status == status
