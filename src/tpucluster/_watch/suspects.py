"""The processes on whose account JAX may abort the job: silent, or long in its exit barrier."""

from dataclasses import replace
from typing import NamedTuple

from tpucluster._watch import messages
from tpucluster._watch.messages import Failure

_MOST = 8


class _Suspect(NamedTuple):
    failure: Failure
    known_at: float
    valid_from: float  # From then on, JAX has had time to give up.


class Suspects:
    def __init__(self) -> None:
        self._by_rank: dict[int, _Suspect] = {}
        self._own_freeze: tuple[Failure, float] | None = None

    def add(self, failure: Failure, now: float, *, valid_from: float) -> None:
        if len(self._by_rank) < _MOST:
            self._by_rank[failure.rank] = _Suspect(failure, now, valid_from)

    def add_own_freeze(self, failure: Failure, *, until: float) -> None:
        """It cannot know what happened meanwhile, and so claims no order."""
        self._own_freeze = (replace(failure, is_ordered=False), until)

    def withdraw(self, rank: int) -> None:
        self._by_rank.pop(rank, None)

    def cause_of_abort(self, now: float) -> Failure | None:
        """What came first, if connections close now."""
        if self._own_freeze is not None and now <= self._own_freeze[1]:
            return self._own_freeze[0]
        for failure, known_at, valid_from in self._by_rank.values():
            # A silence may have begun long before it was noticed.
            if (is_sure := now >= valid_from) or failure.kind == messages.LOST:
                waited = failure.waited + int(now - known_at)
                return replace(failure, waited=waited, is_ordered=is_sure)
        return None
