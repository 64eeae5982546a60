"""Process 0's side of the roll call, as a state machine without I/O.

    GATHERING <--every rank is claimed, one is lost--> CONFIRMING
    CONFIRMING --all have answered the last ping--> HANDING_OVER --JAX listens--> CLOSED
    CONFIRMING --the hosts differ, under TPUCLUSTER_COMPARE=strict--> CLOSED
    either --a conflict--> LINGERING --everyone is told, or 5 s--> CLOSED
    either --a host without the roll call--> HANDING_OVER
    either --the time is up, or a newer launch comes--> CLOSED

The roster gathers a claim for every rank, process 0's own included, and then hears from each once
more, since JAX cannot name a process that has died. The peers are released only when JAX's service
listens: any earlier would cost them a second of gRPC's backoff.

After each call the shell takes ``outbox``: (link, message) pairs, where None means "close the
link". It stops listening first, if ``is_listening`` has turned false.
"""

import enum
import itertools
from collections.abc import Collection, Hashable
from dataclasses import replace

from tpucluster._bringup.rollcall import messages, timing
from tpucluster._bringup.rollcall.messages import (
    Absent,
    ConflictKind,
    Destination,
    Note,
    NoteKind,
    Purpose,
)
from tpucluster._bringup.rollcall.naming import RankNames, as_absent
from tpucluster._bringup.rollcall.rank_table import Member, RankTable, note_about
from tpucluster._compare import wording
from tpucluster._compare.comparison import Comparison
from tpucluster._compare.messages import Compared, Items, SendItems
from tpucluster._host.packages import same_release

_RANGES_IN_PING = 32
_RELEASE = messages.Release()
_RELEASE_TO_WATCH = messages.Release(Destination.WATCH)


class RosterPhase(enum.Enum):
    """See the module's docstring."""

    GATHERING = enum.auto()
    CONFIRMING = enum.auto()  # Every rank is claimed, and the last ping is out.
    HANDING_OVER = enum.auto()  # The port is free, and the peers wait for JAX to take it.
    LINGERING = enum.auto()  # After a conflict, to tell the hosts that are still on their way.
    CLOSED = enum.auto()


class Roster:
    """See the module's docstring. Any but a job's roster ends as soon as a job turns up."""

    def __init__(self, own: messages.Hello, names: RankNames, now: float, deadline: float) -> None:
        self.phase = RosterPhase.GATHERING
        self.outbox: list[tuple[Hashable, messages.Message | None]] = []
        self.verdict: messages.Verdict | None = None
        self.table = RankTable(own)
        self.links: dict[Hashable, Member] = {}
        self.kept: dict[Hashable, int] = {}  # The ranks of links that were released to the watch.
        self.compared: Compared | None = None  # None unless two hosts have been compared.
        self._comparison = Comparison({})
        self._names = names
        self._news: list[messages.Message] = []  # It goes to everyone, ahead of the release.
        self._own = own
        self._start = now
        self._deadline = deadline
        self._last_ping = 0
        self._next_round = now + timing.heartbeat(own.count)
        self._asked: dict[int, float] = {}  # When each unanswered ping went out, oldest first.
        self._leaving: dict[int, None] = {}  # The ranks whose own time is up, in order.
        self._lingers_until = 0.0
        self._told_ranks: set[int] = set()  # Of a conflict.
        self._told_tokens: set[str] = set()

    @property
    def is_listening(self) -> bool:
        return self.phase not in (RosterPhase.HANDING_OVER, RosterPhase.CLOSED)

    def received(self, link: Hashable, message: messages.Message, now: float) -> None:
        member = self.links.get(link)
        if isinstance(message, messages.Trouble):
            self._pass_on(message)
        if isinstance(message, messages.Inquiry):
            self.outbox.append((link, messages.Ping(0, self.absent(now))))
        if link in self.kept:
            return
        if member is None and isinstance(message, messages.Hello):
            self._greet(Member(link, message, now - message.age / 1000), now)
        elif member is None:
            self.outbox.append((link, None))
        elif isinstance(message, messages.Pong) and message.number == member.awaited_pong != 0:
            self._answered(member, now)
        elif isinstance(message, messages.Leave) and self.verdict is not None:
            self._dismiss(member, self.verdict)
        elif self.table.holders.get(member.hello.rank) is not member:
            return
        elif isinstance(message, messages.Leave):
            self._leaving[member.hello.rank] = None
        elif isinstance(message, Items):
            self._comparison.take(member.hello.rank, message)
        elif isinstance(message, messages.Listing):
            member.hello = replace(member.hello, listed=message.listed)
            self.table.attendance[member.hello.rank] = member.hello

    def closed(self, link: Hashable) -> None:
        if member := self.links.get(link):
            self._remove(member)

    def met_jax(self) -> None:
        """A host without the roll call is in the job, so nobody can be waited for."""
        if self._own.yields_port:
            self.conclude(self.verdict or messages.Busy())
        elif self.verdict is None and self._own.may_join_jax:  # Else it is of another launch.
            self._release(messages.Release(Destination.JAX_ALONE))

    def met_other_release(self, address: str) -> None:
        """Remember a caller with another protocol. Without a run id, it is about to dial as JAX."""
        if len(self.table.notes) < messages.MAX_NOTES:
            self.table.notes[address] = Note(NoteKind.OTHER_RELEASE, host=address, retryable=False)

    def service_started(self) -> None:
        if self.phase is RosterPhase.HANDING_OVER and self.verdict is not None:
            self.conclude(self.verdict)

    def own_failure(self, trouble: messages.Trouble) -> None:
        """Process 0 has failed on its way into JAX, so the peers that wait are told why."""
        if self.phase is RosterPhase.HANDING_OVER:
            self.outbox += [(link, trouble) for link in self.links]
            self.kept.clear()
            self.conclude(messages.TimedOut(Absent(((0, 0),), 1, notes=(trouble.note,), noted=1)))

    def give_way(self, conflict: messages.Conflict, launch_end: float) -> None:
        """End for a newer launch. Ours is told why; whoever started after its end dials again."""
        self.phase = RosterPhase.CLOSED
        self.verdict = conflict
        ids_decide = self._own.run or conflict.second.run
        for member in list(self.links.values()):
            is_ours = ids_decide or member.born <= launch_end
            self._dismiss(member, conflict if is_ours else messages.Busy())

    def advance(self, now: float) -> None:
        """Act on the time. Call it after each batch of events, and several times a second."""
        table = self.table
        if self.phase is RosterPhase.LINGERING and now >= self._lingers_until:
            self.phase = RosterPhase.CLOSED
        if self.verdict is not None:
            return
        # Silence alone evicts nobody, but a host that died without closing must not keep its rank.
        for rank in list(table.challengers):
            if self._asked.get(rank, now) <= now - timing.answer(self._own.count):
                self._dismiss(table.holders[rank], None)
        if self.phase is RosterPhase.CONFIRMING and not self._asked:
            self._confirmed()
        elif self.phase is RosterPhase.GATHERING and table.is_full and not table.challengers:
            self._confirm(now)
        elif now >= self._deadline or self._leaving:
            self._time_out(now)
        if self.verdict is None and now >= self._next_round:
            self._next_round = now + timing.heartbeat(self._own.count)
            answered = [m for m in table.holders.values() if not m.awaited_pong]
            if self.phase is RosterPhase.GATHERING:
                self._ping(answered, now)
            else:  # It only names the silent. Waiting for its answers would delay the release.
                news = messages.Ping(0, self.absent(now, _RANGES_IN_PING))
                self.outbox += [(member.link, news) for member in answered]

    def absent(self, now: float, most_ranges: int = messages.MAX_RANGES) -> messages.Absent:
        return self.table.absent(
            self._unanswered_for(timing.answer(self._own.count), now), most_ranges
        )

    def conclude(self, verdict: messages.Verdict) -> None:
        self.phase = RosterPhase.CLOSED
        self.verdict = verdict
        self._let_go(list(self.links.values()), verdict)

    def disagreement(self, other: messages.Hello) -> ConflictKind | None:
        """Why ``other`` cannot be in this job, if it cannot."""
        own = self._own
        if other.rank == 0 and other.token != own.token:
            return ConflictKind.EARLIER_RUN if other.port_taken else ConflictKind.RANK
        if other.count != own.count:
            return ConflictKind.COUNT
        same_jax = same_release(own.jax, other.jax) and same_release(own.jaxlib, other.jaxlib)
        return None if same_jax or self._own.yields_port else ConflictKind.VERSION

    def _unanswered_for(self, seconds: float, now: float) -> list[int]:
        asked = self._asked
        return list(itertools.takewhile(lambda rank: asked[rank] <= now - seconds, asked))

    def _greet(self, newcomer: Member, now: float) -> None:
        own = self._own
        hello = newcomer.hello
        waited = now - self._start
        if self._own.yields_port and hello.purpose == Purpose.JOB:
            self.met_jax()
        if hello.purpose != own.purpose:
            self._dismiss(newcomer, messages.Busy())
        elif hello.job != own.job:
            self._dismiss(newcomer, messages.Busy(is_other_job=True))
        elif hello.run != own.run:
            self._turn_other_launch_away(newcomer, own.aged(waited), now)
        elif hello.attempt != own.attempt and hello.rank != 0:
            self._keep_attempts_apart(newcomer, own.aged(waited), now)
        elif self.verdict is not None:
            self._tell_latecomer(newcomer, self.verdict)
        elif hello.rank >= own.count:  # The job can be whole without it.
            self._dismiss(newcomer, messages.Conflict(ConflictKind.COUNT, own.aged(waited), hello))
        elif reason := self.disagreement(hello):
            self.links[newcomer.link] = newcomer
            self._fail(messages.Conflict(reason, own.aged(waited), hello), now)
        else:
            self._claim(newcomer, now)

    def _turn_other_launch_away(self, newcomer: Member, own: messages.Hello, now: float) -> None:
        hello = newcomer.hello
        older, newer = (own, hello) if hello.age < own.age else (hello, own)
        conflict = messages.Conflict(ConflictKind.LAUNCH, older, newer)
        if hello.port_taken and newer is hello and self.verdict is None:
            self.give_way(conflict, now)
        is_waiting_for_port = hello.port_taken and newer is hello
        self._dismiss(newcomer, messages.Busy() if is_waiting_for_port else conflict)
        if hello.rank < own.count and hello.rank not in self.table.holders:
            self.table.notes[hello.rank] = note_about(hello, NoteKind.OTHER_LAUNCH, hello.run)

    def _keep_attempts_apart(self, newcomer: Member, own: messages.Hello, now: float) -> None:
        """The earlier attempt gives way, unless it is the younger, and so of a newer launch."""
        earlier, later = sorted([own, newcomer.hello], key=lambda hello: hello.attempt)
        conflict = messages.Conflict(ConflictKind.ATTEMPT, earlier, later)
        must_give_way = earlier.age > later.age
        if must_give_way and earlier is own and self.verdict is None:
            self.give_way(conflict, now)
        self._dismiss(newcomer, conflict if must_give_way else messages.Busy())

    def _claim(self, newcomer: Member, now: float) -> None:
        hello = newcomer.hello
        table = self.table
        holder = table.holders.get(hello.rank)
        if hello.rank in table.challengers:
            self._dismiss(newcomer, messages.Busy())
            return
        self.links[newcomer.link] = newcomer
        self.outbox.append((newcomer.link, messages.Welcome(self._own)))
        if holder is None:
            table.take(newcomer)
        else:
            self.phase = RosterPhase.GATHERING
            table.challengers[hello.rank] = newcomer
            if holder.hello.token == hello.token:
                self._dismiss(holder, None)
            else:
                # A host that died without closing looks like a live one until it is asked.
                self._asked.pop(hello.rank, None)
                self._ping([holder], now)
        current = (t for key, t in self.table.troubles.items() if table.notes.get(key) == t.note)
        self.outbox += [(newcomer.link, trouble) for trouble in current]

    def _answered(self, member: Member, now: float) -> None:
        rank = member.hello.rank
        member.awaited_pong = 0
        del self._asked[rank]
        self.table.notes.pop(rank, None)
        challenger = self.table.challengers.get(rank)
        if challenger and self.verdict is None:
            self._fail(messages.Conflict(ConflictKind.RANK, member.hello, challenger.hello), now)

    def _pass_on(self, trouble: messages.Trouble) -> None:
        own = self._own
        note = trouble.note
        notes = self.table.notes
        key = note.ranks[0] if note.ranks and note.ranks[0] < own.count else trouble.token
        holder = self.table.holders.get(key) if isinstance(key, int) else None
        if (trouble.purpose, trouble.run) != (own.purpose, own.run) or len(notes) > own.count:
            return
        if holder is not None and holder.hello.token != trouble.token:
            return  # Its rank is in good hands.
        notes[key] = note
        if len(self.table.troubles) < messages.MAX_NOTES:
            self.table.troubles[key] = trouble
            self.outbox += [(link, trouble) for link in self.links]

    def _time_out(self, now: float) -> None:
        """End the wait for us or for some peers. If all are there, the last ping may finish."""
        patience = timing.LAST_CHANCE if self.table.is_full else timing.answer(self._own.count)
        verdict = messages.TimedOut(self.table.absent(self._unanswered_for(patience, now)))
        if not verdict.absent.total:
            return
        if now >= self._deadline:
            self.conclude(verdict)
        for rank in list(self._leaving):
            self._dismiss(self.table.holders[rank], verdict)

    def _confirm(self, now: float) -> None:
        table = self.table
        self.phase = RosterPhase.CONFIRMING
        # Without initialize() nothing can be raised, so a watch compares, and can end the job.
        if not (self._own.yields_port and self._own.watch):
            # It needs no wait of its own: a host sends its items ahead of its last pong.
            digests = {
                rank: hello.digests for rank, hello in table.attendance.items() if hello.digests
            }
            self._comparison = Comparison(digests)
            speakers = self._comparison.awaited
            self.outbox += [(table.holders[rank].link, SendItems()) for rank in speakers]
        self._ping(table.holders.values(), now)

    def _confirmed(self) -> None:
        if self._comparison.size > 1:
            names = self._names.with_hellos(self.table.attendance)
            self.compared = wording.result_of(self._comparison, names.of)
            self._news.append(self.compared)
        self._comparison = Comparison({})
        unwatched = [rank for rank, hello in self.table.attendance.items() if not hello.watch]
        if 0 < len(unwatched) < self._own.count:
            self._news.append(messages.Unwatched(as_absent(unwatched)))
        if self.compared is not None and self.compared.is_fatal:
            self.conclude(self.compared)
        else:
            self._release(_RELEASE)

    def _ping(self, members: Collection[Member], now: float) -> None:
        self._last_ping += 1
        is_last = self.phase is RosterPhase.CONFIRMING
        youngest = max(0, int((now - self.table.youngest_born) * 1000))
        absent = self.absent(now, _RANGES_IN_PING)
        left = max(0, int((self._deadline - now) * 1000))
        ping = messages.Ping(self._last_ping, absent, is_last, youngest, left)
        for member in members:
            member.awaited_pong = ping.number
            self._asked.setdefault(member.hello.rank, now)
            self.outbox.append((member.link, ping))

    def _release(self, verdict: messages.Release) -> None:
        self.phase = RosterPhase.HANDING_OVER
        self.verdict = verdict
        first_to_go = {0, *self._leaving} & self.table.holders.keys()
        self._let_go([self.table.holders[rank] for rank in first_to_go], verdict)

    def _let_go(self, members: Collection[Member], verdict: messages.Verdict) -> None:
        if verdict == _RELEASE:
            self.outbox += [(member.link, news) for news in self._news for member in members]
        for member in members:
            self._dismiss(member, verdict)

    def _fail(self, conflict: messages.Conflict, now: float) -> None:
        self.phase = RosterPhase.LINGERING
        self.verdict = conflict
        self._lingers_until = min(now + timing.LINGER, self._deadline)
        for member in list(self.links.values()):
            self._tell(member, conflict)

    def _tell_latecomer(self, member: Member, verdict: messages.Verdict) -> None:
        hello = member.hello
        if isinstance(verdict, messages.Conflict) and hello.token not in self._told_tokens:
            # A rank that was told and is back is trying afresh, and waits for a new process 0.
            is_disputed = verdict.reason is ConflictKind.RANK and hello.rank == verdict.first.rank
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
        if conflict.reason is not ConflictKind.RANK and len(self._told_ranks) >= everyone:
            self.phase = RosterPhase.CLOSED

    def _dismiss(self, member: Member, farewell: messages.Message | None) -> None:
        """Send a member its farewell, and close its link unless that is kept for the watch."""
        if farewell == _RELEASE and self._own.watch and member.hello.watch:
            self.kept[member.link] = member.hello.rank
            self.outbox.append((member.link, _RELEASE_TO_WATCH))
        else:
            self.outbox += [(member.link, each) for each in dict.fromkeys([farewell, None])]
        self._remove(member, gave_up=isinstance(farewell, messages.TimedOut))

    def _remove(self, member: Member, *, gave_up: bool = False) -> None:
        rank = member.hello.rank
        self.links.pop(member.link, None)
        if self.table.holders.get(rank) is member:
            self.table.vacate(rank, gave_up=gave_up)
            self._asked.pop(rank, None)
            self._leaving.pop(rank, None)
            if self.phase is RosterPhase.CONFIRMING:
                self.phase = RosterPhase.GATHERING
        elif self.table.challengers.get(rank) is member:
            del self.table.challengers[rank]
