"""Putting the job's failures in one order, and telling every process of the first few."""

from collections.abc import Hashable
from dataclasses import replace

from tpucluster._watch import messages, timing
from tpucluster._watch.coordinator.members import Members
from tpucluster._watch.messages import Failure, Kind
from tpucluster._watch.timers import Timer
from tpucluster._watch.wording import remarks

_MOST_TOLD = 4  # Later failures are only counted.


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
        failure = self._failures.get((rank, None)) or self._failures.get((rank, Kind.BACKEND))
        return failure.location if failure else ""

    def add(self, failure: Failure, now: float) -> None:
        if failure.identity not in self._failures:
            self._failures[failure.identity] = failure
            self._unsettled.append(failure)
            self._settle.start(now + timing.SETTLE)

    def withdraw_backend_failure(self, rank: int, now: float) -> None:
        failure = self._failures.pop((rank, Kind.BACKEND), None)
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
        arrived = self._unsettled if self._told else _in_order(self._unsettled)
        self._unsettled = []
        for failure in arrived:
            is_new = _likeness(failure) not in map(_likeness, self._told)
            if is_new and len(self._told) < _MOST_TOLD:
                self._told.append(failure)
                self._members.tell_all(failure)
        if not self._told:
            return
        alike = len(self._ranks_alike())
        if self._counted_alike == 1 or alike == self._members.count:
            self._count_alike()
        if alike > self._counted_alike or self._has_untold():
            self._count.start(now + self._count_pause)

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
        first = _likeness(self._told[0])
        return [each.rank or 0 for each in self._failures.values() if _likeness(each) == first]

    def _has_untold(self) -> bool:
        told = set(map(_likeness, self._told))
        return any(_likeness(each) not in told for each in self._failures.values())

    def _count_alike(self) -> None:
        ranks = self._ranks_alike()
        if len(ranks) > self._counted_alike:
            self._counted_alike = len(ranks)
            self._members.tell_all(remarks.failed_alike(self._told[0], ranks, self._members.count))


def _in_order(failures: list[Failure]) -> list[Failure]:
    """Order failures that were read together, which says nothing of which came first.

    A loss goes first, and an error of JAX's runtime last, since the one causes the other. If that
    leaves different failures that could each be the cause, no order is claimed.
    """
    ordered = sorted(
        failures, key=lambda each: (each.kind not in messages.LOSSES, each.is_runtime_error)
    )
    causes = [each for each in ordered if not each.is_runtime_error] or ordered
    if len({_likeness(each) for each in causes}) > 1 and len({each.rank for each in causes}) > 1:
        return [replace(each, is_ordered=False) for each in ordered]
    return ordered


def _likeness(failure: Failure) -> Hashable:
    """Equal for the same error on the same line, whatever its message says of each host."""
    if failure.kind in messages.LOSSES:
        return failure.rank
    is_told_by_place = failure.location and failure.kind in (Kind.RAISED, Kind.BACKEND)
    message = "" if is_told_by_place else failure.message
    return failure.kind, failure.error, failure.location, message
