"""Processes that wait at JAX's exit barrier while the rest work on."""

from dataclasses import replace

from tpucluster._failure.account import Suspect
from tpucluster._failure.failure import Failure, Kind
from tpucluster._watch import timing
from tpucluster._watch.coordinator.members import Members
from tpucluster._watch.coordinator.surveys import Survey
from tpucluster._watch.messages import State
from tpucluster._watch.overview import Overview
from tpucluster._watch.timers import Timer
from tpucluster._watch.timing import Limits
from tpucluster._watch.wording import failures, remarks

_MOST_EXCEPTIONS = 3  # That are remarked on.
_NEARLY = 0.9  # Of the barrier's time-out, whose start is known only roughly.


class BarrierWaits:
    """Remarks on such a wait, and has every host suspect it if the job then dies."""

    def __init__(self, members: Members, limits: Limits) -> None:
        self.early_finish = Timer()
        self._members = members
        self._limits = limits
        self._first_rank: int | None = None  # The first process to finish, and when it did.
        self._first_at = 0.0
        self._with_exception: set[int | None] = set()

    def finished_before(self, now: float) -> int | None:
        """The rank of a process that had clearly finished by then."""
        return self._first_rank if now - self._first_at >= timing.CLEARLY_EARLIER else None

    def finished(self, rank: int, now: float) -> None:
        if self._first_rank is None:
            self._first_rank = rank
            self._first_at = now
            if self._limits.has_barrier:
                self.early_finish.start(now + min(timing.EARLY_FINISH, self._limits.barrier / 2))

    def said_goodbye(self, rank: int) -> None:
        if rank == self._first_rank:
            self.early_finish.cancel()  # JAX has not held it, as in a recoverable job.

    def has_exception_in_hand(self, failure: Failure) -> None:
        if len(self._with_exception) < _MOST_EXCEPTIONS:
            self._with_exception.add(failure.rank)
            failure = replace(failure, kind=Kind.RAISED_BEFORE_SHUTDOWN)
            self._members.tell_all(remarks.exception_in_shutdown(failure))
            self._members.tell_all(Suspect(failure.rank or 0, failure))

    def surveyed(self, survey: Survey, overview: Overview, now: float) -> None:
        """Remark on the early finish, unless the wait is intended or has ended meanwhile."""
        is_over = all(row.state is State.FINISHED for row in overview.rows)
        if self._first_rank is None or is_over:
            return
        first = overview.rows[self._first_rank]
        waited = now - self._first_at
        if survey.is_wait_intended:
            self.early_finish.start(now + timing.EARLY_FINISH)
        elif self._members.is_any_running:
            self._members.tell_all(remarks.early_finish(first, waited, overview))
        failure = failures.finished_early(first, waited)
        until_jax_gives_up = max(0, int(_NEARLY * self._limits.barrier - waited))
        self._members.tell_all(Suspect(first.rank, failure, until_jax_gives_up))
