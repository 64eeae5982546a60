"""Process 0's side of the roll call, as a state machine without I/O.

Events and the time come in. After each call the shell takes ``outbox``: (link, message) pairs,
where None means "close the link". It stops listening first, if ``is_listening`` has turned false.

The roster gathers a claim for every rank, process 0's own included, and then hears from each once
more, since JAX cannot name a process that has died. The peers are released only when JAX's service
listens: any earlier would cost them a second of gRPC's backoff.
"""

import enum
import itertools
from collections.abc import Callable, Collection, Hashable
from dataclasses import replace

from tpucluster._rollcall import messages, timing
from tpucluster._rollcall.seats import Member, Seats
from tpucluster._values.versions import same_release

_RANGES_IN_PING = 32


class Phase(enum.Enum):
    GATHERING = enum.auto()
    CONFIRMING = enum.auto()  # Every rank is claimed, and the last ping is out.
    HANDING_OVER = enum.auto()  # The port is free, and the peers wait for JAX to take it.
    LINGERING = enum.auto()  # After a conflict, to tell the hosts that are still on their way.
    CLOSED = enum.auto()


class Roster:
    def __init__(
        self,
        own: messages.Hello,
        now: float,
        deadline: float,
        sees_copy: Callable[[Collection[messages.Hello]], bool] = lambda _: False,
    ) -> None:
        self.phase = Phase.GATHERING
        self.outbox: list[tuple[Hashable, messages.Message | None]] = []
        self.verdict: messages.Verdict | None = None
        self.seats = Seats(own)
        self.links: dict[Hashable, Member] = {}
        self._own, self._start, self._deadline, self._sees_copy = own, now, deadline, sees_copy
        self._asked: dict[int, float] = {}  # Unanswered pings, oldest first.
        self._leaving: dict[int, float] = {}  # Oldest first.
        self._pings = 0
        self._next_heartbeat = now + timing.heartbeat(own.count)
        self._pause_until = self._look_for_copy_until = self._linger_until = 0.0
        self._told_ranks: set[int] = set()
        self._told_tokens: set[str] = set()

    @property
    def is_listening(self) -> bool:
        return self.phase not in (Phase.HANDING_OVER, Phase.CLOSED)

    def received(self, link: Hashable, message: messages.Message, now: float) -> None:
        member = self.links.get(link)
        if member is None and isinstance(message, messages.Hello):
            self._greet(Member(link, message), now)
        elif member is None:
            self.outbox.append((link, None))
        elif isinstance(message, messages.Pong) and message.number == member.awaited_pong != 0:
            member.awaited_pong = 0
            del self._asked[member.hello.rank]
            if member.challenger is not None and self.verdict is None:
                self._fail(messages.Conflict("rank", member.hello, member.challenger.hello), now)
        elif isinstance(message, messages.Leave):
            if self.verdict is not None:
                self._dismiss(member, self.verdict)
            elif self.seats.holders.get(member.hello.rank) is member:
                self._leaving.setdefault(member.hello.rank, now)

    def closed(self, link: Hashable) -> None:
        if member := self.links.get(link):
            self._remove(member)

    def met_jax(self) -> None:
        """A host without the roll call is in the job, so nobody can be waited for."""
        if self.verdict is None:
            self._release(messages.Release(abandoned=True))

    def service_started(self) -> None:
        if self.phase is Phase.HANDING_OVER and self.verdict is not None:
            self.conclude(self.verdict)

    def advance(self, now: float) -> None:
        """Call after each batch of events, and several times a second."""
        if self.phase is Phase.LINGERING and now >= self._linger_until:
            self.phase = Phase.CLOSED
        if self.verdict is not None:
            return
        is_overdue = now >= self._deadline + timing.LAST_CHANCE
        for rank in _older_than(
            self._asked, now - timing.answer(self._own.count) * (not is_overdue)
        ):
            self._dismiss(self.seats.holders[rank], None)
        if self.phase is Phase.CONFIRMING and not self._asked:
            self._release(messages.Release())
        elif self.phase is Phase.GATHERING and self.seats.are_full and not self._is_paused(now):
            self.phase = Phase.CONFIRMING
            self._ping(self.seats.holders.values(), now)
        elif now >= self._deadline and not self.seats.are_full:
            self.conclude(messages.TimedOut(self.seats.absent()))
        self._let_leave(now)
        if self.phase is Phase.GATHERING and now >= self._next_heartbeat:
            self._next_heartbeat = now + timing.heartbeat(self._own.count)
            self._ping([m for m in self.seats.holders.values() if not m.awaited_pong], now)

    def conclude(self, verdict: messages.Verdict) -> None:
        self.phase, self.verdict = Phase.CLOSED, verdict
        for member in list(self.links.values()):
            self._dismiss(member, verdict)

    def disagreement(self, other: messages.Hello) -> str:
        """Why ``other`` cannot be in this job, if it cannot."""
        own = self._own
        if other.rank == 0 and other.token != own.token:
            return "earlier-run" if other.port_taken else "rank"
        if other.count != own.count:
            return "count"
        same_jax = same_release(own.jax, other.jax) and same_release(own.jaxlib, other.jaxlib)
        return "" if same_jax else "version"

    def _greet(self, newcomer: Member, now: float) -> None:
        own, hello = self._own, newcomer.hello
        if hello.purpose != own.purpose:
            self._dismiss(newcomer, messages.Busy())
        elif self.verdict is not None:
            self._tell_latecomer(newcomer, self.verdict)
        elif reason := self.disagreement(hello):
            self.links[newcomer.link] = newcomer
            aged = replace(own, age=own.age + int((now - self._start) * 1000))
            self._fail(messages.Conflict(reason, aged, hello), now)
        else:
            self._claim(newcomer, now)

    def _claim(self, newcomer: Member, now: float) -> None:
        hello = newcomer.hello
        holder = self.seats.holders.get(hello.rank)
        if holder is not None and holder.challenger is not None:
            self._dismiss(newcomer, messages.Busy())
            return
        self.links[newcomer.link] = newcomer
        self.outbox.append((newcomer.link, messages.Welcome(self._own.libtpu)))
        if holder is None:
            if hello.rank != 0 and len(self.seats.attendance) == 1:
                self.suspect_second_launch(now - self._start - hello.age / 1000, now)
            self.seats.take(newcomer)
            return
        holder.challenger = newcomer
        if holder.hello.token == hello.token:
            self._dismiss(holder, None)
        else:
            # A host that died without closing looks like a live one until it is asked.
            self._ping([holder], now)

    def suspect_second_launch(self, started_after_us: float, now: float) -> None:
        """A first peer that is younger than this wait may have a process 0 of its own coming."""
        if started_after_us > 0:
            self._look_for_copy_until = now + timing.COPY_PAUSE
        if started_after_us >= timing.SECOND_LAUNCH_GAP:
            self._pause_until = now + timing.SECOND_LAUNCH_PAUSE

    def _is_paused(self, now: float) -> bool:
        if self._leaving or now >= self._deadline:
            return False  # A pause must never be what fails a pod.
        if self._pause_until <= now < self._look_for_copy_until:
            if self._sees_copy(self.seats.attendance.values()):
                self._pause_until = now + timing.COPY_RECHECK
            else:
                self._look_for_copy_until = 0.0
        return now < self._pause_until

    def _let_leave(self, now: float) -> None:
        all_here = self.seats.are_full
        ranks = _older_than(self._leaving, now - (timing.LAST_CHANCE if all_here else 0))
        if not ranks:
            return
        if all_here:  # The ones to blame are those that did not answer.
            for rank in list(self._asked):
                self._dismiss(self.seats.holders[rank], None)
        verdict = messages.TimedOut(self.seats.absent())
        for rank in ranks:
            if rank in self._leaving:
                self._dismiss(self.seats.holders[rank], verdict)

    def _ping(self, members: Collection[Member], now: float) -> None:
        self._pings += 1
        ping = messages.Ping(self._pings, self.seats.absent(_RANGES_IN_PING))
        for member in members:
            member.awaited_pong = ping.number
            self._asked.setdefault(member.hello.rank, now)
            self.outbox.append((member.link, ping))

    def _release(self, verdict: messages.Release) -> None:
        self.phase, self.verdict = Phase.HANDING_OVER, verdict
        for rank in {0, *self._leaving} & self.seats.holders.keys():
            self._dismiss(self.seats.holders[rank], verdict)

    def _fail(self, conflict: messages.Conflict, now: float) -> None:
        self.phase, self.verdict = Phase.LINGERING, conflict
        self._linger_until = min(now + timing.LINGER, self._deadline)
        for member in list(self.links.values()):
            self._tell(member, conflict)

    def _tell_latecomer(self, member: Member, verdict: messages.Verdict) -> None:
        hello = member.hello
        if isinstance(verdict, messages.Conflict) and hello.token not in self._told_tokens:
            # A rank that was told and is back is trying afresh, and waits for a new process 0.
            is_disputed = verdict.reason == "rank" and hello.rank == verdict.first.rank
            if hello.rank not in self._told_ranks or is_disputed or hello.token == self._own.token:
                self._tell(member, verdict)
                return
        self._dismiss(member, messages.Busy())

    def _tell(self, member: Member, conflict: messages.Conflict) -> None:
        self._dismiss(member, conflict)
        self._told_tokens.add(member.hello.token)
        self._told_ranks.add(member.hello.rank)
        # A rank claimed twice says nothing of how many more claims are on their way.
        everyone = max(conflict.first.count, conflict.second.count)
        if conflict.reason != "rank" and len(self._told_ranks) >= everyone:
            self.phase = Phase.CLOSED

    def _dismiss(self, member: Member, farewell: messages.Message | None) -> None:
        if farewell is not None:
            self.outbox.append((member.link, farewell))
        self.outbox.append((member.link, None))
        self._remove(member, gave_up=isinstance(farewell, messages.TimedOut))

    def _remove(self, member: Member, *, gave_up: bool = False) -> None:
        rank = member.hello.rank
        self.links.pop(member.link, None)
        holder = self.seats.holders.get(rank)
        if holder is member:
            self.seats.vacate(rank, gave_up=gave_up)
            self._asked.pop(rank, None)
            self._leaving.pop(rank, None)
            if self.phase is Phase.CONFIRMING:
                self.phase = Phase.GATHERING
        elif holder is not None and holder.challenger is member:
            holder.challenger = None


def _older_than(times: dict[int, float], limit: float) -> list[int]:
    return list(itertools.takewhile(lambda rank: times[rank] <= limit, times))
