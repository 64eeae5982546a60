"""The hub's one order of a job's failures, by which all hosts name the same first one."""

from dataclasses import replace

from tpucluster._watch import messages
from tpucluster._watch.messages import Failure

_MOST_TOLD = 4  # Those after are only counted.


class Failures:
    def __init__(self) -> None:
        self.by_rank: dict[int, Failure] = {}
        self.overdue: set[int] = set()  # Ranks whose failure the hub has read late.
        self.unsettled: list[Failure] = []
        self._told = 0

    @property
    def has_untold(self) -> bool:
        return len(self.by_rank) - len(self.unsettled) > self._told

    def add(self, failure: Failure) -> None:
        self.by_rank[failure.rank] = failure
        self.unsettled.append(failure)

    def settle(self) -> list[Failure]:
        """Those that have come in and get a line each, in order."""
        arrived, self.unsettled = self.unsettled, []
        # A kill makes its neighbours' collectives raise, and their news can overtake its close.
        ordered = sorted(arrived, key=lambda each: each.kind != messages.LOST)
        if ordered[:1] != arrived[:1] and arrived[0].rank in self.overdue:
            # Read late, they may have been any time apart.
            ordered = [replace(each, is_ordered=False) for each in arrived]
        told = ordered[: _MOST_TOLD - self._told]
        self._told += len(told)
        return told
