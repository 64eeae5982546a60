"""Asking every process where it is."""

import enum
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from tpucluster._watch import messages, timing
from tpucluster._watch.coordinator.failures import FailureOrder
from tpucluster._watch.coordinator.members import Members
from tpucluster._watch.messages import Activity, Here, Row, Snapshot, State
from tpucluster._watch.overview import Overview
from tpucluster._watch.timers import Timer

_MOST_SNAPSHOTS = 100  # Processes beyond that many different ones have only their location.


class Purpose(enum.Enum):
    """Why a survey is held."""

    STATUS = enum.auto()
    SLOW_BACKEND = enum.auto()
    EARLY_FINISH = enum.auto()
    STALL = enum.auto()
    PICTURE = enum.auto()


# A process that moves in one of these ways need not read its frames for that purpose.
_SPARED = {
    Purpose.EARLY_FINISH: {Activity.IN_MAY_TAKE},
    Purpose.STALL: {Activity.IN_MAY_TAKE},
    Purpose.PICTURE: set(Activity),
}


class Reply(NamedTuple):
    """One process's answer."""

    state: State
    location: str = ""
    snapshot: int = 0  # As in a Row.
    has_reached_backend: bool = False
    moved_at: float = 0.0
    activity: Activity | None = None


@dataclass
class Survey:
    """One round of asking, and the answers so far."""

    number: int
    spared: set[Activity]
    awaited: set[int]
    purposes: set[Purpose]
    replies: dict[int, Reply] = field(default_factory=dict)
    snapshots: dict[Snapshot, int] = field(default_factory=dict)  # The number of each.

    @property
    def activities(self) -> dict[int, Activity]:
        """What each process does that still moves."""
        replies = sorted(self.replies.items())
        return {rank: reply.activity for rank, reply in replies if reply.activity is not None}

    @property
    def is_wait_intended(self) -> bool:
        return any(reply.activity is Activity.IN_MAY_TAKE for reply in self.replies.values())

    def add(self, rank: int, here: Here, now: float) -> None:
        self.awaited.discard(rank)
        self.replies[rank] = Reply(
            state=here.state,
            location=here.snapshot.location if here.snapshot else "",
            snapshot=self._number_of(here.snapshot) if here.snapshot else 0,
            has_reached_backend=here.has_reached_backend,
            moved_at=now - here.milliseconds_still / 1000,
            activity=here.activity,
        )

    def _number_of(self, snapshot: Snapshot) -> int:
        """Zero if there is no room for it. One with a dead thread or child gets some more."""
        room = _MOST_SNAPSHOTS * (2 if snapshot.dead_threads or snapshot.dead_children else 1)
        if len(self.snapshots) < room:
            return self.snapshots.setdefault(snapshot, len(self.snapshots) + 1)
        return self.snapshots.get(snapshot, 0)


class Surveys:
    """Holds one survey at a time, for everyone who has a use for it."""

    def __init__(self, members: Members, failures: FailureOrder) -> None:
        self._members = members
        self._failures = failures
        self._survey: Survey | None = None
        self._number = 0
        self._time_limit = Timer()
        self._last_answers = Timer()
        self._askers: set[tuple[Hashable, bool]] = set()  # And whether each wants it brief.
        self._fresh: Overview | None = None  # It serves a whole pod that asks at once.
        self._staleness = Timer()

    @property
    def next_due(self) -> float:
        return min(self._time_limit.due, self._last_answers.due, self._staleness.due)

    def ask(self, purpose: Purpose, now: float) -> None:
        """Start a survey, unless the one under way will serve."""
        spared = _SPARED.get(purpose, set())
        purposes = {purpose}
        if self._survey is not None:
            self._survey.purposes.add(purpose)
            if self._survey.spared <= spared:
                return
            purposes = self._survey.purposes
        self._number += 1
        self._survey = Survey(self._number, spared, set(self._members.links.values()), purposes)
        self._cancel_timers()
        self._time_limit.start(now + timing.survey(self._members.count))
        self._members.tell_all(messages.Where(self._number, tuple(sorted(spared))))

    def asked_for_status(self, link: Hashable, now: float, *, is_brief: bool) -> None:
        self._askers.add((link, is_brief))
        if self._fresh is None:
            self.ask(Purpose.STATUS, now)
        else:
            self._answer_askers(self._fresh)

    def answered(self, rank: int, here: Here, now: float) -> None:
        if self._survey is not None and here.number == self._survey.number:
            self._survey.add(rank, here, now)

    def closed(self, rank: int) -> None:
        if self._survey is not None:
            self._survey.awaited.discard(rank)

    def forget(self) -> None:
        """Something has changed, so the last overview must not be used again."""
        self._fresh = None

    def advance(self, now: float) -> tuple[Survey, Overview] | None:
        """Returns a survey that is now complete, and its result."""
        if self._staleness.expire(now):
            self.forget()
        if self._time_limit.expire(now):
            # More answers may have come while the earlier ones were being read.
            self._last_answers.start(now + timing.SETTLE)
        survey = self._survey
        if survey is None or (survey.awaited and not self._last_answers.expire(now)):
            return None
        self._survey = None
        self._cancel_timers()
        rows = [self._row(rank, survey) for rank in sorted(self._members.hellos)]
        overview = Overview(rows, {number: each for each, number in survey.snapshots.items()})
        if not survey.spared:
            self._fresh = overview
            self._staleness.start(now + timing.reuse(len(rows)))
            self._answer_askers(overview)
        return survey, overview

    def _cancel_timers(self) -> None:
        self._time_limit.cancel()
        self._last_answers.cancel()

    def _answer_askers(self, overview: Overview) -> None:
        while self._askers:
            link, is_brief = self._askers.pop()
            self._members.tell(link, overview.in_brief if is_brief else overview.in_full)

    def _row(self, rank: int, survey: Survey) -> Row:
        state = self._members.states[rank]
        reply = survey.replies.get(rank) or Reply(State.NO_ANSWER)
        if state is State.FINISHED and reply.location:
            reply = reply._replace(state=state)  # It is in an exit handler, or at the barrier.
        elif state is not State.RUNNING:
            reply = Reply(state, self._failures.location_of(rank))
        names = self._members.names
        pid = self._members.hellos[rank].pid
        title = names.title(rank)
        is_still = rank in survey.replies and survey.replies[rank].activity is None
        where = (reply.location, reply.snapshot)
        return Row(rank, title, reply.state, names.host(rank), pid, *where, is_still=is_still)
