"""The watch's state machines, with a made-up clock and no sockets. Links are ranks."""

import collections

from problems import plan_for

from tpucluster._errors import Problem
from tpucluster._exit.machine import Ending
from tpucluster._net import wire
from tpucluster._rollcall.messages import Hello, Welcome
from tpucluster._watch import messages
from tpucluster._watch.coordinator import CoordinatorWatch
from tpucluster._watch.messages import Frame, Snapshot, Stack
from tpucluster._watch.process import ProcessWatch, Sign
from tpucluster._watch.timing import Limits

ERROR = Ending("ValueError", Problem(), "a.py:1")


def at(file, line, *others, doing="", dead=()):
    return Snapshot((Stack("MainThread", (Frame(file, line, "f"),), doing), *others), dead)


def through_the_wire(message, limit=messages.MAX_LINE):
    (received,) = wire.Decoder(messages.TYPES, limit).feed(wire.encode(message))
    return received


class Job:
    """Its processes compute, unless they are in ``stopped`` or have one of ``signs``."""

    def __init__(self, count, not_watching=(), **limits):
        ends = {"ends_stalls": "stall_exit" in limits}
        names, self.limits = plan_for(0, count).names, Limits(**limits)
        hellos = {
            rank: Hello(
                rank,
                count,
                "t",
                pid=100 + rank,
                listed=f"vm{rank}",
                watch=rank not in not_watching,
                **ends,
            )
            for rank in range(count)
        }
        self.now = 1
        self.hosts = {r: ProcessWatch(names, h, self.limits) for r, h in hellos.items() if h.watch}
        links = {rank: rank for rank in self.hosts}
        (every_name := plan_for(0, count).names).hellos = hellos
        self.coordinator = CoordinatorWatch(every_name, links, self.limits, self.now)
        self.frozen, self.cut_off = set(), set()  # The coordinator freezes with process 0.
        self.stopped, self.signs = {}, {}
        self.snapshots = collections.defaultdict(lambda: at("a.py", 2))
        self.rows, self.sent, self.looks = [], collections.Counter(), collections.Counter()
        self._inboxes = collections.defaultdict(list)
        for watch in self.hosts.values():
            watch.released(Welcome(pid=100), self.now)

    def lines(self, rank):
        return [line.text for line in self.hosts[rank].lines]

    def fail(self, rank, kind=messages.RAISED, ending=ERROR):
        self.hosts[rank].failed(ending, self.now, kind)

    def kill(self, rank):
        del self.hosts[rank]
        self.coordinator.closed(rank, self.now)

    def read(self, rank):
        """The coordinator reads all that this process has sent."""
        while outbox := self.hosts[rank].outbox:
            message = through_the_wire(outbox.pop(0))
            self.coordinator.received(rank, message, self.now)
            self.sent[type(message).__name__] += 1

    def stop(self, *ranks):
        self.stopped.update(dict.fromkeys(ranks, self.now))

    def wait(self, seconds):
        end = self.now + seconds
        self._settle()
        while self.now < end:
            machines = [self.coordinator, *self.hosts.values()]
            dues = [each.timers.next_due for each in machines]
            dues += [each.next_look for each in self.hosts.values()]
            self.now = min([end, *(due for due in dues if due and due > self.now)])
            self._settle()

    def _settle(self):
        for _ in range(3):
            for rank in sorted(self.hosts.keys() - self.frozen):
                self._run(rank, self.hosts[rank])
            if 0 not in self.frozen:
                self.coordinator.advance(self.now)
            for rank, sent in self.coordinator.outbox:
                for message in sent.messages if isinstance(sent, wire.Batch) else [sent]:
                    self._inboxes[rank].append(message)
                    self.sent[type(message).__name__] += 1
            self.coordinator.outbox = []

    def _sign(self, rank):
        if rank in self.signs:
            return self.signs[rank]._replace(at=self.now)
        since = self.stopped.get(rank, self.now)
        if self.now - since < self.limits.idle:
            self.looks[rank, "computing"] += 1
            self.looks[rank, "idle"] = 0
            return Sign(since, "it computes", is_computing=True)
        self.looks[rank, "idle"] += 1
        return Sign(since) if self.looks[rank, "idle"] == 1 else None

    def _run(self, rank, watch):
        for message in () if rank in self.cut_off else self._inboxes.pop(rank, ()):
            watch.received(message, self.now)
            self.rows += message.rows if isinstance(message, messages.Rows) else ()
        if watch.needs_look(self.now):
            watch.looked(self._sign(rank), self.now)
        watch.advance(self.now)
        if watch.questions:
            frame = (snapshot := self.snapshots[rank]).stacks[0].frames[-1]
            watch.saw(f"{frame.file}:{frame.line}", snapshot, self.now)
        if rank not in self.cut_off and 0 not in self.frozen:
            self.read(rank)
