"""Comparing the hosts again, when one has imported more.

    RESTING --a process's digests change--> POLLING --all have sent theirs--> FETCHING
       ^---------------------the few that were asked have sent their items-------'

Every process looks at its imports at the same moment, so that one which is late to look is not left
out of the majority. Neither wait outlasts a few seconds. A difference in what some have not
imported yet is held back for a few more, while the rounds go on, so that one warning can name the
odd hosts.
"""

import enum

from tpucluster._compare import messages, wording
from tpucluster._compare.comparison import Comparison
from tpucluster._compare.messages import Compared, Digests
from tpucluster._watch import timing
from tpucluster._watch.coordinator.members import Members
from tpucluster._watch.timers import Timer

_MOST_TOLD = 3
_PAUSE_WHILE_HELD = 1.0


class RoundStage(enum.Enum):
    """See the module's docstring."""

    RESTING = enum.auto()
    POLLING = enum.auto()
    FETCHING = enum.auto()


class Rounds:
    """See the module's docstring. ``known`` is the roll call's result, if it has compared."""

    def __init__(self, members: Members, known: Compared | None, now: float) -> None:
        self._timer = Timer()  # For the end of the stage.
        self._members = members
        self._stage = RoundStage.RESTING
        self._digests = {
            rank: each.digests for rank, each in members.hellos.items() if each.digests
        }
        self._unpolled: set[int] = set()
        self._comparison = Comparison({})
        self._told = [known] if known else []
        self._held: Compared | None = None
        self._release = Timer()  # For the result that is held.
        self._is_another_due = False
        if known is None and len(self._digests) > 1:
            self._timer.start(now)

    @property
    def next_due(self) -> float:
        return min(self._timer.due, self._release.due)

    def digests_came(self, rank: int, digests: Digests, now: float) -> None:
        if rank not in self._digests:
            return
        has_changed = digests != self._digests[rank]
        self._digests[rank] = digests
        self._unpolled.discard(rank)
        if has_changed and self._stage is RoundStage.RESTING:
            self._timer.start(now + timing.reuse(self._members.count))
        self._is_another_due |= has_changed and self._stage is RoundStage.FETCHING

    def items_came(self, rank: int, items: messages.Items) -> None:
        self._comparison.take(rank, items)

    def advance(self, now: float, *, has_job_failed: bool) -> Compared | None:
        """Returns a result when there is a new one, which every process has then been sent."""
        self._advance_stage(now)
        result = self._held
        if result is None or not (self._release.expire(now) or has_job_failed):
            return None
        self._held = None
        self._release.cancel()
        self._told.append(result)
        self._members.tell_all(result)
        return result

    def _advance_stage(self, now: float) -> None:
        is_time_up = self._timer.expire(now)
        if self._stage is RoundStage.RESTING and is_time_up:
            self._poll(now)
        elif self._stage is RoundStage.POLLING and (is_time_up or not self._unpolled):
            self._fetch(now)
        elif self._stage is RoundStage.FETCHING and is_time_up:
            self._conclude(now)
        if not self._comparison.awaited:
            self._conclude(now)

    def _poll(self, now: float) -> None:
        self._unpolled = self._digests.keys() & self._members.links.values()
        self._ask(RoundStage.POLLING, self._unpolled, messages.SendDigests(), now)

    def _fetch(self, now: float) -> None:
        linked = self._digests.keys() & self._members.links.values()
        self._comparison = Comparison({rank: self._digests[rank] for rank in linked})
        self._ask(RoundStage.FETCHING, self._comparison.awaited, messages.SendItems(), now)

    def _ask(
        self, stage: RoundStage, ranks: set[int], message: messages.Message, now: float
    ) -> None:
        self._stage = stage
        self._timer.cancel()
        self._timer.start(now + timing.survey_result(self._members.count))
        for link, rank in self._members.links.items():
            if rank in ranks:
                self._members.tell(link, message)

    def _rest(self, now: float) -> None:
        self._stage = RoundStage.RESTING
        self._timer.cancel()
        if self._is_another_due:
            self._is_another_due = False
            self._timer.start(now + timing.reuse(self._members.count))

    def _conclude(self, now: float) -> None:
        """Hold the result if it is news. A comparison is kept until its last answer has come."""
        if self._stage is RoundStage.FETCHING:
            self._rest(now)
        comparison = self._comparison
        if comparison.size < 2:
            return
        if not comparison.awaited:
            self._comparison = Comparison({})
        result = wording.result_of(comparison, self._members.names.of)
        if not self._is_news(result) or len(self._told) > _MOST_TOLD:
            return
        self._held = result
        if any(split.not_imported for split in comparison.splits()):
            self._release.start(now + timing.LATE_IMPORTS)
            self._timer.start(now + _PAUSE_WHILE_HELD + timing.reuse(self._members.count))
        else:
            self._release.start(now)

    def _is_news(self, result: Compared) -> bool:
        """Whether it is the first, or has an item or an odd host that no earlier one had."""
        names = {name for each in self._told for name in each.names}
        ranks = {rank for each in self._told for rank in each.ranks}
        is_known = names.issuperset(result.names) and ranks.issuperset(result.ranks)
        is_first = not self._told and self._held is None
        return is_first or not is_known
