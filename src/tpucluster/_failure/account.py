"""Putting a job's failures in order. The order in which they arrive proves no order in time."""

import enum
import math
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import NamedTuple

from tpucluster._failure.failure import DEATHS, LOSSES, Failure, Kind, Order
from tpucluster._net.wire import Record

MOST_TOLD = 4  # Of a job's failures, this many that differ get a line each.

_MOST_SUSPECTS = 8
_OF_ONE_HOST = (*DEATHS, *LOSSES, Kind.HOST_LOST)
_AFTER_THE_FIRST = (Order.LATER, Order.MAY_FOLLOW)


class Relation(enum.Enum):
    """What a new record is to those that are known."""

    FIRST = enum.auto()
    BETTER = enum.auto()  # It says more of an event that is known.
    KNOWN = enum.auto()
    CONSEQUENCE = enum.auto()
    OTHER = enum.auto()


class Account:
    """What is known of one job's failures."""

    def __init__(self) -> None:
        self._failures: dict[
            Hashable, Failure
        ] = {}  # By identity, and the job's first at the head.

    @property
    def failures(self) -> tuple[Failure, ...]:
        return tuple(self._failures.values())

    @property
    def first(self) -> Failure | None:
        return next(iter(self._failures.values()), None)

    @property
    def is_settled(self) -> bool:
        """Whether there is a first failure, before which no other can be put."""
        return self.first is not None and self.first.order is not Order.UNHEARD

    def relation_of(self, failure: Failure) -> Relation:
        known = self._failures.get(failure.identity)
        if known is not None:
            return Relation.BETTER if _says_more(failure, known) else Relation.KNOWN
        if not self.is_settled:
            return Relation.FIRST
        return Relation.CONSEQUENCE if failure.may_be_consequence else Relation.OTHER

    def add(self, failure: Failure) -> Failure | None:
        """Merge it in, behind all that is settled. Returns it in its place, if it is news."""
        relation = self.relation_of(failure)
        known = self._failures.get(failure.identity)
        placed = replace(merged(known, failure) if known else failure, order=self._place(failure))
        becomes_first = not self.is_settled and placed.order is not Order.UNHEARD
        if becomes_first:
            self._failures = {placed.identity: placed, **self._failures}
        self._failures[placed.identity] = placed
        return None if relation is Relation.KNOWN else placed

    def withdraw(self, failure: Failure) -> bool:
        """Forget one that was overcome, and return whether it was known."""
        if self.first is not None and self.first.identity == failure.identity:
            rest = self._failures.items()  # They no longer come after anything.
            self._failures = {key: replace(each, order=Order.UNHEARD) for key, each in rest}
        return self._failures.pop(failure.identity, None) is not None

    def _place(self, failure: Failure) -> Order:
        known = self._failures.get(failure.identity)
        if known is not None and self.is_settled:
            return known.order
        if not self.is_settled:
            claims_no_place = failure.order in (Order.UNPLACED, *_AFTER_THE_FIRST)
            return Order.FIRST if claims_no_place else failure.order
        if failure.order is Order.UNKNOWN:
            return Order.UNKNOWN
        return Order.MAY_FOLLOW if failure.may_be_consequence else Order.LATER


def merged(known: Failure, new: Failure) -> Failure:
    """One record from two of the same event."""
    best, other = (new, known) if _says_more(new, known) else (known, new)
    order = new.order if known.order is Order.UNPLACED else known.order
    widest = max(best, other, key=lambda each: len(each.ranks))
    best = replace(best, order=order, ranks=widest.ranks, hosts=widest.hosts)
    return best.with_notes(*other.notes)


def _says_more(new: Failure, known: Failure) -> bool:
    """Whether ``new`` gives the reason for what ``known`` has only seen happen."""
    if new.order is Order.LIKELY_CAUSE and known.order is Order.UNPLACED:
        return known.may_be_consequence
    vague = (Kind.CLOSED, Kind.VANISHED)
    return known.kind in vague and new.kind not in (*vague, Kind.SILENT)


def in_order(failures: Iterable[Failure]) -> list[Failure]:
    """Order failures that were learned together, each event once.

    A death goes ahead of what deaths cause. If that leaves different failures that could each be
    the cause, no order is claimed.
    """
    events: dict[Hashable, Failure] = {}
    for each in failures:
        known = events.get(each.identity)
        events[each.identity] = merged(known, each) if known else each
    ordered = sorted(events.values(), key=lambda each: (_tier(each), each.kind not in _OF_ONE_HOST))
    causes = [each for each in ordered if _tier(each) == _tier(ordered[0])]
    if len(set(map(likeness, causes))) > 1 and len({each.rank for each in causes}) > 1:
        return [replace(each, order=Order.UNKNOWN) for each in ordered]
    return ordered


def _tier(failure: Failure) -> int:
    """Failures of one tier could each have caused those of the next."""
    if failure.order is Order.LIKELY_CAUSE:
        return 0
    if failure.order in _AFTER_THE_FIRST:
        return 4
    if failure.blames_program:
        return 1
    is_unplaced_effect = failure.order is Order.UNPLACED and failure.kind in (
        Kind.ABORTED,
        Kind.VANISHED,
    )
    if is_unplaced_effect:
        return 2 if failure.rank == 0 else 3  # When process 0 goes, JAX aborts the rest.
    return 3 if failure.is_runtime_error else 1


def likeness(failure: Failure) -> Hashable:
    """Equal for the same error on the same line, whatever its message says of each host."""
    if failure.kind in _OF_ONE_HOST:
        return failure.identity
    is_told_by_place = failure.location and failure.kind in (Kind.RAISED, Kind.BACKEND)
    is_told_by_class = failure.kind is Kind.BRING_UP
    message = "" if is_told_by_place or is_told_by_class else failure.message
    return failure.kind, failure.error, failure.location, message, failure.blames_program


class Suspect(Record):
    """If the job dies ``seconds`` from now or later, this is why. None withdraws that."""

    rank: int
    failure: Failure | None = None
    seconds: int = 0


class _Suspicion(NamedTuple):
    """A possible cause, and the time in which it counts as one."""

    failure: Failure
    known_at: float
    sure_from: float  # From then on, JAX has had time to give up on that process.
    expires: float


class Suspects:
    """Processes on whose account the job may yet die: silent, gone, or waiting at the barrier.

    When JAX gives up on such a process it aborts the rest, and that must not pass for the cause.
    """

    def __init__(self) -> None:
        self._by_rank: dict[int, _Suspicion] = {}

    def take(self, suspect: Suspect, now: float, lasts: float = math.inf) -> None:
        self._by_rank.pop(suspect.rank, None)
        if suspect.failure is not None and len(self._by_rank) < _MOST_SUSPECTS:
            suspicion = _Suspicion(suspect.failure, now, now + suspect.seconds, now + lasts)
            self._by_rank[suspect.rank] = suspicion

    def with_cause(self, failure: Failure, now: float) -> list[Failure]:
        """The failure, behind whatever has probably led to it."""
        current = [each for each in self._by_rank.values() if now <= each.expires]
        # An exception says more than a silence or a wait.
        current.sort(key=lambda each: each.failure.kind is not Kind.RAISED_BEFORE_SHUTDOWN)
        for suspect, known_at, sure_from, _ in current:
            is_sure = now >= sure_from
            if _explains(suspect, failure, is_sure=is_sure):
                order = Order.LIKELY_CAUSE if is_sure else Order.UNKNOWN
                cause = replace(suspect, lasted=suspect.lasted + int(now - known_at), order=order)
                return [cause, replace(failure, order=Order.UNPLACED if is_sure else order)]
        return [failure]


def _explains(suspect: Failure, failure: Failure, *, is_sure: bool) -> bool:
    if suspect.kind in (Kind.RAISED_BEFORE_SHUTDOWN, Kind.VANISHED):
        return failure.may_be_consequence
    # A silence may have begun long before it was noticed.
    is_as_after_abort = failure.kind in (*LOSSES, Kind.ABORTED, Kind.VANISHED)
    return is_as_after_abort and (is_sure or suspect.kind is Kind.SILENT)
