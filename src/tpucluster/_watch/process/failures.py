"""What this process knows of the job's failures, and how it tells of them."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

from tpucluster._bringup.rollcall.naming import RankNames
from tpucluster._compare import wording as comparison
from tpucluster._compare.messages import Compared
from tpucluster._watch import messages
from tpucluster._watch.messages import Failure, Kind, Picture, Remark
from tpucluster._watch.process.lines import Lines
from tpucluster._watch.wording import failures as wording
from tpucluster._watch.wording import remarks
from tpucluster._watch.wording.failures import Order

_MOST_SUSPECTS = 8


@dataclass(frozen=True)
class Findings:
    """The job's first failure, and what else is known of it."""

    failure: Failure
    notes: tuple[str, ...] = ()
    picture: Picture | None = None
    more_ranks: tuple[int, ...] = ()  # More processes to look at.
    alike: Remark | None = None


class _Suspicion(NamedTuple):
    """A possible cause, and the time in which it counts as one."""

    failure: Failure
    known_at: float
    sure_from: float  # From then on, JAX has had time to give up on that process.
    expires: float


class Suspects:
    """Processes on whose account the job may yet die: silent ones, and those at the barrier.

    When JAX aborts a job its connections close, and that must not pass for the cause.
    """

    def __init__(self) -> None:
        self._by_rank: dict[int | None, _Suspicion] = {}

    def add(self, failure: Failure, now: float, sure_in: float, lasts: float = math.inf) -> None:
        if len(self._by_rank) < _MOST_SUSPECTS:
            self._by_rank[failure.rank] = _Suspicion(failure, now, now + sure_in, now + lasts)

    def remove(self, rank: int) -> None:
        self._by_rank.pop(rank, None)

    def cause_of(self, failure: Failure, now: float) -> Failure | None:
        """What probably led to ``failure``. An exception says more than a silence or a wait."""
        current = [each for each in self._by_rank.values() if now <= each.expires]
        current.sort(key=lambda each: each.failure.kind is not Kind.RAISED_BEFORE_SHUTDOWN)
        for suspect, known_at, sure_from, _ in current:
            is_sure = now >= sure_from
            if _explains(suspect, failure, is_sure=is_sure):
                lasted = suspect.lasted + int(now - known_at)
                return replace(suspect, lasted=lasted, is_ordered=is_sure)
        return None


def _explains(suspect: Failure, failure: Failure, *, is_sure: bool) -> bool:
    if suspect.kind is Kind.RAISED_BEFORE_SHUTDOWN:
        return failure.may_be_consequence
    # A silence may have begun long before it was noticed.
    return failure.kind in messages.LOSSES and (is_sure or suspect.kind is Kind.SILENT)


class KnownFailures:
    """Logs each failure once, with its place in the order, and keeps the findings on the first."""

    def __init__(self, lines: Lines) -> None:
        self.findings: Findings | None = None
        self.suspects = Suspects()
        self.sigterm_time = ""
        self.compared: Compared | None = None  # The last comparison of the hosts.
        self._lines = lines
        self._is_first_settled = False  # Else ``findings`` are of this process's own, unheard.
        self._logged: set[Hashable] = set()
        self._picture: Picture | None = None  # To be logged if the job dies.
        self._picture_taken_at = 0.0

    def keep_picture(self, picture: Picture | None, now: float) -> None:
        self._picture = picture
        self._picture_taken_at = now

    def learn(self, failure: Failure, names: RankNames, now: float) -> None:
        """Take a failure whose place in the order is known: behind all learned so far."""
        cause = None if self._is_first_settled else self.suspects.cause_of(failure, now)
        if cause is not None:
            self._learn_first(cause, Order.LIKELY_CAUSE, names, now)
            failure = replace(failure, is_ordered=cause.is_ordered)
        if self._is_first_settled:
            order = Order.MAY_FOLLOW if failure.may_be_consequence else Order.LATER
            self._log(failure, names, order if failure.is_ordered else Order.UNKNOWN)
        elif self._picture and failure.retryable and not failure.lasted:
            # As when the TPU runtime gives up on a hang, and aborts a process that did no wrong.
            self._learn_first(failure, Order.FIRST_TO_GO, names, now)
        else:
            self._learn_first(failure, Order.FIRST, names, now)

    def learn_own(self, failure: Failure, names: RankNames, now: float) -> None:
        """Take this process's own failure, of whose place the coordinator has said nothing."""
        if self._is_first_settled:
            self.learn(failure, names, now)
        elif self.findings is None:
            self._learn_first(failure, Order.UNHEARD, names, now)
            self._is_first_settled = False
        else:
            self._log(failure, names, Order.UNHEARD)

    def settle(self) -> None:
        """Take what is known as first, since no coordinator will put anything before it."""
        self._is_first_settled = self.findings is not None

    def withdraw_backend_failure(self, rank: int, names: RankNames) -> None:
        """Forget it. The coordinator then tells of the other failures again, if there are any."""
        identity = (rank, Kind.BACKEND)
        if identity in self._logged:
            self._logged.remove(identity)
            self._lines.say(remarks.backend_started(rank, names))
        if self.findings is not None and self.findings.failure.identity == identity:
            self.findings = None
            self._is_first_settled = False

    def count_alike(self, remark: Remark) -> None:
        if self.findings is not None:
            self.findings = replace(self.findings, alike=remark)

    def _learn_first(self, failure: Failure, order: Order, names: RankNames, now: float) -> None:
        picture = self._picture
        self._picture = None
        self._is_first_settled = True
        if not failure.is_ordered and order is not Order.FIRST_TO_GO:
            order = Order.UNKNOWN
        notes = [wording.sigterm_note(self.sigterm_time)] if self.sigterm_time else []
        if self.compared and (failure.says_programs_differ or failure.kind in messages.STALLS):
            notes.append(comparison.reminder(self.compared))
        if order is Order.FIRST_TO_GO and picture is not None:
            self.findings = Findings(failure, (*notes, order.value), picture, picture.ranks)
        else:
            self.findings = Findings(failure, tuple(notes), picture)
        self._log(failure, names, order, *notes, fix=failure.fix)
        if picture is not None and failure.kind not in messages.STALLS:  # Those had their remark.
            self._lines.say(remarks.stood_still(picture, now - self._picture_taken_at))

    def _log(
        self, failure: Failure, names: RankNames, order: Order, *notes: str, fix: str = ""
    ) -> None:
        if failure.identity in self._logged:
            return
        self._logged.add(failure.identity)
        sentences = [wording.describe(failure, names), *notes, order.value, fix]
        ranks = () if failure.rank is None else (failure.rank,)
        self._lines.say(
            Remark("failure", " ".join(filter(None, sentences)), ranks),
            error=wording.error_name(failure),
            location=failure.location or None,
            retryable=failure.retryable,
            is_first=order is Order.FIRST,
        )
