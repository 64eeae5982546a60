"""Stalls and silence, with a made-up clock."""

import pytest
from made_up_job import Job, at

from tpucluster._watch import messages, text
from tpucluster._watch.messages import DeadThread, Frame, Row, Snapshot, Stack
from tpucluster._watch.process import Sign


def said(job):
    """What every host that can hear has logged, which must be the same."""
    (lines,) = {tuple(job.lines(r)) for r in job.hosts.keys() - job.frozen - job.cut_off}
    return list(lines)


def test_a_stall_is_remarked_on_once_and_so_is_its_end():
    job = Job(64, stall_warn=300)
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
    assert said(job)[1:] == [text.MOVING_AGAIN.text]
    assert (job.hosts[0].first, job.hosts[0].ends_at, job.coordinator.timers.next_due) == (
        None,
        None,
        None,
    )


def test_long_steps_are_not_remarked_on():
    job = Job(3, stall_warn=300, stall_exit=300)
    for _ in range(5):
        job.stop(0, 1, 2)
        job.wait(290)
    assert said(job) == []


def test_nor_is_a_wait_for_another_hosts_compile():
    job = Job(3, stall_warn=300)
    job.snapshots[0] = at("a.py", 2, doing=messages.COMPILING)
    job.stop(1, 2)
    job.wait(1000)
    assert said(job) == []


@pytest.mark.parametrize("compile_seconds", range(600, 630, 7))
@pytest.mark.parametrize(("rest_wait", "lines"), [(25, 0), (65, 2)])
def test_the_rest_have_time_to_move_on_after_a_compile(compile_seconds, rest_wait, lines):
    job = Job(3, stall_warn=300)
    job.snapshots[0] = at("a.py", 2, doing=messages.COMPILING)
    job.stop(1, 2)
    job.wait(compile_seconds)
    job.snapshots[0] = at("a.py", 3)
    job.wait(rest_wait)
    job.stopped.clear()
    job.wait(100)
    assert len(said(job)) == lines


@pytest.mark.parametrize("last", ["stops", "finishes", "freezes", "moves", "is not watching"])
def test_stall_exit_needs_every_process_to_have_stopped(last):
    job = Job(3, stall_exit=120, not_watching=[2] * (last == "is not watching"))
    job.stop(0, 1)
    job.wait(500)
    if last in ("stops", "finishes"):
        job.stop(2)
    if last == "finishes":
        job.hosts[2].shutting_down(None, job.now, is_idle=True)
    elif last == "freezes":
        job.frozen.add(2)
    job.wait(119)
    assert job.hosts[1].ends_at is None
    job.wait(40)
    assert (job.hosts[1].ends_at is None) == (last in ("moves", "is not watching"))
    if job.hosts[1].ends_at:
        assert (job.hosts[1].first.kind, job.hosts[1].first.retryable) == (messages.STALLED, True)


@pytest.mark.parametrize("delay", [0, 31, 45, 59])
@pytest.mark.parametrize("culprit", [0, 2])
def test_a_frozen_process_is_named_within_a_minute_while_the_rest_wait(culprit, delay):
    job = Job(3, stall_warn=300)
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
    assert text.FIRST_TO_GO in job.lines(1)[-2]


@pytest.mark.parametrize("aborted", [0, 1])
def test_jaxs_abort_of_the_rest_is_not_taken_for_the_cause(aborted):
    job = Job(4, stall_warn=300)
    job.wait(1)
    job.stop(0, 1, 3)
    job.frozen.add(2)
    job.wait(100)
    job.kill(1) if aborted else job.hosts[3].closed(job.now)
    job.wait(1)
    _, first, picture, then = job.lines(3)
    assert first.startswith("lost contact with process 2 (vm2, pid 102): it was silent for")
    assert "process 2 (vm2): not answering" in picture
    assert (text.FIRST in first, text.CONSEQUENCE in then) == (True, True)
    job.hosts[2].closed(job.now)  # It thaws.
    assert job.hosts[2].first.rank == 2
    assert text.FIRST not in str(job.lines(2))


def test_an_abort_soon_after_the_silence_was_noticed_is_given_no_order():
    job = Job(3, stall_warn=300)
    job.stop(0, 1)
    job.frozen.add(2)
    job.wait(55)
    job.kill(1)
    job.wait(1)
    assert job.hosts[0].first.rank == 2
    assert [text.UNORDERED in line for line in job.lines(0)] == [False, True, False, True]


def test_a_host_that_was_cut_off_does_not_blame_process_0():
    job = Job(3, stall_warn=300)
    job.stop(0, 1, 2)
    job.cut_off.add(2)
    job.wait(100)
    job.hosts[2].closed(job.now)
    assert "It may be this host that is cut off" in job.lines(2)[0]
    assert text.UNORDERED in job.lines(2)[1]


def test_a_computing_process_is_looked_at_every_20_s():
    job = Job(2, stall_warn=300)
    job.wait(1000)
    assert job.looks[1, "computing"] == 50


@pytest.mark.parametrize("phase", range(0, 20, 3))
def test_a_host_that_is_lost_is_named_within_a_minute_of_the_last_computation(phase):
    job = Job(3, stall_warn=300)
    job.wait(phase)
    job.stop(0, 1)
    job.frozen.add(2)
    job.wait(50)
    assert said(job)[0].startswith("no answer from process 2")


def test_time_in_which_every_host_is_suspended_is_not_counted():
    job = Job(3, stall_warn=300, stall_exit=300)
    job.stop(0, 1, 2)
    job.wait(200)
    job.now += 1000
    job.wait(100)
    assert (said(job), job.hosts[1].ends_at) == ([], None)
    job.wait(25)
    assert job.hosts[1].first.kind == messages.STALLED


def test_the_host_that_holds_the_exit_off_is_named_once():
    job = Job(3, stall_exit=120)
    job.signs[2] = Sign(0, 'its thread "MainThread" runs at a.py:7')
    job.stop(0, 1)
    job.wait(119)
    assert said(job) == []
    job.wait(1000)
    assert said(job) == [
        "some processes have not moved for 2 min, but TPUCLUSTER_STALL_EXIT is held off by "
        'process 2 (vm2): its thread "MainThread" runs at a.py:7.'
    ]


def test_a_host_that_only_stopped_later_is_not_said_to_compute_still():
    job = Job(2, stall_exit=200)
    job.stop(0)
    job.wait(140)
    job.stop(1)
    job.wait(100)
    (line,) = said(job)
    assert line.endswith("by process 1 (vm1): it computes, though not in the last 60 s.")


@pytest.mark.parametrize("rest", ["wait", "have finished"])
def test_a_wait_for_a_host_in_may_take_is_neither_remarked_on_nor_ended(rest):
    job = Job(3, stall_warn=60, stall_exit=60)
    job.signs[0] = Sign(0, "it is inside may_take()", is_excused=True)
    job.stop(0, 1, 2)
    for rank in (1, 2) if rest == "have finished" else ():
        job.hosts[rank].shutting_down(None, job.now, is_idle=True)
    job.wait(250)
    assert (said(job), job.hosts[1].ends_at) == ([], None)
    del job.signs[0]
    job.wait(80)
    assert job.hosts[1].first.kind == messages.STALLED


def rows_at(*snapshots):
    rows = [Row(n, f"worker {n}", messages.RUNNING, snapshot=n + 1) for n in range(len(snapshots))]
    return text.in_lines(rows, dict(enumerate(snapshots, 1)))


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
        return Snapshot((Stack("MainThread", tuple(Frame("a.py", n, "f") for n in lines)),))

    assert [line.partition(" in ")[0] for line in rows_at(deep(20), deep(20), deep(21))] == [
        "2 processes: a.py:20",
        "worker 2: a.py:21",
    ]


def test_a_dozen_silent_processes_are_each_named_with_their_host():
    job = Job(16, stall_warn=300)
    job.stop(*range(16))
    job.frozen.update(range(4, 16))
    job.wait(60)
    assert ", ".join(f"process {rank} (vm{rank})" for rank in range(4, 16)) in job.lines(1)[0]
