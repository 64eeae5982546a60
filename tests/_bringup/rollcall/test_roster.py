"""Process 0's logic, with a made-up clock and no sockets."""

import collections
import pickle
from dataclasses import replace

import pytest
from problems import plan_for

from tpucluster._bringup.rollcall.messages import (
    Absent,
    Busy,
    Conflict,
    ConflictKind,
    Hello,
    Leave,
    Note,
    NoteKind,
    Ping,
    Pong,
    Purpose,
    Release,
    TimedOut,
    Trouble,
)
from tpucluster._bringup.rollcall.roster import Roster, RosterPhase

OLD = 10**9  # A process that was there before the roll call began.


class Bench:
    """Links are named after their processes: "1" and "1b" both claim rank 1."""

    def __init__(self, count=3, deadline=100, **own):
        self.now = 0
        self.own = Hello(0, count, "0", **{"jax": "0.6.2", "jaxlib": "0.6.2", "age": OLD, **own})
        self.roster = Roster(self.own, plan_for(0, count).names, 0, deadline)
        self.heard = collections.defaultdict(list)
        self.open = set()

    def settle(self):
        self.roster.advance(self.now)
        outbox, self.roster.outbox = self.roster.outbox, []
        for link, message in outbox:
            assert link in self.open
            if message is None:
                self.open.remove(link)
            else:
                self.heard[link].append(message)

    def join(self, *links, **changes):
        for link in links:
            self.open.add(link)
            hello = replace(self.own, **{"rank": int(link[0]), "token": link, **changes})
            self.send(link, hello)

    def send(self, link, message):
        self.roster.received(link, message, self.now)
        self.settle()

    def pong(self, *links):
        for link in links:
            pings = [
                message
                for message in self.heard[link]
                if isinstance(message, Ping) and message.number
            ]
            if pings and link in self.open:
                self.send(link, Pong(pings[-1].number))

    def close(self, link):
        self.open.remove(link)
        self.roster.closed(link)
        self.settle()

    def wait(self, seconds, answering=None):
        for _ in range(int(seconds * 4)):
            self.now += 0.25
            self.settle()
            self.pong(*sorted(self.open if answering is None else answering))

    def last(self, link):
        return self.heard[link][-1]


def test_peers_are_released_only_once_jax_listens():
    bench = Bench()
    bench.join("1", "0", "2")
    bench.pong("0", "1", "2")
    assert (bench.last("0"), bench.open, bench.roster.is_listening) == (
        Release(),
        {"1", "2"},
        False,
    )
    bench.roster.service_started()
    bench.settle()
    assert (bench.last("1"), bench.last("2")) == (Release(), Release())
    assert bench.roster.phase is RosterPhase.CLOSED


def test_a_host_that_died_without_closing_is_named_and_not_released():
    bench = Bench(deadline=10)
    bench.join("0", "1", "2")
    bench.wait(10, answering={"0", "2"})
    assert bench.last("2") == TimedOut(Absent(((1, 1),), 1, notes=(Note("silent", (1,)),), noted=1))


def test_a_restarted_host_replaces_its_unresponsive_self():
    bench = Bench(2)
    bench.join("1", "0", "1b")
    bench.wait(4, answering={"0", "1b"})
    assert bench.roster.verdict == Release()
    assert bench.open == {"1b"}


def test_a_pong_from_before_the_second_claim_proves_nothing():
    bench = Bench()
    bench.join("1")
    bench.wait(2.25, answering=())
    stale = Pong(bench.last("1").number)
    bench.join("1b")
    bench.send("1", stale)
    assert bench.roster.verdict is None
    bench.pong("1")
    assert bench.last("1") == bench.last("1b") == bench.roster.verdict
    assert bench.roster.verdict.reason == "rank"


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"count": 4}, "count"),
        ({"jax": "0.8.0"}, "version"),
        ({"jaxlib": "0.6.1"}, "version"),
        ({"rank": 0}, "rank"),
        ({"rank": 0, "port_taken": True}, "earlier-run"),
        ({"jax": "0.6.2.dev1+local", "libtpu": "other"}, None),
    ],
)
def test_disagreements(changes, reason):
    bench = Bench()
    bench.join("1", **changes)
    assert getattr(bench.roster.verdict, "reason", None) == reason


def test_latecomers_hear_a_conflict_but_a_fresh_try_does_not():
    bench = Bench(4)
    bench.join("0")
    bench.join("1", jax="0.8.0")
    bench.join("2", "1b")
    bench.join("3-again", token="1")
    assert isinstance(bench.last("2"), Conflict)
    assert bench.last("1b") == bench.last("3-again") == Busy()
    assert bench.roster.phase is RosterPhase.LINGERING
    bench.join("3")
    assert bench.roster.phase is RosterPhase.CLOSED


def test_a_peer_that_times_out_first_is_not_blamed():
    bench = Bench(deadline=5)
    bench.join("0", "1")
    bench.send("1", Leave())
    assert bench.last("1") == TimedOut(Absent(((2, 2),), 1))
    bench.wait(5)
    assert bench.last("0") == TimedOut(Absent(((2, 2),), 1, gave_up=1))


def test_it_is_blamed_once_nobody_else_is_missing():
    bench = Bench(deadline=5)
    bench.join("0", "1")
    bench.send("1", Leave())
    bench.join("2")
    bench.wait(5)
    assert bench.last("2") == TimedOut(Absent(((1, 1),), 1, gave_up=1, came=True))


def test_silence_alone_evicts_nobody():
    bench = Bench(2)
    bench.join("0", "1")
    bench.wait(30, answering={"0"})
    assert bench.last("0").absent.ranges == ((1, 1),)
    bench.pong("1")
    assert bench.roster.verdict == Release()


def test_only_a_stray_beyond_the_count_is_turned_away():
    bench = Bench(2)
    bench.join("2", count=3, jax="0.8.0")
    assert (bench.last("2").reason, bench.roster.verdict) == ("count", None)


@pytest.mark.parametrize(("age", "older"), [(0, "ours"), (2 * OLD, "theirs")])
def test_another_launch_never_joins_and_never_ends_ours(age, older):
    bench = Bench(2, deadline=1, run="ours")
    bench.join("0")
    bench.join("1", run="theirs", age=age)
    bench.roster.met_jax()
    assert (bench.last("1").first.run, bench.roster.verdict) == (older, None)
    bench.wait(1)
    assert [(n.kind, n.text) for n in bench.last("0").absent.notes] == [("other-launch", "theirs")]


def test_a_newer_launchs_process_0_gets_the_port():
    bench = Bench(run="old")
    bench.join("0", "1")
    bench.join("0b", run="new", age=0, port_taken=True)
    assert (bench.last("1").reason, bench.last("0b")) == ("launch", Busy())
    assert not bench.roster.is_listening


@pytest.mark.parametrize("newer_id", ["", "2"])
def test_giving_way_spares_those_that_may_be_the_newer_launchs_peers(newer_id):
    bench = Bench()
    bench.wait(10)
    bench.join("1", age=OLD + 10_000)
    bench.join("2", age=0)
    conflict = Conflict(
        ConflictKind.LAUNCH, bench.own, replace(bench.own, token="0b", run=newer_id)
    )
    bench.roster.give_way(conflict, launch_end=bench.now - 10)
    bench.settle()
    assert (bench.last("1"), bench.last("2")) == (conflict, conflict if newer_id else Busy())


def test_a_failure_is_passed_on_and_forgotten_when_the_host_is_back():
    bench = Bench(4, deadline=1)
    trouble = Trouble(Note(NoteKind.FAILED, (2,), text="why"), "2")
    bench.join("0")
    bench.open.update(["2-failed", "other"])
    bench.send("other", replace(trouble, run="another launch"))
    bench.send("2-failed", trouble)
    bench.join("1")
    assert [bench.heard[link].count(trouble) for link in "01"] == [1, 1]
    assert bench.roster.absent(0).notes == (trouble.note,)
    bench.join("2")
    bench.wait(1)
    assert bench.last("0") == TimedOut(Absent(((3, 3),), 1))


@pytest.mark.parametrize(
    ("peer", "hosts"),
    [
        ({"listed": "c.svc"}, ("127.0.1.2",)),
        ({"host": "c"}, ("127.0.1.2",)),
        ({"address": "127.0.1.2"}, ("c.svc",)),
        ({"host": "unknown"}, ()),
        ({"host": "a"}, ()),
    ],
)
def test_hosts_are_named_by_elimination_only_when_that_is_certain(peer, hosts):
    bench = Bench()
    bench.roster.table.host_list = ("a.svc", "127.0.1.2", "c.svc")
    bench.join("0", listed="a.svc")
    bench.join("1", **peer)
    assert bench.roster.absent(0).hosts == hosts


def test_a_job_does_not_count_a_doctor_and_a_doctor_yields_to_a_job():
    job, doctor = Bench(2), Bench(2, purpose=Purpose.DOCTOR)
    job.join("0")
    job.join("1", purpose=Purpose.DOCTOR, count=9)
    assert (job.last("1"), job.roster.verdict, job.roster.table.absent().total) == (Busy(), None, 1)
    doctor.join("0")
    doctor.join("1", purpose="job")
    assert doctor.last("0") == doctor.last("1") == Busy()
    assert doctor.roster.phase is RosterPhase.CLOSED


def events_of(bench, links):
    for link in links:
        if link in bench.open:
            yield from [("close", link), ("pong", link), ("leave", link)]
        elif link not in bench.heard:
            yield ("join", link)
    yield from [("tick", None), ("jax", None), ("service", None)]


def apply(bench, event, link):
    """Apply one event, and check what must hold after it."""
    was_open, undecided = set(bench.open), bench.roster.verdict is None
    if event == "leave":
        bench.left.add(link)
        bench.send(link, Leave())
    elif link is not None:
        getattr(bench, event)(link)
    else:
        bench.now += 2 * (event == "tick")
        if event == "jax":
            bench.roster.met_jax()
        if event == "service" and bench.roster.verdict is not None:
            bench.service_is_up = True
            bench.roster.service_started()
        bench.settle()
    verdict = bench.roster.verdict
    if undecided and verdict == Release():
        # One live claim for each rank, and all have answered since the last one came.
        assert event == "pong"
        assert sorted(int(name[0]) for name in was_open) == list(range(bench.own.count))
        assert all(any(getattr(m, "is_last", 0) for m in bench.heard[name]) for name in was_open)
    if undecided and isinstance(verdict, Conflict):
        assert event == "pong"
        assert {verdict.first.token, verdict.second.token} <= was_open
    if undecided and isinstance(verdict, TimedOut):
        assert bench.now >= 5
        assert verdict.absent.total > 0
    for name, messages in bench.heard.items():
        if isinstance(messages[-1], Release):
            assert bench.service_is_up or name == "0" or name in bench.left


@pytest.mark.parametrize(("count", "links"), [(2, "0 1 1b"), (3, "0 1 2")])
@pytest.mark.parametrize("depth", [5, pytest.param(6, marks=pytest.mark.long)])
def test_every_interleaving_is_safe_and_ends(count, links, depth):
    first = Bench(count, deadline=5)
    first.left, first.service_is_up = set(), False
    seen, frontier, verdicts = set(), [pickle.dumps(first)], set()
    for _ in range(depth):
        saved_benches, frontier = frontier, []
        for saved in saved_benches:
            for event in events_of(pickle.loads(saved), links.split()):
                apply(bench := pickle.loads(saved), *event)
                parts = {"table": vars(bench.roster.table)}
                own = repr({**vars(bench.roster), **parts, "_comparison": None, "_names": None})
                state = (
                    own,
                    bench.now,
                    *map(frozenset, (bench.heard, bench.left)),
                    bench.service_is_up,
                )
                if state in seen:
                    continue
                seen.add(state)
                frontier.append(pickle.dumps(bench))
                verdicts.add(type(bench.roster.verdict))
                for bench.now in (20, 40, 60):
                    bench.settle()
                bench.roster.service_started()
                bench.settle()
                assert bench.roster.phase is RosterPhase.CLOSED
                assert not bench.open
    assert verdicts >= {Release, TimedOut}
    assert len(seen) > 300
