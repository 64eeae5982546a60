"""Stalls and silence, with a made-up clock."""

import math

import pytest
from made_up_job import MadeUpJob, at

from tpucluster._failure.failure import Kind, Order
from tpucluster._failure.wording import ORDERS
from tpucluster._watch import messages
from tpucluster._watch.messages import (
    Activity,
    DeadThread,
    Frame,
    Row,
    Snapshot,
    Stack,
    State,
)
from tpucluster._watch.wording import picture, remarks


def said(job):
    """What every host that can hear has logged, which must be the same."""
    (lines,) = {tuple(job.lines(r)) for r in job.hosts.keys() - job.frozen - job.cut_off}
    return list(lines)


def test_a_stall_is_remarked_on_once_and_so_is_its_end():
    job = MadeUpJob(64, stall_warn=300)
    job.snapshots[17] = at(
        "data/loader.py", 40, dead=(DeadThread("prefetch", "OSError", "b.py:2"),)
    )
    job.stop(17)
    job.wait(20)
    job.stop(*set(range(64)) - {17})
    job.wait(279)
    assert said(job) == []
    job.wait(400)
    assert said(job) == [
        "64 of 64 processes have not moved for 5 min. This may be a hang, or a long step on one "
        "host.\n  63 processes: a.py:2 in f\n  process 17 (vm17): data/loader.py:40 in f\n"
        '    Its thread "prefetch" raised OSError, at b.py:2.'
    ]
    job.stopped.clear()
    job.wait(100)
    assert said(job)[1:] == [remarks.MOVING_AGAIN.text]
    assert (job.first(0), job.hosts[0].ends_at, job.coordinator.next_due) == (
        None,
        math.inf,
        math.inf,
    )


def test_long_steps_are_not_remarked_on():
    job = MadeUpJob(3, stall_warn=300, stall_exit=600)
    for _ in range(5):
        job.stop(0, 1, 2)
        job.wait(290)
    assert said(job) == []


@pytest.mark.parametrize("seconds", range(600, 630, 7))
@pytest.mark.parametrize(("rest_wait", "lines"), [(19, 0), (65, 2)])
def test_the_rest_have_time_to_move_on_after_may_take(seconds, rest_wait, lines):
    job = MadeUpJob(3, stall_warn=300)
    job.activities[0] = Activity.IN_MAY_TAKE
    job.stop(1, 2)
    job.wait(seconds)
    job.activities.clear()
    job.wait(rest_wait)
    job.stopped.clear()
    job.wait(100)
    assert len(said(job)) == lines


@pytest.mark.parametrize("last", ["stops", "finishes", "freezes", "moves", "is not watching"])
def test_stall_exit_needs_every_process_to_have_stopped(last):
    job = MadeUpJob(3, stall_exit=120, not_watching=[2] * (last == "is not watching"))
    job.stop(0, 1)
    job.wait(500)
    if last in ("stops", "finishes"):
        job.stop(2)
    if last == "finishes":
        job.hosts[2].shutting_down(None, job.now, is_idle=True)
    elif last == "freezes":
        job.frozen.add(2)
    job.wait(119)
    assert job.hosts[1].ends_at == math.inf
    job.wait(40)
    assert (job.hosts[1].ends_at == math.inf) == (last in ("moves", "is not watching"))
    if job.is_ended(1):
        assert (job.first(1).kind, job.first(1).retryable) == (Kind.JOB_STALLED, True)


@pytest.mark.parametrize("delay", [0, 31, 45, 59])
@pytest.mark.parametrize("culprit", [0, 2])
def test_a_frozen_process_is_named_within_a_minute_while_the_rest_wait(culprit, delay):
    job = MadeUpJob(3, stall_warn=300)
    job.stop(0, 1, 2)
    job.wait(delay)
    job.frozen.add(culprit)
    job.wait(60)
    (line,) = said(job)
    assert line.startswith(f"no answer from process {culprit} (")
    job.frozen.clear()
    job.wait(60)
    assert "answers again" in job.lines(1)[1]
    job.kill(2)
    job.wait(1)
    assert ORDERS[Order.FIRST_TO_GO] in job.lines(1)[-2]


@pytest.mark.parametrize("aborted", [0, 1])
def test_jaxs_abort_of_the_rest_is_not_taken_for_the_cause(aborted):
    job = MadeUpJob(4, stall_warn=300)
    job.wait(1)
    job.stop(0, 1, 3)
    job.frozen.add(2)
    job.wait(100)
    job.kill(1) if aborted else job.hosts[3].closed(job.now)
    job.wait(1)
    _, first, picture, then = job.lines(3)
    assert first.startswith("lost contact with process 2 (vm2, pid 102): it was silent for")
    assert "process 2 (vm2): not answering" in picture
    assert (ORDERS[Order.LIKELY_CAUSE] in first, ORDERS[Order.MAY_FOLLOW] in then) == (True, True)
    job.hosts[2].closed(job.now)  # It thaws.
    assert job.first(2).rank == 2
    assert ORDERS[Order.FIRST] not in str(job.lines(2))


def test_an_abort_soon_after_the_silence_was_noticed_is_given_no_order():
    job = MadeUpJob(3, stall_warn=300)
    job.stop(0, 1)
    job.frozen.add(2)
    job.wait(55)
    job.kill(1)
    job.wait(1)
    assert job.first(0).rank == 2
    assert [ORDERS[Order.UNKNOWN] in line for line in job.lines(0)] == [False, True, False, True]


def test_a_host_that_was_cut_off_does_not_blame_process_0():
    job = MadeUpJob(3, stall_warn=300)
    job.stop(0, 1, 2)
    job.cut_off.add(2)
    job.wait(100)
    job.hosts[2].closed(job.now)
    assert "It may be this host that is cut off" in job.lines(2)[0]
    assert ORDERS[Order.UNKNOWN] in job.lines(2)[1]


def test_a_computing_process_is_looked_at_every_20_s():
    job = MadeUpJob(2, stall_warn=300)
    job.wait(1000)
    assert (job.looks[1], job.snapshots_taken[1]) == (50, 0)


@pytest.mark.parametrize("phase", range(0, 20, 3))
def test_a_host_that_is_lost_is_named_within_a_minute_of_the_last_computation(phase):
    job = MadeUpJob(3, stall_warn=300)
    job.wait(phase)
    job.stop(0, 1)
    job.frozen.add(2)
    job.wait(50)
    assert said(job)[0].startswith("no answer from process 2")


def test_time_in_which_every_host_is_suspended_is_not_counted():
    job = MadeUpJob(3, stall_warn=300, stall_exit=300)
    job.stop(0, 1, 2)
    job.wait(200)
    job.now += 1000
    job.wait(100)
    assert not job.is_ended(1)
    job.wait(25)
    assert job.first(1).kind == Kind.JOB_STALLED


@pytest.mark.parametrize("rest", ["wait", "have finished"])
def test_a_wait_for_a_host_in_may_take_is_neither_remarked_on_nor_ended(rest):
    job = MadeUpJob(3, stall_warn=60, stall_exit=60)
    job.activities[0] = Activity.IN_MAY_TAKE
    job.stop(0, 1, 2)
    for rank in (1, 2) if rest == "have finished" else ():
        job.hosts[rank].shutting_down(None, job.now, is_idle=True)
    job.wait(250)
    assert (said(job), job.hosts[1].ends_at) == ([], math.inf)
    assert job.snapshots_taken[0] == 0
    job.activities.clear()
    job.wait(80)
    assert job.first(1).kind == Kind.JOB_STALLED


def rows_at(*snapshots):
    rows = [Row(n, f"worker {n}", State.RUNNING, snapshot=n + 1) for n in range(len(snapshots))]
    return picture.in_lines(rows, dict(enumerate(snapshots, 1)))


def test_only_the_threads_that_tell_hosts_apart_are_shown():
    def thread(name, line):
        return Stack(name, (Frame("orbax/x.py", line, "g"),), is_own=False)

    waiting, saving = (at("a.py", 2, thread("idle", 1), thread("save", n)) for n in (5, 9))
    assert rows_at(saving, waiting, waiting) == [
        "3 processes: a.py:2 in f",
        '  On worker 0, thread "save" is at orbax/x.py:9 in g.',
        '  On worker 1, worker 2, thread "save" is at orbax/x.py:5 in g.',
    ]


def test_a_deep_stack_keeps_the_frame_that_differs():
    def deep(second_line):
        lines = [1, second_line, 3, 4, 5, 6, 7]
        return Snapshot("", (Stack("MainThread", tuple(Frame("a.py", n, "f") for n in lines)),))

    assert [line.partition(" in ")[0] for line in rows_at(deep(20), deep(20), deep(21))] == [
        "2 processes: a.py:20",
        "worker 2: a.py:21",
    ]


def test_a_dozen_silent_processes_are_each_named_with_their_host():
    job = MadeUpJob(16, stall_warn=300)
    job.stop(*range(16))
    job.frozen.update(range(4, 16))
    job.wait(60)
    assert ", ".join(f"process {rank} (vm{rank})" for rank in range(4, 16)) in job.lines(1)[0]


@pytest.mark.parametrize(
    ("activity", "words"),
    [(Activity.COMPILING, "compiles"), (Activity.BUSY, "keeps a core busy, outside JAX")],
)
@pytest.mark.parametrize("limits", [{"stall_warn": 300}, {"stall_exit": 600}])
def test_the_host_for_which_the_rest_wait_is_named_once_with_what_it_does(activity, words, limits):
    job = MadeUpJob(3, **limits)
    job.activities[2] = activity
    job.stop(0, 1, 2)
    job.wait(299)
    assert (said(job), job.snapshots_taken[2]) == ([], 0)
    job.wait(30)
    assert f"Meanwhile process 2 (vm2) {words}." in said(job)[0]
    job.wait(2000)
    waits = f"TPUCLUSTER_STALL_EXIT does not end the job while process 2 (vm2) {words}."
    assert said(job)[1:] == [waits] * ("stall_exit" in limits)
    assert not job.is_ended(0)


@pytest.mark.parametrize(("stall_warn", "remarked_by"), [(300, 325), (None, 925), (5000, 925)])
def test_a_remark_comes_well_before_the_end_and_says_when_that_is(stall_warn, remarked_by):
    job = MadeUpJob(2, stall_warn=stall_warn, stall_exit=1800)
    job.stop(0, 1)
    job.wait(remarked_by)
    (remark,) = said(job)
    minutes = (1825 - remarked_by) // 60
    assert f"TPUCLUSTER_STALL_EXIT ends the job in {minutes} min." in remark
    assert "tpucluster.may_take()" in remark
    job.wait(1799 - remarked_by)
    assert not job.is_ended(1)
    job.wait(26)
    assert job.is_ended(1)


def test_peers_that_stand_still_and_hear_nothing_from_process_0_end_themselves():
    job = MadeUpJob(3, stall_exit=200)
    job.stop(1)
    job.frozen.add(0)
    job.wait(199)
    assert not job.is_ended(1)
    assert "TPUCLUSTER_STALL_EXIT ends it in" in job.lines(1)[1]
    job.wait(35)
    assert (job.is_ended(1), job.is_ended(2)) == (True, False)
    assert (job.first(1).kind, job.first(1).retryable) == (Kind.PROCESS_STALLED, True)
    assert "process 0 (127.0.0.1) not answering" in job.first(1).message


def test_unless_process_0_answers_in_time():
    job = MadeUpJob(2, stall_exit=200)
    job.stop(1)
    job.frozen.add(0)
    job.wait(190)
    job.frozen.clear()
    job.wait(1000)
    assert not job.is_ended(1)


@pytest.mark.parametrize(
    ("state", "is_ended"), [(State.FAILED, True), (State.FINISHED, True), (State.RUNNING, False)]
)
def test_a_peer_judges_itself_once_process_0_has_ended(state, is_ended):
    job = MadeUpJob(2, stall_exit=200, has_barrier=False)
    job.stop(1)
    job.hosts[1].received(messages.Bye(state), job.now)
    job.wait(230)
    assert job.is_ended(1) == is_ended
