"""The coordinator and the processes together, with a made-up clock and no sockets."""

import itertools
import math
from dataclasses import replace

import pytest
from made_up_job import ERROR, GLOO_ERROR, MadeUpJob

from tpucluster._failure.failure import Kind, Order
from tpucluster._failure.wording import ORDERS
from tpucluster._watch import messages, timing
from tpucluster._watch.messages import Activity, Row, State
from tpucluster._watch.wording import picture

TRACEBACK = "That process's own log has the traceback."


def test_a_healthy_job_sets_no_timer_and_ends_in_silence():
    job = MadeUpJob(3, exit_after=0, not_watching=[2])
    job.wait(1000)
    assert (job.coordinator.next_due, job.sent) == (math.inf, {})
    for watch in job.hosts.values():
        watch.contact.tell(messages.Finished())
    job.wait(1)
    job.kill(1)
    job.wait(100)
    assert (job.lines(0), job.hosts[0].ends_at) == ([], math.inf)


def test_a_thousand_failures_are_a_few_lines():
    job = MadeUpJob(1001)
    job.fail(7)
    job.wait(0.5)
    for rank in range(10, 1001):
        job.kill(rank)
    job.wait(3)
    first, *consequences, count = job.lines(0)
    assert (
        first == f"process 7 (vm7) raised ValueError, at a.py:1. {ORDERS[Order.FIRST]} {TRACEBACK}"
    )
    assert [line.endswith(ORDERS[Order.MAY_FOLLOW]) for line in consequences] == [True] * 3
    assert count.startswith("at least 991 processes")


def test_a_close_that_is_overtaken_by_its_consequence_still_comes_first():
    job = MadeUpJob(3)
    job.fail(2, ending=GLOO_ERROR)
    job.wait(timing.SETTLE / 2)
    job.kill(1)
    job.wait(timing.SETTLE)
    assert {job.first(rank).rank for rank in job.hosts} == {1}
    assert ORDERS[Order.FIRST] in job.lines(0)[0]


def test_an_earlier_finish_is_mentioned():
    job = MadeUpJob(3)
    job.tell(2, messages.Finished())
    job.wait(1)
    job.fail(1)
    job.wait(60)
    assert "By then process 2 (vm2) had finished." in job.lines(0)[0]
    assert len(job.lines(0)) == 1


def test_without_process_0s_word_a_failure_is_not_called_the_first():
    job = MadeUpJob(2)
    job.frozen.add(0)
    job.fail(1)
    job.wait(timing.ECHO)
    assert job.lines(1) == [f"process 1 (vm1) raised ValueError, at a.py:1. {TRACEBACK}"]


def test_only_a_close_without_a_goodbye_is_lost_contact():
    job = MadeUpJob(3)
    job.hosts[1].received(messages.Bye(), 1)
    for rank in (1, 2):
        job.hosts[rank].closed(1)
    assert job.lines(1) == []
    assert job.lines(2)[0].startswith("lost contact with process 0 (127.0.0.1, pid 100)")


def test_a_survey_tells_the_frozen_from_the_unwatched():
    job = MadeUpJob(250, not_watching=[2])
    job.frozen.add(1)
    job.tell(5, messages.StatusRequest())
    job.wait(2)
    assert [row.rank for row in job.rows] == list(range(250))
    assert picture.in_a_line(job.rows) == (
        "248 processes at a.py:2; process 1 (vm1) not answering; process 2 (vm2) not watched"
    )


def test_answers_that_a_busy_process_0_has_yet_to_read_still_count():
    job = MadeUpJob(3)
    job.frozen.add(1)
    job.tell(2, messages.StatusRequest())
    job.wait(0)
    job.now += 5  # Spent on the answers of the others.
    job.coordinator.advance(job.now)
    job.frozen.clear()
    job.wait(1)
    assert picture.in_a_line(job.rows) == "3 processes at a.py:2"


def test_a_thousand_places_stay_one_short_line():
    rows = [
        Row(rank, f"worker {rank}", State.RUNNING, location=f"a.py:{rank}") for rank in range(1000)
    ]
    assert picture.in_a_line(rows).endswith("; 991 processes elsewhere")


def test_a_process_that_has_left_is_not_said_to_be_waiting():
    job = MadeUpJob(3)
    job.tell(1, messages.Bye())
    job.hosts[2].contact.outbox += [messages.Finished(), messages.Bye()]
    job.wait(100)
    assert job.lines(0) == []


def test_process_0_never_reports_having_lost_itself():
    job = MadeUpJob(2)
    job.kill(0)
    job.wait(1)
    assert job.lines(1) == []


@pytest.mark.parametrize("is_killed", [True, False])
def test_the_order_in_which_late_failures_are_read_is_not_taken_for_theirs(is_killed):
    job = MadeUpJob(3)
    job.frozen.add(0)
    job.fail(2)
    job.wait(3)
    job.kill(1) if is_killed else job.fail(1, ending=replace(ERROR, error="KeyError"))
    job.frozen.clear()
    job.wait(1)
    assert [ORDERS[Order.UNKNOWN] in line for line in job.lines(0)] == [True, True]


@pytest.mark.parametrize("order", list(itertools.permutations(["exception", "finish", "kill"])))
def test_news_that_is_read_late_says_the_same_in_any_order(order):
    job = MadeUpJob(4)
    job.frozen.add(0)
    job.fail(1)
    job.wait(3)
    job.tell(2, messages.Finished())
    reads = {"exception": (job.read, 1), "finish": (job.read, 2), "kill": (job.kill, 3)}
    for read, rank in map(reads.get, order):
        read(rank)
    job.frozen.clear()
    job.wait(1)
    lost, raised = sorted(job.lines(0))
    assert raised == f"process 1 (vm1) raised ValueError, at a.py:1. {ORDERS[Order.UNKNOWN]}"
    assert lost.startswith("lost contact with process 3")
    assert (ORDERS[Order.UNKNOWN] in lost, "By then" in lost) == (True, False)


def test_a_finish_is_not_put_before_an_exception_that_is_read_late():
    job = MadeUpJob(3)
    job.frozen.add(0)
    job.fail(2)
    job.wait(3)
    job.tell(1, messages.Finished())
    job.frozen.clear()
    job.wait(1)
    assert job.lines(0) == [
        f"process 2 (vm2) raised ValueError, at a.py:1. {ORDERS[Order.FIRST]} {TRACEBACK}"
    ]


def test_one_failure_that_is_read_late_from_several_processes_is_still_the_first():
    job = MadeUpJob(3)
    job.frozen.add(0)
    job.fail(1)
    job.fail(2)
    job.wait(3)
    job.frozen.clear()
    job.wait(1)
    assert ORDERS[Order.FIRST] in job.lines(0)[0]


def test_the_grace_is_cut_short_only_when_all_are_idle():
    job = MadeUpJob(2, exit_after=600)
    for rank in (0, 1):
        job.fail(rank)
    job.hosts[0].shutting_down(None, job.now, is_idle=True)
    job.hosts[1].shutting_down(None, job.now, is_idle=False)
    job.wait(100)
    assert job.hosts[0].ends_at > 600
    job.hosts[1].shutting_down(None, job.now, is_idle=True)
    job.wait(1)
    assert job.hosts[0].ends_at <= job.now


@pytest.mark.parametrize(("seconds", "first"), [(100, 2), (300, 1)])
def test_an_abort_by_jaxs_exit_barrier_is_not_taken_for_the_cause(seconds, first):
    job = MadeUpJob(3)
    job.hosts[1].shutting_down(None, job.now, is_idle=True)
    job.wait(seconds)
    job.kill(2)
    job.wait(1)
    assert job.first(0).rank == first


def test_status_on_every_host_at_once_costs_one_survey_and_short_answers():
    job = MadeUpJob(2048)
    for half in (range(1024), range(1024, 2048)):
        for rank in half:
            job.tell(rank, messages.StatusRequest(is_brief=True))
        job.wait(0.5)
    assert (job.sent["Where"], job.sent["Rows"], len(job.rows)) == (2048, 2048, 8 * 2048)
    assert picture.in_a_line(job.rows[:8]) == "2048 processes at a.py:2"


@pytest.mark.parametrize(("seconds", "lines"), [(29, 0), (200, 1)])
def test_only_a_slow_backend_is_remarked_on_and_only_once(seconds, lines):
    job = MadeUpJob(3)
    for rank in (0, 1):
        job.hosts[rank].backend_is_starting(job.now)
    job.wait(seconds)
    for rank in (0, 1):
        job.hosts[rank].backend_ended(has_started=True)
    job.wait(100)
    for rank in range(3):
        named = [line for line in job.lines(rank) if "Not seen there: process 2 (vm2)" in line]
        assert len(named) == len(job.lines(rank)) == lines


@pytest.mark.parametrize("mishap", ["raises", "is killed", "process 0 is killed"])
def test_exit_after_starts_when_a_process_has_ended(mishap):
    job = MadeUpJob(4, exit_after=10)
    job.fail(2, Kind.BACKEND)
    job.wait(100)
    assert job.hosts[1].ends_at == math.inf
    if mishap == "process 0 is killed":
        job.hosts[1].closed(job.now)
    else:
        job.fail(2) if mishap == "raises" else job.kill(3)
    job.wait(1)
    assert int(job.hosts[1].ends_at) == 111
    assert job.lines(1)[-1] == "ending this process within 10 s (TPUCLUSTER_EXIT_AFTER)."


def test_an_end_at_once_is_said_to_be_now():
    job = MadeUpJob(2, exit_after=0)
    job.fail(1)
    job.wait(1)
    assert job.lines(0)[-1] == "ending this process now (TPUCLUSTER_EXIT_AFTER)."


def test_an_exception_in_shutdown_is_a_remark_and_ends_nothing():
    job = MadeUpJob(2, exit_after=0, stall_exit=60)
    job.activities[0] = Activity.IN_MAY_TAKE
    job.stop(0, 1)
    job.hosts[1].shutting_down(ERROR, job.now, is_idle=True)
    job.wait(4.9)
    assert job.lines(0) == []
    job.wait(250)
    (remark,) = job.lines(0)
    assert remark.endswith("That may yet be caught.")
    assert (job.first(0), job.hosts[0].ends_at) == (None, math.inf)


@pytest.mark.parametrize("end", ["a stall", "an abort", "process 0's abort", "a time-out"])
@pytest.mark.parametrize("is_retryable", [False, True])
def test_that_exception_is_the_likely_cause_if_the_job_then_dies(end, is_retryable):
    job = MadeUpJob(4, stall_exit=60 if end == "a stall" else 6000)
    job.stop(0, 1, 2, 3)
    job.hosts[1].shutting_down(replace(ERROR, retryable=is_retryable), job.now, is_idle=True)
    job.wait(100)
    if end == "an abort":
        job.kill(3)
    elif end == "process 0's abort":
        job.hosts[2].closed(job.now)
    elif end == "a time-out":
        job.fail(3, ending=replace(GLOO_ERROR, retryable=True))
    job.wait(1)
    first = job.first(2)
    assert (first.rank, first.error, first.retryable) == (1, "ValueError", is_retryable)
    assert ORDERS[Order.LIKELY_CAUSE] in str(job.lines(2))
    assert ORDERS[Order.FIRST] not in str(job.lines(2))


def test_but_not_of_another_processs_own_exception():
    job = MadeUpJob(3)
    job.hosts[1].shutting_down(ERROR, job.now, is_idle=True)
    job.wait(10)
    job.fail(2, ending=replace(ERROR, error="KeyError"))
    job.wait(1)
    assert job.first(0).error == "KeyError"


@pytest.mark.parametrize("failed", [[1], [1, 2]])
def test_a_backend_failure_that_was_overcome_is_not_the_cause(failed):
    job = MadeUpJob(3)
    for rank in failed:
        job.fail(rank, Kind.BACKEND, replace(ERROR, error="OSError", retryable=True))
    job.wait(1)
    job.hosts[1].backend_ended(has_started=True)
    job.wait(1)
    assert "process 1 has started its TPU backend after all." in job.lines(0)
    assert [job.first(0) and job.first(0).rank] == (failed[1:] or [None])
    job.hosts[2].backend_ended(has_started=True)
    job.wait(1)
    job.fail(1)
    job.wait(1)
    assert {(job.first(r).error, job.first(r).retryable) for r in job.hosts} == {
        ("ValueError", False)
    }
    assert ORDERS[Order.FIRST] in job.lines(0)[-1]
