"""Process 0's decisions. There is no I/O here: events and the time come in, messages go out."""

import itertools
import re
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, replace

from tpucluster._rollcall import timing
from tpucluster._rollcall.messages import (
    DOCTOR,
    JOB,
    MAX_RANGES,
    Absent,
    Busy,
    Conflict,
    Hello,
    Leave,
    Message,
    Ping,
    Pong,
    Release,
    TimedOut,
    Verdict,
    Welcome,
)
from tpucluster._versions import same_release

_MISSING, _PRESENT, _GAVE_UP = b"mpg"
_RANGES_IN_PING = 32


@dataclass(slots=True)
class _Member:
    link: Hashable
    hello: Hello
    awaited_pong: int = 0


class Roster:
    """Process 0 checks in like any peer, so rank 0 is present only once it has reached itself.

    After each call, take ``outbox``: (link, message) pairs, where None means "close the link".
    Stop listening first if ``is_listening`` has turned false.
    """

    def __init__(
        self,
        own: Hello,
        now: float,
        deadline: float,
        sees_twin: Callable[[Collection[Hello]], bool] = lambda _: False,
    ) -> None:
        self.outbox: list[tuple[Hashable, Message | None]] = []
        self.verdict: Verdict | None = None
        self.attendance = {0: own}  # Everyone who ever checked in.
        self._own = own
        self._start = now
        self._deadline = deadline
        self._sees_twin = sees_twin
        self._states = bytearray([_MISSING]) * own.count
        self._members: dict[int, _Member] = {}
        self._challengers: dict[int, _Member] = {}  # Second claims, waiting on a ping of the first.
        self._links: dict[Hashable, _Member] = {}
        self._asked: dict[int, float] = {}  # Unanswered pings, oldest first.
        self._leaving: dict[int, float] = {}  # Oldest first.
        self._pings = 0
        self._next_heartbeat = now + timing.heartbeat(own.count)
        self._confirming = False
        self._pause_until = self._watch_twin_until = 0.0
        self._linger_until = 0.0
        self._told_ranks: set[int] = set()
        self._told_tokens: set[str] = set()

    @property
    def is_listening(self) -> bool:
        return self.verdict is None or bool(self._linger_until)

    @property
    def is_finished(self) -> bool:
        return not self.is_listening and not self._links

    def knows(self, link: Hashable) -> bool:
        return link in self._links

    def received(self, link: Hashable, message: Message, now: float) -> None:
        member = self._links.get(link)
        if member is None:
            if isinstance(message, Hello):
                self._greet(_Member(link, message), now)
            else:
                self.outbox.append((link, None))
        elif isinstance(message, Pong) and message.number == member.awaited_pong != 0:
            self._answered(member, now)
        elif isinstance(message, Leave):
            if self.verdict is not None:
                self._dismiss(member, self.verdict)
            elif self._members.get(member.hello.rank) is member:
                self._leaving.setdefault(member.hello.rank, now)

    def closed(self, link: Hashable) -> None:
        if member := self._links.get(link):
            self._remove(member)

    def met_plain_jax(self) -> None:
        """A host without the roll call is in the job, so nobody can be waited for."""
        if self.verdict is None:
            self._conclude(Busy() if self._own.purpose == DOCTOR else Release(plain=True))

    def service_started(self) -> None:
        """JAX listens now. A peer released any earlier would lose a second to gRPC's backoff."""
        if isinstance(self.verdict, Release):
            self._dismiss_all(self.verdict)

    def advance(self, now: float) -> None:
        """Call after each batch of events, and several times a second."""
        if self.verdict is not None:
            if now >= self._linger_until:
                self._linger_until = 0.0
            return
        patience = timing.answer(self._own.count)
        if now >= self._deadline + timing.LAST_CHANCE:
            patience = 0
        for rank in _older_than(self._asked, now - patience):
            self._dismiss(self._members[rank], None)
        if len(self._members) == self._own.count:
            self._confirm(now)
        elif now >= self._deadline:
            self._conclude(TimedOut(self.absent()))
        if self.verdict is None:
            self._let_leave(now)
            if now >= self._next_heartbeat and not self._confirming:
                self._next_heartbeat = now + timing.heartbeat(self._own.count)
                self._ping([m for m in self._members.values() if not m.awaited_pong], now)

    def absent(self, most_ranges: int = MAX_RANGES) -> Absent:
        # A host that timed out first is not the culprit, unless there is no other.
        state = _MISSING if _MISSING in self._states else _GAVE_UP
        runs = itertools.islice(re.finditer(bytes([state]) + b"+", self._states), most_ranges)
        ranges = tuple((run.start(), run.end() - 1) for run in runs)
        return Absent(ranges, self._states.count(state), self._states.count(_GAVE_UP))

    def _greet(self, newcomer: _Member, now: float) -> None:
        own, hello = self._own, newcomer.hello
        if hello.purpose != own.purpose:
            if hello.purpose == JOB and self.verdict is None:
                self._conclude(Busy())
            elif hello.purpose == JOB:
                self._linger_until = 0.0
            self._dismiss(newcomer, Busy())
        elif self.verdict is not None:
            self._tell_latecomer(newcomer, self.verdict)
        elif reason := _disagreement(own, hello):
            aged = replace(own, age=own.age + int((now - self._start) * 1000))
            self._fail(Conflict(reason, aged, hello), now, newcomer)
        else:
            self._claim(newcomer, now)

    def _claim(self, newcomer: _Member, now: float) -> None:
        hello = newcomer.hello
        holder = self._members.get(hello.rank)
        if holder is not None and hello.rank in self._challengers:
            self._dismiss(newcomer, Busy())
            return
        self._links[newcomer.link] = newcomer
        self.outbox.append((newcomer.link, Welcome(self._own.libtpu)))
        if holder is None:
            if hello.rank != 0 and len(self.attendance) == 1:
                self._suspect_second_launch(hello, now)
            self._seat(newcomer)
            return
        self._challengers[hello.rank] = newcomer
        if holder.hello.token == hello.token:
            self._dismiss(holder, None)
        else:
            # A host that died without closing looks like a live one until it is asked.
            self._ping([holder], now)

    def _seat(self, member: _Member) -> None:
        rank = member.hello.rank
        self._members[rank] = member
        self._states[rank] = _PRESENT
        self.attendance[rank] = member.hello

    def _answered(self, member: _Member, now: float) -> None:
        member.awaited_pong = 0
        del self._asked[member.hello.rank]
        challenger = self._challengers.get(member.hello.rank)
        if challenger is not None and self.verdict is None:
            self._fail(Conflict("rank", member.hello, challenger.hello), now)

    def _suspect_second_launch(self, first_peer: Hello, now: float) -> None:
        started_after_us = now - self._start - first_peer.age / 1000
        if self._own.purpose == JOB and started_after_us > 0:
            self._watch_twin_until = now + timing.TWIN_PAUSE
            if started_after_us >= timing.SECOND_LAUNCH_GAP:
                self._pause_until = now + timing.RIVAL_PAUSE

    def _is_paused(self, now: float) -> bool:
        if self._leaving or now >= self._deadline:
            return False  # A pause must never be what fails a pod.
        if self._pause_until <= now < self._watch_twin_until:
            if self._sees_twin(self.attendance.values()):
                self._pause_until = now + timing.TWIN_RECHECK
            else:
                self._watch_twin_until = 0.0
        return now < self._pause_until

    def _confirm(self, now: float) -> None:
        """Everyone has checked in. Hear from each once more: JAX cannot name one that has died."""
        if not self._confirming and not self._is_paused(now):
            self._confirming = True
            self._ping(self._members.values(), now)
        elif self._confirming and not self._asked:
            self._conclude(Release())

    def _let_leave(self, now: float) -> None:
        all_here = len(self._members) == self._own.count
        ranks = _older_than(self._leaving, now - (timing.LAST_CHANCE if all_here else 0))
        if not ranks:
            return
        if all_here:  # The ones to blame are those that did not answer.
            for rank in list(self._asked):
                self._dismiss(self._members[rank], None)
        verdict = TimedOut(self.absent())
        for rank in ranks:
            if rank in self._leaving:
                self._dismiss(self._members[rank], verdict)
                if rank not in self._members:
                    self._states[rank] = _GAVE_UP

    def _ping(self, members: Collection[_Member], now: float) -> None:
        self._pings += 1
        ping = Ping(self._pings, self.absent(_RANGES_IN_PING))
        for member in members:
            member.awaited_pong = ping.number
            self._asked.setdefault(member.hello.rank, now)
            self.outbox.append((member.link, ping))

    def _conclude(self, verdict: Verdict) -> None:
        self.verdict = verdict
        if not isinstance(verdict, Release):
            self._dismiss_all(verdict)
            return
        for rank in {0, *self._leaving} & self._members.keys():
            self._dismiss(self._members[rank], verdict)

    def _fail(self, conflict: Conflict, now: float, newcomer: _Member | None = None) -> None:
        self._linger_until = min(now + timing.LINGER, self._deadline)
        self.verdict = conflict
        present = [*self._links.values(), *([newcomer] if newcomer else [])]
        for member in present:
            self._tell(member, conflict)

    def _tell_latecomer(self, member: _Member, verdict: Verdict) -> None:
        if not isinstance(verdict, Conflict):
            self._dismiss(member, Busy())
            return
        # Whoever has heard the verdict and is back is trying afresh, and waits for a new process 0.
        hello = member.hello
        disputed = verdict.reason == "rank" and hello.rank == verdict.first.rank
        again = hello.rank in self._told_ranks and not disputed and hello.token != self._own.token
        if hello.token in self._told_tokens or again:
            self._dismiss(member, Busy())
        else:
            self._tell(member, verdict)

    def _tell(self, member: _Member, conflict: Conflict) -> None:
        self._dismiss(member, conflict)
        self._told_tokens.add(member.hello.token)
        self._told_ranks.add(member.hello.rank)
        # A rank claimed twice says nothing of how many more claims are on their way.
        everyone = max(conflict.first.count, conflict.second.count)
        if conflict.reason != "rank" and len(self._told_ranks) >= everyone:
            self._linger_until = 0.0

    def _dismiss_all(self, verdict: Verdict) -> None:
        for member in list(self._links.values()):
            self._dismiss(member, verdict)

    def _dismiss(self, member: _Member, farewell: Message | None) -> None:
        if farewell is not None:
            self.outbox.append((member.link, farewell))
        self.outbox.append((member.link, None))
        self._remove(member)

    def _remove(self, member: _Member) -> None:
        rank = member.hello.rank
        self._links.pop(member.link, None)
        if self._challengers.get(rank) is member:
            del self._challengers[rank]
        elif self._members.get(rank) is member:
            del self._members[rank]
            self._asked.pop(rank, None)
            self._leaving.pop(rank, None)
            self._states[rank] = _MISSING
            self._confirming = False
            if rank in self._challengers:
                self._seat(self._challengers.pop(rank))


def _older_than(times: dict[int, float], limit: float) -> list[int]:
    return list(itertools.takewhile(lambda rank: times[rank] <= limit, times))


def _disagreement(own: Hello, other: Hello) -> str:
    if other.rank == 0 and other.token != own.token:
        return "earlier-run" if other.port_taken else "rank"
    if other.count != own.count:
        return "count"
    same_jax = same_release(own.jax, other.jax) and same_release(own.jaxlib, other.jaxlib)
    # The doctor reports versions instead of stopping at them.
    return "" if same_jax or own.purpose == DOCTOR else "version"
