"""Putting the job's failures in one order, and telling every process of the first few."""

from collections.abc import Hashable

from tpucluster._failure.account import MOST_TOLD, in_order, likeness
from tpucluster._failure.failure import Failure, Kind, Who
from tpucluster._watch import messages, timing
from tpucluster._watch.coordinator.members import Members
from tpucluster._watch.timers import Timer
from tpucluster._watch.wording import remarks


class FailureOrder:
    """Collects failures for a moment, since news of a kill can be slower than its effects.

    Each different one is then told, up to a few. The rest are counted, ever more rarely as a large
    pod falls over.
    """

    def __init__(self, members: Members) -> None:
        self._members = members
        self._failures: dict[Hashable, Failure] = {}  # By identity, in the order of reading.
        self._unsettled: list[Failure] = []
        self._told: list[Failure] = []
        self._counted_alike = 1
        self._settle = Timer()
        self._count = Timer()
        self._count_pause = timing.COUNT

    @property
    def next_due(self) -> float:
        return min(self._settle.due, self._count.due)

    @property
    def is_empty(self) -> bool:
        return not self._failures

    @property
    def is_settling(self) -> bool:
        return self._settle.is_running

    def location_of(self, rank: int) -> str:
        """Where that process failed, if it has."""
        if not self._failures:
            return ""
        end, start = (self._identity(rank, kind) for kind in (Kind.RAISED, Kind.BACKEND))
        failure = self._failures.get(end) or self._failures.get(start)
        return failure.location if failure else ""

    def add(self, failure: Failure, now: float) -> None:
        if failure.identity not in self._failures:
            self._failures[failure.identity] = failure
            self._unsettled.append(failure)
            self._settle.start(now + timing.SETTLE)

    def withdraw_backend_failure(self, rank: int, now: float) -> None:
        failure = self._failures.pop(self._identity(rank, Kind.BACKEND), None)
        if failure is not None:
            self._unsettled = [each for each in self._unsettled if each is not failure]
            self._settle.start(now + timing.SETTLE)

    def advance(self, now: float) -> None:
        if self._settle.expire(now):
            self.settle(now)
        if self._count.expire(now) and self._told:
            self._count_pause = timing.RECOUNT
            self._count_alike()
            if self._has_untold():
                ranks = {failure.rank for failure in self._failures.values()}
                self._members.tell_all(remarks.more_failures(len(ranks) - 1))

    def settle(self, now: float) -> None:
        """Tell of the failures that have come in."""
        self._start_afresh_if_withdrawn()
        arrived = self._unsettled if self._told else in_order(self._unsettled)
        self._unsettled = []
        for failure in arrived:
            is_new = likeness(failure) not in map(likeness, self._told)
            if is_new and len(self._told) < MOST_TOLD:
                self._told.append(failure)
                self._members.tell_all(failure)
        if not self._told:
            return
        alike = len(self._ranks_alike())
        if self._counted_alike == 1 or alike == self._members.count:
            self._count_alike()
        if alike > self._counted_alike or self._has_untold():
            self._count.start(now + self._count_pause)

    def _identity(self, rank: int, kind: Kind) -> Hashable:
        return Failure(kind, Who(rank, self._members.names.title(rank))).identity

    def _start_afresh_if_withdrawn(self) -> None:
        withdrawn = [each for each in self._told if each.identity not in self._failures]
        for failure in withdrawn:
            self._members.tell_all(messages.BackendStarted(failure.rank or 0))
        if withdrawn:
            self._told = []
            self._counted_alike = 1
            self._unsettled = list(self._failures.values())

    def _ranks_alike(self) -> list[int]:
        """The ranks that have failed just like the first, its own included."""
        first = likeness(self._told[0])
        return [each.rank or 0 for each in self._failures.values() if likeness(each) == first]

    def _has_untold(self) -> bool:
        told = set(map(likeness, self._told))
        return any(likeness(each) not in told for each in self._failures.values())

    def _count_alike(self) -> None:
        ranks = self._ranks_alike()
        if len(ranks) > self._counted_alike:
            self._counted_alike = len(ranks)
            self._members.tell_all(remarks.failed_alike(self._told[0], ranks, self._members.count))
