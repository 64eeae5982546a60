"""A hub and its witnesses, with a made-up clock and no sockets. Links are ranks."""

import collections

from problems import plan_for

from tpucluster._net import wire
from tpucluster._rollcall.messages import Hello
from tpucluster._watch import messages
from tpucluster._watch.hub import Hub
from tpucluster._watch.messages import Failure, Frame, Here, Snapshot, Stack, Where
from tpucluster._watch.timing import Limits
from tpucluster._watch.witness import Witness


def at(file, line, *others, doing="", dead=()):
    return Snapshot((Stack("MainThread", (Frame(file, line, "f"),), doing), *others), dead)


class Job:
    def __init__(self, count, not_watching=(), **limits):
        names, self.limits = plan_for(0, count).names, Limits(**limits)
        hellos = {
            rank: Hello(
                rank, count, "t", pid=100 + rank, listed=f"vm{rank}", watch=rank not in not_watching
            )
            for rank in range(count)
        }
        self.now = 1
        self.hosts = {r: Witness(names, h, self.limits) for r, h in hellos.items() if h.watch}
        self.hub = Hub(names, hellos, {rank: rank for rank in self.hosts}, self.limits, self.now)
        self.frozen, self.cut_off = set(), set()  # Process 0's hub freezes with it.
        self.stopped = {}  # Since when.
        self.snapshots = collections.defaultdict(lambda: at("a.py", 2))
        self.rows, self.sent = [], collections.Counter()
        self._inboxes = collections.defaultdict(list)
        for witness in self.hosts.values():
            witness.released(100)

    def fail(self, rank, kind=messages.RAISED):
        self.hosts[rank].failed(
            Failure(kind, rank, error="ValueError", location="a.py:1"), self.now
        )

    def kill(self, rank):
        del self.hosts[rank]
        self.hub.closed(rank, self.now)

    def stop(self, *ranks):
        self.stopped.update(dict.fromkeys(ranks, self.now))

    def wait(self, seconds):
        end = self.now + seconds
        self._settle()
        while self.now < end:
            dues = [self.hub.next_due, *(each.next_due for each in self.hosts.values())]
            self.now = min(end, self.now + 1, *(due for due in dues if due and due > self.now))
            for rank in self.hosts.keys() - self.frozen:
                still = self.now - self.stopped.get(rank, self.now)
                self.hosts[rank].looked_at_itself(still, self.now)
            self._settle()

    def _settle(self):
        for _ in range(3):
            for rank in sorted(self.hosts.keys() - self.frozen):
                self._run(rank, self.hosts[rank])
            if 0 not in self.frozen:
                self.hub.advance(self.now)
            replies = [(rank, part) for rank, parts in self.hub.replies for part in parts]
            for rank, message in self.hub.outbox + replies:
                self._inboxes[rank].append(message)
                self.sent[type(message).__name__] += 1
            self.hub.outbox, self.hub.replies = [], []

    def _run(self, rank, witness):
        for message in () if rank in self.cut_off else self._inboxes.pop(rank, ()):
            witness.received(message, self.now)
            if isinstance(message, messages.Rows):
                self.rows += message.rows
            elif isinstance(message, Where):
                (frame,) = (snapshot := self.snapshots[rank]).stacks[0].frames
                where = f"{frame.file}:{frame.line}"
                witness.tell(Here(message.number, messages.RUNNING, where, False, snapshot))
        witness.advance(self.now)
        while witness.outbox and rank not in self.cut_off and 0 not in self.frozen:
            line = wire.encode(witness.outbox.pop(0))
            (message,) = wire.Decoder(messages.TYPES, messages.MAX_LINE).feed(line)
            self.hub.received(rank, message, self.now)
            self.sent[type(message).__name__] += 1
