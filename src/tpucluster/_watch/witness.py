"""Every process's side of the watch, as a state machine without I/O.

It passes this process's own news up to the hub and words what comes down. After each call the shell
sends ``outbox`` and logs ``lines``. Without a hub, it can speak only of this process.
"""

import enum
from dataclasses import replace

from tpucluster._rollcall.naming import RankNames
from tpucluster._watch import messages, timing, wording
from tpucluster._watch.messages import Failure


class Phase(enum.Enum):
    ROLL_CALL = enum.auto()
    WATCHING = enum.auto()
    ALONE = enum.auto()  # A job of one; or process 0 does not watch, has finished or is lost.


class Witness:
    def __init__(self, names: RankNames, count: int, exit_after: float | None) -> None:
        self.phase = Phase.ROLL_CALL
        self.outbox: list[messages.Message] = []
        self.lines: list[str] = []
        self.first: Failure | None = None
        self.ends_at: float | None = None  # When the shell is to end this process.
        self._names, self._count, self._exit_after = names, count, exit_after
        self._hub = Failure(messages.LOST, 0, retryable=True)
        self._own: Failure | None = None
        self._logged: set[int] = set()
        self._echo_due: float | None = None
        self._remark_due: float | None = None
        self._has_explained_backend = self._has_announced_end = False

    @property
    def next_due(self) -> float | None:
        ends_at = self.ends_at if self.first else None  # It is named before it is acted on.
        return min(filter(None, [self._echo_due, self._remark_due, ends_at]), default=None)

    def released(self, hub_pid: int | None) -> None:
        """JAX may connect. ``hub_pid`` is None when process 0 does not watch."""
        self.phase = Phase.ALONE if hub_pid is None else Phase.WATCHING
        self._hub = replace(self._hub, pid=hub_pid or 0)

    def failed(self, failure: Failure, now: float) -> None:
        self._own = self._own or failure
        if self.phase is Phase.WATCHING:
            self.outbox.append(failure)
            self._echo_due = now + timing.ECHO
        else:
            self._learn(failure, is_ordered=self._count == 1)
        if failure.kind == messages.RAISED:
            self._plan_end(messages.EndJob(is_over=self._count == 1), now)

    def tell(self, message: messages.Message) -> None:
        if self.phase is Phase.WATCHING:
            self.outbox.append(message)

    def stuck_in_backend(self, now: float) -> None:
        if self.phase is Phase.WATCHING and not self._has_explained_backend:
            self.outbox.append(messages.Stuck())
            self._remark_due = now + timing.HUB_ANSWER
        elif self.phase is Phase.ALONE and self._count > 1:
            self.lines.append(wording.slow_backend("Without a watch, the others cannot be seen."))

    def received(self, message: messages.Message, now: float) -> None:
        if isinstance(message, Failure) and message.rank < self._count:
            self._learn(message, is_ordered=True)
        elif isinstance(message, messages.Remark):
            self.lines.append(message.text)
            if message.is_about_backend:
                self._has_explained_backend, self._remark_due = True, None
        elif isinstance(message, messages.EndJob):
            self._plan_end(message, now)
        elif isinstance(message, messages.Bye):
            self.phase = Phase.ALONE

    def closed(self) -> None:
        if self.phase is Phase.WATCHING:
            self.phase = Phase.ALONE
            self._learn(self._hub, is_ordered=True)

    def advance(self, now: float) -> None:
        if self._echo_due is not None and now >= self._echo_due:
            self._echo_due = None
            if self.first is None and self._own is not None:
                self._learn(self._own, is_ordered=False)
        if self._remark_due is not None and now >= self._remark_due:
            self._remark_due = None
            self.lines.append(wording.slow_backend(f"{self._names.label(0)} does not answer."))
        if self.first and self.ends_at is not None and not self._has_announced_end:
            self._has_announced_end = True
            self.lines.append(wording.ending(max(0, self.ends_at - now)))

    def _learn(self, failure: Failure, *, is_ordered: bool) -> None:
        """``is_ordered``: it is known that no other process failed before it, unheard of."""
        if failure.rank in self._logged:
            return
        self._logged.add(failure.rank)
        place = wording.CONSEQUENCE if self.first else wording.FIRST if is_ordered else ""
        self.first = self.first or failure
        fix = failure.fix if self.first is failure else ""
        parts = [wording.problem_of(failure, self._names).message, place, fix]
        self.lines.append(" ".join(filter(None, parts)))

    def _plan_end(self, end_job: messages.EndJob, now: float) -> None:
        if self._exit_after is None:
            return
        end = now if end_job.is_over else now + self._exit_after
        self.ends_at = min(end, self.ends_at or end)
