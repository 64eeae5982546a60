"""Finding processes that do not answer.

A frozen process can say nothing. So while any process waits, all are asked regularly whether they
are there.
"""

from tpucluster._failure.account import Suspect
from tpucluster._watch import messages
from tpucluster._watch.coordinator.members import Members
from tpucluster._watch.timers import Timer
from tpucluster._watch.timing import Limits
from tpucluster._watch.wording import failures, remarks


class Silence:
    """Sends the probes, and names those who leave one unanswered."""

    def __init__(self, members: Members, limits: Limits) -> None:
        self.silent: dict[int, float] = {}  # Those that were named, and since when.
        self._members = members
        self._limits = limits
        self._unanswered: dict[int, float] = {}  # When each was first asked.
        self._suspect: int | None = None  # The silent process that every host knows of.
        self._next_probe = Timer()
        self._answers = Timer()
        self._last_answers = Timer()

    @property
    def next_due(self) -> float:
        return min(self._next_probe.due, self._answers.due, self._last_answers.due)

    def a_process_waits(self, since: float) -> None:
        self._next_probe.start(since + self._limits.probe)

    def heard(self, rank: int) -> None:
        if self.silent.keys() == {rank}:
            self._members.tell_all(remarks.ALL_ANSWER_AGAIN)
        self.forget(rank)

    def forget(self, rank: int) -> None:
        self._unanswered.pop(rank, None)
        self.silent.pop(rank, None)
        if rank == self._suspect:
            self._suspect = None
            self._members.tell_all(Suspect(rank))

    def advance(self, now: float, *, is_any_waiting: bool) -> bool:
        """Returns whether it has found more processes silent."""
        limits = self._limits
        if self._answers.expire(now):
            # Process 0 may itself have been held up, and have answers yet to read.
            self._last_answers.start(now + limits.tick)
        newly_silent = self._overdue(now) if self._last_answers.expire(now) else []
        if newly_silent:
            self._name(newly_silent, now)
        if self._next_probe.expire(now) and is_any_waiting:
            self._next_probe.start(now + limits.probe)
            if not self._answers.is_running:
                self._probe(now)
        return bool(newly_silent)

    def _probe(self, now: float) -> None:
        self._answers.start(now + self._limits.patience)
        for rank in self._members.links.values():
            self._unanswered.setdefault(rank, now)
        self._members.tell_all(messages.Probe())

    def _overdue(self, now: float) -> list[int]:
        too_long_ago = now - self._limits.patience
        ranks = {rank for rank, asked_at in self._unanswered.items() if asked_at <= too_long_ago}
        return sorted(ranks - self.silent.keys())

    def _name(self, ranks: list[int], now: float) -> None:
        members = self._members
        self.silent.update((rank, self._unanswered[rank]) for rank in ranks)
        first = ranks[0]
        seconds = now - self.silent[first]
        members.tell_all(remarks.no_answer(ranks, members.names, seconds))
        if self._suspect is None:
            self._suspect = first
            failure = failures.silent(members.hellos[first], members.names, seconds)
            until_jax_may_abort = max(0, int(self._limits.heartbeat / 2 - seconds))
            members.tell_all(Suspect(first, failure, until_jax_may_abort))
