"""A peer's logic, with a made-up clock and no sockets."""

import pytest
from problems import plan_for

from tpucluster._bringup.rollcall import explain, timing
from tpucluster._bringup.rollcall.messages import (
    Absent,
    Busy,
    Hello,
    Leave,
    Ping,
    Pong,
    Release,
    Welcome,
)
from tpucluster._bringup.rollcall.peer import Peer, PeerPhase, Symptom, Unreachable

HELLO = Hello(1, 3, "token", age=1000)
DOCTORS = Hello(1, 3, "token", purpose="doctor")
WAITING_FOR_2 = Absent(((2, 2),), 1)


def welcomed(hello=HELLO):
    peer = Peer(hello, 0, 100)
    peer.connected(2)
    peer.received(Welcome(Hello(0, 2, "zero")), 2)
    return peer


def test_it_checks_in_answers_and_is_released():
    peer = welcomed()
    peer.received(Ping(7, WAITING_FOR_2), 3)
    assert peer.outbox == [Hello(1, 3, "token", age=3000), Pong(7)]
    assert (peer.phase, peer.status) == (PeerPhase.WAITING, WAITING_FOR_2)
    peer.received(Release(), 4)
    assert (peer.phase, peer.outcome) == (PeerPhase.DONE, Release())


def test_a_lost_connection_is_final_only_at_the_deadline():
    peer = welcomed()
    peer.disconnected(50)
    assert peer.phase is PeerPhase.DIALLING
    peer.disconnected(200, Symptom.REFUSED)
    assert (peer.phase, peer.outcome) == (
        PeerPhase.DONE,
        Unreachable(Symptom.REFUSED, seen_before=True),
    )


@pytest.mark.parametrize(
    ("mismatch", "other_run", "said", "retryable"),
    [
        (Symptom.OTHER_RELEASE, "", "ran another release of tpucluster", False),
        (Symptom.OTHER_LAUNCH, "monday", "had the id 'monday'", True),
    ],
)
def test_a_mismatch_is_named_though_its_process_0_times_out_first(
    mismatch, other_run, said, retryable
):
    peer = Peer(HELLO, 0, 100)
    peer.disconnected(1, mismatch, other_run)
    peer.disconnected(90)
    peer.disconnected(100, Symptom.REFUSED)
    error = explain.failure(plan_for(1), peer.outcome, 100)
    assert (said in str(error), error.reason, error.retryable) == (True, "refused", retryable)


def test_a_mismatch_is_forgotten_once_its_own_process_0_is_found():
    peer = Peer(HELLO, 0, 100)
    peer.disconnected(1, Symptom.OTHER_LAUNCH, "monday")
    peer.connected(2)
    peer.received(Welcome(Hello(0, 2, "zero")), 2)
    peer.disconnected(200, Symptom.REFUSED)
    assert peer.outcome == Unreachable(Symptom.REFUSED, seen_before=True)


def test_it_asks_before_it_leaves():
    peer = welcomed()
    peer.advance(200)
    assert (peer.phase, peer.outbox[-1]) == (PeerPhase.LEAVING, Leave())
    peer.advance(200 + timing.LEAVE_GRACE)
    assert peer.outcome == Unreachable(Symptom.UNRESPONSIVE, seen_before=True)


def test_waiting_for_the_rest_has_its_own_budget_but_only_once():
    peer = welcomed()
    peer.disconnected(50)
    peer.connected(60)
    peer.received(Welcome(Hello(0, 2, "zero")), 60)
    assert (peer.deadline, welcomed(DOCTORS).deadline) == (102, 100)


def test_a_process_0_that_is_only_busy_is_not_dropped():
    peer = welcomed()
    peer.advance(90)
    assert peer.phase is PeerPhase.WAITING


def test_the_final_ping_is_answered_only_on_request():
    peer = welcomed()
    peer.received(Ping(7, Absent(), is_last=True), 3)
    assert Pong(7) not in peer.outbox
    peer.confirm()
    assert peer.outbox[-1] == Pong(7)


def test_with_a_run_id_it_never_goes_on_with_jax_alone():
    peer = Peer(Hello(1, 3, "token", run="new"), 0, 100)
    peer.met_jax(1)
    assert peer.phase is PeerPhase.DIALLING
    peer.met_jax(100)
    assert peer.outcome == Unreachable(Symptom.JAX)


def test_a_job_outwaits_somebody_elses_roll_call_and_a_guest_leaves():
    job, guest = welcomed(), welcomed(DOCTORS)
    for peer in (job, guest):
        peer.received(Busy(), 3)
    assert (job.phase, guest.phase, guest.outcome) == (PeerPhase.DIALLING, PeerPhase.DONE, Busy())
