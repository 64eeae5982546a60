"""Worker 0's supervisor as the hub of the others, as a state machine without I/O.

Every supervisor of a launch, worker 0's own included, has one link to it. The hub puts the causes
in one order and passes them on. It notices a supervisor that is lost, says for whom the rest wait,
and starts the next attempt once every supervisor is ready and none has objected. After each call
the loop sends ``outbox``: (link, message) pairs, where None means "close the link".
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace

from tpucluster._base.text import duration, fitted
from tpucluster._bringup.rollcall.naming import RankNames, as_absent
from tpucluster._compare.fingerprint import agree
from tpucluster._supervisor import causes, messages
from tpucluster._supervisor.messages import Cause, Fate, Join, Message, Stage
from tpucluster._watch.timers import Timer

SETTLE = 0.05  # Causes are collected for this long before they are put in order.

_MOST_TOLD = 4
_MOST_ASKED = 8  # Of the hosts that have not arrived.
_EFFECTS = (Fate.REPORTED, Fate.RUNTIME_ERROR, Fate.ABORTED)  # Nothing new, after another cause.


@dataclass(slots=True)
class Member:
    """What the hub knows of one supervisor."""

    rank: int
    host: str
    stage: Stage = Stage.STARTED
    job: str = ""
    had_sigterm: bool = False
    was_asked: bool = False  # Why its command has not arrived.


class Members:
    """The supervisors that take part, and what is to be sent to them."""

    def __init__(self, names: RankNames) -> None:
        self.names = names
        self.by_link: dict[Hashable, Member] = {}
        self.taken: set[int] = set()  # The ranks of those, and of those that have gone for good.
        self.outbox: list[tuple[Hashable, Message | None]] = []

    @property
    def is_complete(self) -> bool:
        return len(self.taken) == self.names.count

    def label(self, member: Member) -> str:
        return self.names.label(member.rank, member.host)

    def tell_all(self, message: Message) -> None:
        self.outbox += [(link, message) for link in self.by_link]


class CauseOrder:
    """The causes of one attempt. Of each job's, the first few that differ are passed on."""

    def __init__(self, members: Members) -> None:
        self.told: list[Cause] = []
        self.timer = Timer()
        self._members = members
        self._unsettled: list[Cause] = []

    def add(self, cause: Cause, now: float) -> None:
        self._unsettled.append(cause)
        self.timer.start(now + SETTLE)

    def settle(self) -> None:
        places = {fate: place for place, fate in enumerate(Fate)}
        for cause in sorted(self._unsettled, key=lambda each: places[each.fate]):
            if self._is_news(cause):
                self.told.append(cause)
                self._members.tell_all(cause)
        self._unsettled.clear()

    def _is_news(self, cause: Cause) -> bool:
        earlier = [each for each in self.told if each.job == cause.job]
        if len(earlier) >= _MOST_TOLD or len(self.told) >= 4 * _MOST_TOLD:
            return False
        if cause.fate in _EFFECTS:
            # The watch says only that a connection has closed, and an abort may be why.
            explains = all(each.ranks[:1] == (cause.rank,) and each.is_whole for each in earlier)
            return not earlier or (cause.fate is Fate.ABORTED and explains)
        return cause.fate is not Fate.FAILED or all(each.text != cause.text for each in earlier)


class Stragglers:
    """Says why some hosts have not arrived, once the others have waited a while."""

    def __init__(self, members: Members) -> None:
        self.timer = Timer()
        self._members = members
        self._has_named_unseen = False

    def ask(self) -> None:
        members = self._members
        stages = {member.stage for member in members.by_link.values()}
        if not stages <= {Stage.STARTED, Stage.ARRIVED} or Stage.ARRIVED not in stages:
            return
        late = [link for link, member in members.by_link.items() if member.stage is Stage.STARTED]
        for link in late[:_MOST_ASKED]:
            if not members.by_link[link].was_asked:
                members.by_link[link].was_asked = True
                members.outbox.append((link, messages.WhyNotThere()))
        if not members.is_complete and not self._has_named_unseen:
            self._has_named_unseen = True
            members.tell_all(
                unseen(sorted(set(range(members.names.count)) - members.taken), members.names)
            )

    def answered(self, member: Member, answer: messages.NotThereYet) -> None:
        if member.stage is not Stage.STARTED or not member.was_asked:
            return
        text = (
            f"{self._members.label(member)} has been running for {duration(answer.seconds)}, "
            "and has not come to initialize() or the TPU backend."
        )
        if answer.location:
            text += f" It is at {answer.location}."
        elif not answer.has_imported_jax:
            text += " It has not been seen to import JAX."
        self._members.tell_all(messages.Absence(text, (member.rank,)))


def unseen(ranks: list[int], names: RankNames) -> messages.Absence:
    """The line on hosts whose supervisors have not been heard from."""
    text = (
        f"no supervisor of this launch has been heard from on {names.list(as_absent(ranks))}: "
        "nothing was started there with this command and `tpucluster run`, or it cannot be reached."
    )
    return messages.Absence(fitted(text, messages.LONGEST_TEXT), tuple(ranks[:100]))


class Hub:
    """See the module's docstring. ``own`` is worker 0's own request to join."""

    def __init__(self, own: Join, names: RankNames, now: float) -> None:
        self.members = Members(names)
        self._own = own
        self._born = now - own.age / 1000
        self._attempt = 0
        self._causes = CauseOrder(self.members)
        self._stragglers = Stragglers(self.members)
        self._ready: set[Hashable] = set()
        self._objection: messages.NoRestart | None = None
        self._sigterm: messages.HadSigterm | None = None
        self._first_joined_at = math.inf  # When a command first joined a job.

    @property
    def next_due(self) -> float:
        return min(self._causes.timer.due, self._stragglers.timer.due)

    @property
    def is_listening(self) -> bool:
        """Until the job has begun, a newer launch's supervisor may yet replace an older one."""
        return not self.members.is_complete or self._first_joined_at == math.inf

    def received(self, link: Hashable, message: Message, now: float) -> None:
        member = self.members.by_link.get(link)
        if member is None:
            self._admit(link, message, now)
            return
        match message:
            case messages.Reached():
                self._reached(member, message, now)
            case Cause() if message.attempt == self._attempt:
                self._causes.add(replace(message, rank=member.rank, host=member.host), now)
            case messages.NotThereYet() if not self._causes.told:
                self._stragglers.answered(member, message)
            case messages.HadSigterm():
                self._had_sigterm(member)
            case messages.NoRestart(reason):
                self._object(f"on {self.members.label(member)}, {reason}")
            case messages.Ready(attempt) if attempt < self._attempt:
                self.members.outbox.append((link, messages.Restart(self._attempt)))
            case messages.Ready():
                self._ready.add(link)
            case messages.Farewell(is_superseded):
                self._leave(link, is_superseded=is_superseded)

    def closed(self, link: Hashable, now: float, *, timed_out: bool = False) -> None:
        member = self.members.by_link.pop(link, None)
        if member is None:
            return
        self._object(f"the supervisor of {self.members.label(member)} is lost")
        if not timed_out:  # It may be only this connection that has gone, and the watch knows more.
            cause = causes.of_lost_host(member.rank, had_sigterm=member.had_sigterm)
            self._causes.add(
                replace(cause, host=member.host, attempt=self._attempt, job=member.job), now
            )

    def advance(self, now: float) -> None:
        if self._causes.timer.expire(now):
            self._causes.settle()
        if self._stragglers.timer.expire(now) and not self._causes.told:
            self._stragglers.ask()
        is_everyone_ready = self._ready and len(self._ready) >= len(self.members.by_link)
        if is_everyone_ready and self._objection is None:
            self._start_next_attempt()

    def stop(self, *, is_superseded: bool) -> None:
        """Pass on what is left, since worker 0's supervisor is going."""
        self._causes.settle()
        self.members.tell_all(messages.Farewell(is_superseded))

    def _admit(self, link: Hashable, join: Message, now: float) -> None:
        members = self.members
        if not isinstance(join, Join) or not self._belongs(join, now):
            members.outbox.append((link, None))
            return
        members.by_link[link] = Member(join.rank, join.host)
        members.taken.add(join.rank)
        so_far = [*self._causes.told, self._sigterm, self._objection]
        news = [messages.Admitted(int((now - self._born) * 1000)), *filter(None, so_far)]
        members.outbox += [(link, message) for message in news]
        if members.is_complete:
            members.tell_all(messages.Complete())

    def _belongs(self, join: Join, now: float) -> bool:
        """Whether it is of this launch: the same command and cluster, and started in time."""
        own = self._own
        is_same_command = len(join.command) == len(own.command) and all(
            map(agree, join.command, own.command)
        )
        has_free_rank = join.rank < self.members.names.count and join.rank not in self.members.taken
        started_in_time = now - join.age / 1000 < self._first_joined_at
        return join.key == own.key and is_same_command and has_free_rank and started_in_time

    def _reached(self, member: Member, news: messages.Reached, now: float) -> None:
        member.stage = news.stage
        member.job = news.job
        if news.stage is Stage.ARRIVED:
            self._stragglers.timer.start(now + news.patience / 1000)
        elif news.stage is Stage.JOINED:
            self._first_joined_at = min(self._first_joined_at, now)

    def _had_sigterm(self, member: Member) -> None:
        member.had_sigterm = True
        if self._sigterm is None:
            self._sigterm = messages.HadSigterm(member.rank)
            self.members.tell_all(self._sigterm)
        self._object(f"{self.members.label(member)} has got SIGTERM")

    def _leave(self, link: Hashable, *, is_superseded: bool) -> None:
        member = self.members.by_link.pop(link)
        self._ready.discard(link)
        if is_superseded:
            self.members.taken.discard(member.rank)
        else:
            self._object(f"the command on {self.members.label(member)} has ended for good")

    def _object(self, reason: str) -> None:
        if self._objection is None:
            self._objection = messages.NoRestart(fitted(reason, messages.LONGEST_TEXT))
            self.members.tell_all(self._objection)

    def _start_next_attempt(self) -> None:
        self._causes.settle()
        self._attempt += 1
        self._ready.clear()
        self._causes = CauseOrder(self.members)
        self._stragglers = Stragglers(self.members)
        for link, member in self.members.by_link.items():
            self.members.by_link[link] = Member(member.rank, member.host)
        self.members.tell_all(messages.Restart(self._attempt))
