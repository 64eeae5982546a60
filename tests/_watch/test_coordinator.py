"""The coordinator and the processes together, with a made-up clock and no sockets."""

import itertools
from dataclasses import replace

import pytest
from made_up_job import ERROR, Job

from tpucluster._watch import messages, text, timing
from tpucluster._watch.messages import Row


def test_a_healthy_job_sets_no_timer_and_ends_in_silence():
    job = Job(3, exit_after=0, not_watching=[2])
    job.wait(1000)
    assert (job.coordinator.timers.next_due, job.sent) == (None, {})
    for watch in job.hosts.values():
        watch.tell(messages.Finished())
    job.wait(1)
    job.kill(1)
    job.wait(100)
    assert (job.lines(0), job.hosts[0].ends_at) == ([], None)


def test_a_thousand_failures_are_a_few_lines():
    job = Job(1001)
    job.fail(7)
    job.wait(0.5)
    for rank in range(10, 1001):
        job.kill(rank)
    job.wait(3)
    first, *consequences, count = job.lines(0)
    assert first == f"process 7 (vm7) raised ValueError, at a.py:1. {text.FIRST}"
    assert [line.endswith(text.CONSEQUENCE) for line in consequences] == [True] * 3
    assert count.startswith("991 processes")


def test_a_close_that_is_overtaken_by_its_consequence_still_comes_first():
    job = Job(3)
    job.fail(2)
    job.wait(timing.SETTLE / 2)
    job.kill(1)
    job.wait(timing.SETTLE)
    assert {watch.first.rank for watch in job.hosts.values()} == {1}


def test_an_earlier_finish_is_mentioned():
    job = Job(3)
    job.hosts[2].tell(messages.Finished())
    job.wait(1)
    job.fail(1)
    job.wait(60)
    assert "By then process 2 had finished." in job.lines(0)[0]
    assert len(job.lines(0)) == 1


def test_only_an_exception_ends_the_job():
    job = Job(4, exit_after=10)
    job.kill(3)
    job.fail(2, messages.BACKEND)
    job.wait(100)
    assert job.hosts[0].ends_at is None
    job.fail(2)
    job.wait(1)
    assert {int(watch.ends_at) for watch in job.hosts.values()} == {111}


def test_without_process_0s_word_a_failure_is_not_called_the_first():
    job = Job(2)
    job.frozen.add(0)
    job.fail(1)
    job.wait(timing.ECHO)
    assert job.lines(1) == ["process 1 (vm1) raised ValueError, at a.py:1."]


def test_only_a_close_without_a_goodbye_is_lost_contact():
    job = Job(3)
    job.hosts[1].received(messages.Bye(), 1)
    for rank in (1, 2):
        job.hosts[rank].closed(1)
    assert job.lines(1) == []
    assert job.lines(2)[0].startswith("lost contact with process 0 (127.0.0.1, pid 100)")


def test_a_survey_tells_the_frozen_from_the_unwatched():
    job = Job(250, not_watching=[2])
    job.frozen.add(1)
    job.hosts[5].tell(messages.Survey())
    job.wait(2)
    assert [row.rank for row in job.rows] == list(range(250))
    assert text.in_a_line(job.rows) == (
        "248 processes at a.py:2; process 1 (vm1) not answering; process 2 (vm2) not watched"
    )


def test_answers_that_a_busy_process_0_has_yet_to_read_still_count():
    job = Job(3)
    job.frozen.add(1)
    job.hosts[2].tell(messages.Survey())
    job.wait(0)
    job.now += 5  # Spent on the answers of the others.
    job.coordinator.advance(job.now)
    job.frozen.clear()
    job.wait(1)
    assert text.in_a_line(job.rows) == "3 processes at a.py:2"


def test_a_thousand_places_stay_one_short_line():
    rows = [
        Row(rank, f"worker {rank}", messages.RUNNING, location=f"a.py:{rank}")
        for rank in range(1000)
    ]
    assert text.in_a_line(rows).endswith("; 991 processes elsewhere")


def test_a_process_that_has_left_is_not_said_to_be_waiting():
    job = Job(3)
    job.hosts[1].tell(messages.Bye())
    job.hosts[2].outbox += [messages.Finished(), messages.Bye()]
    job.wait(100)
    assert job.lines(0) == []


def test_process_0_never_reports_having_lost_itself():
    job = Job(2)
    job.kill(0)
    job.wait(1)
    assert job.lines(1) == []


def test_an_exception_that_process_0_reads_late_is_not_put_behind_a_kill():
    job = Job(3)
    job.frozen.add(0)
    job.fail(1)
    job.wait(3)
    job.frozen.clear()
    job.wait(0)
    job.kill(2)
    job.wait(1)
    first, second = job.lines(0)
    assert first == f"process 1 (vm1) raised ValueError, at a.py:1. {text.UNORDERED}"
    assert "lost contact with process 2" in second
    assert text.FIRST not in str([each.lines for each in job.hosts.values()])


@pytest.mark.parametrize("is_killed", [True, False])
def test_the_order_in_which_late_failures_are_read_is_not_taken_for_theirs(is_killed):
    job = Job(3)
    job.frozen.add(0)
    job.fail(2)
    job.wait(3)
    job.kill(1) if is_killed else job.fail(1, ending=replace(ERROR, error="KeyError"))
    job.frozen.clear()
    job.wait(1)
    assert [text.UNORDERED in line for line in job.lines(0)] == [True, True]


@pytest.mark.parametrize("order", list(itertools.permutations(["exception", "finish", "kill"])))
def test_news_that_is_read_late_says_the_same_in_any_order(order):
    job = Job(4)
    job.frozen.add(0)
    job.fail(1)
    job.wait(3)
    job.hosts[2].tell(messages.Finished())
    reads = {"exception": (job.read, 1), "finish": (job.read, 2), "kill": (job.kill, 3)}
    for read, rank in map(reads.get, order):
        read(rank)
    job.frozen.clear()
    job.wait(1)
    lost, raised = sorted(job.lines(0))
    assert raised == f"process 1 (vm1) raised ValueError, at a.py:1. {text.UNORDERED}"
    assert lost.startswith("lost contact with process 3")
    assert (text.UNORDERED in lost, "By then" in lost) == (True, False)


def test_a_finish_is_not_put_before_an_exception_that_is_read_late():
    job = Job(3)
    job.frozen.add(0)
    job.fail(2)
    job.wait(3)
    job.hosts[1].tell(messages.Finished())
    job.frozen.clear()
    job.wait(1)
    assert job.lines(0) == [f"process 2 (vm2) raised ValueError, at a.py:1. {text.FIRST}"]


def test_one_failure_that_is_read_late_from_several_processes_is_still_the_first():
    job = Job(3)
    job.frozen.add(0)
    job.fail(1)
    job.fail(2)
    job.wait(3)
    job.frozen.clear()
    job.wait(1)
    assert text.FIRST in job.lines(0)[0]


@pytest.mark.parametrize(("grace", "seconds"), [(0, 30), (100, 100)])
def test_an_exception_in_shutdown_is_a_remark_and_only_much_later_a_failure(grace, seconds):
    job = Job(2, exit_after=grace)
    job.hosts[1].shutting_down(ERROR, job.now, is_idle=True)
    job.wait(4.9)
    assert job.lines(0) == []
    job.wait(seconds - 5)
    assert (len(job.lines(0)), job.hosts[0].first) == (1, None)
    job.wait(1)
    assert job.hosts[0].first.rank == 1
    assert job.hosts[0].ends_at <= job.now


def test_the_grace_is_cut_short_only_when_all_are_idle():
    job = Job(2, exit_after=600)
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
    job = Job(3)
    job.hosts[1].shutting_down(None, job.now, is_idle=True)
    job.wait(seconds)
    job.kill(2)
    job.wait(1)
    assert job.hosts[0].first.rank == first


def test_status_on_every_host_at_once_costs_one_survey_and_short_answers():
    job = Job(2048)
    for half in (range(1024), range(1024, 2048)):
        for rank in half:
            job.hosts[rank].tell(messages.Survey(is_brief=True))
        job.wait(0.5)
    assert (job.sent["Where"], job.sent["Rows"], len(job.rows)) == (2048, 2048, 8 * 2048)
    assert text.in_a_line(job.rows[:8]) == "2048 processes at a.py:2"


@pytest.mark.parametrize(("seconds", "lines"), [(29, 0), (200, 1)])
def test_only_a_slow_backend_is_remarked_on_and_only_once(seconds, lines):
    job = Job(3)
    for rank in (0, 1):
        job.hosts[rank].backend_is_starting(True, job.now)
    job.wait(seconds)
    for rank in (0, 1):
        job.hosts[rank].backend_is_starting(False, job.now)
    job.wait(100)
    for rank in range(3):
        named = [line for line in job.lines(rank) if "Not seen there: process 2 (vm2)" in line]
        assert len(named) == len(job.lines(rank)) == lines
