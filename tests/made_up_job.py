"""The watch's state machines, with a made-up clock and no sockets. Links are ranks."""

import collections
from dataclasses import replace

from problems import plan_for

from tpucluster._bringup.rollcall.messages import Hello
from tpucluster._compare.messages import Compared
from tpucluster._failure.failure import Failure, Kind
from tpucluster._net import wire
from tpucluster._watch import messages
from tpucluster._watch.coordinator.machine import CoordinatorWatch
from tpucluster._watch.coordinator.members import Members
from tpucluster._watch.messages import Activity, Frame, Snapshot, Stack
from tpucluster._watch.process.machine import ProcessWatch
from tpucluster._watch.process.stillness import Movement
from tpucluster._watch.timing import Limits

ERROR = Failure(Kind.RAISED, None, "ValueError", location="a.py:1")
GLOO_ERROR = Failure(Kind.RAISED, None, "JaxRuntimeError", location="a.py:5", is_runtime_error=True)


def at(file, line, *others, doing="", dead=()):
    main = Stack("MainThread", (Frame(file, line, "f"),), doing)
    return Snapshot(f"{file}:{line}", (main, *others), dead)


def through_the_wire(message):
    (received,) = wire.Decoder(messages.TYPES, messages.MAX_LINE).feed(wire.encode(message))
    return received


class MadeUpJob:
    """Its processes compute, unless they are in ``stopped`` or have one of ``activities``."""

    def __init__(self, count, not_watching=(), libtpu_logs="", digests=None, **limits):
        self.limits = Limits(**limits)
        self.now = 1
        names = plan_for(0, count).names
        hellos = {
            rank: Hello(
                rank,
                count,
                "t",
                pid=100 + rank,
                listed=f"vm{rank}",
                watch=rank not in not_watching,
                ends_stalls="stall_exit" in limits,
                libtpu_logs=libtpu_logs,
                digests=digests,
            )
            for rank in range(count)
        }
        self.hosts = {r: ProcessWatch(names, h, self.limits) for r, h in hellos.items() if h.watch}
        self.members = Members(names, hellos, {rank: rank for rank in self.hosts})
        compared = digests and Compared()
        self.coordinator = CoordinatorWatch(self.members, self.limits, self.now, compared)
        self.frozen = set()  # The coordinator freezes with process 0.
        self.cut_off = set()
        self.stopped = {}
        self.activities = {}
        self.snapshots = collections.defaultdict(lambda: at("a.py", 2))
        self.rows = []
        self.sent = collections.Counter()
        self.looks = collections.Counter()
        self.snapshots_taken = collections.Counter()
        self._movements = {}
        self._inboxes = collections.defaultdict(list)
        for watch in self.hosts.values():
            watch.released(hellos[0], self.now)

    def lines(self, rank):
        return [line.text for line in self.hosts[rank].lines.unlogged]

    def first(self, rank):
        """The job's first failure, as that process knows it."""
        return self.hosts[rank].failures.first

    def is_ended(self, rank):
        return self.hosts[rank].ends_at <= self.now

    def tell(self, rank, message):
        self.hosts[rank].contact.tell(message)

    def fail(self, rank, kind=Kind.RAISED, ending=ERROR):
        self.hosts[rank].failed(replace(ending, kind=kind), self.now)

    def kill(self, rank):
        del self.hosts[rank]
        self.coordinator.closed(rank, self.now)

    def read(self, rank):
        """The coordinator reads all that this process has sent."""
        while outbox := self.hosts[rank].contact.outbox:
            message = through_the_wire(outbox.pop(0))
            self.coordinator.received(rank, message, self.now)
            self.sent[type(message).__name__] += 1

    def stop(self, *ranks):
        self.stopped.update(dict.fromkeys(ranks, self.now))

    def wait(self, seconds):
        end = self.now + seconds
        self._settle()
        while self.now < end:
            dues = [each.next_due for each in (self.coordinator, *self.hosts.values())]
            self.now = min([end, self.now + 1, *(due for due in dues if due > self.now)])
            self._settle()

    def _settle(self):
        for _ in range(3):
            for rank in sorted(self.hosts.keys() - self.frozen):
                self._run(rank, self.hosts[rank])
            if 0 not in self.frozen:
                self.coordinator.advance(self.now)
            for rank, sent in self.members.outbox:
                for message in sent.messages if isinstance(sent, wire.Batch) else [sent]:
                    self._inboxes[rank].append(message)
                    self.sent[type(message).__name__] += 1
            self.members.outbox = []

    def _movement(self, rank):
        """As the meter gives it: rates are read from the first look at an idle process."""
        last = self._movements.get(rank) or Movement(Activity.COMPUTING, 0, 0)
        computed_at = self.stopped.get(rank, self.now)
        if rank in self.activities:
            last = Movement(self.activities[rank], self.now, last.measured_since)
        elif computed_at > last.at:
            last = Movement(Activity.COMPUTING, computed_at, last.measured_since)
        if self.now - last.at >= self.limits.idle and last.measured_since < last.at:
            last = Movement(last.activity, last.at, self.now)
        self._movements[rank] = last
        return last

    def _run(self, rank, watch):
        for message in () if rank in self.cut_off else self._inboxes.pop(rank, ()):
            watch.received(message, self.now)
            self.rows += message.rows if isinstance(message, messages.Rows) else ()
        if watch.needs_look(self.now):
            self.looks[rank] += 1
            watch.looked(self._movement(rank), self.now)
        watch.advance(self.now)
        if watch.needs_snapshot(self.now):
            self.snapshots_taken[rank] += 1
            watch.saw(self.snapshots[rank], self.now)
        if rank not in self.cut_off and 0 not in self.frozen:
            self.read(rank)
