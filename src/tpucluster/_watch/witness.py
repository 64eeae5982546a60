"""Every process's side of the watch, as a state machine without I/O.

It passes this process's own news up to the hub and words what comes down. After each call the shell
sends ``outbox`` and logs ``lines``. Without a hub, it can speak only of this process.
"""

import enum
from dataclasses import replace

from tpucluster._rollcall.naming import RankNames
from tpucluster._watch import messages, timing, wording
from tpucluster._watch.messages import Failure
from tpucluster._watch.timing import Timers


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
        self._hub_pid = 0
        self._own: Failure | None = None
        self._held: Failure | None = None
        self._logged: set[int] = set()
        self._timers = Timers()
        self._knows_first = self._has_explained_backend = self._has_announced_end = False

    @property
    def next_due(self) -> float | None:
        ends_at = self.ends_at if self.first else None  # It is named before it is acted on.
        return min(filter(None, [self._timers.next_due, ends_at]), default=None)

    def released(self, hub_pid: int | None) -> None:
        """JAX may connect. ``hub_pid`` is None when process 0 does not watch."""
        self.phase = Phase.ALONE if hub_pid is None else Phase.WATCHING
        self._hub_pid = hub_pid or 0

    def failed(self, failure: Failure, now: float) -> None:
        self._own = self._own or failure
        if self.phase is Phase.WATCHING:
            self.outbox.append(failure)
            self._timers.start("overdue", now + timing.OVERDUE)
            self._timers.start("echo", now + timing.ECHO)
        else:
            self._learn(failure, may_be_first=self._count == 1)
        if failure.kind == messages.RAISED:
            self._plan_end(now, at_once=failure.waited > 0)

    def shutting_down(self, in_hand: Failure | None, now: float, *, is_idle: bool) -> None:
        """JAX's barrier is next. ``in_hand`` is an exception that may or may not be caught."""
        if in_hand is None:
            self.tell(messages.Finished())
        elif self._own is None:
            self._held = in_hand
            self._timers.start("held", now + timing.HELD)
            if self._exit_after is not None:
                seconds = max(self._exit_after, timing.HELD_FOR_GOOD)
                self._held = replace(in_hand, waited=max(1, int(seconds)))
                self._timers.start("held for good", now + seconds)
        if is_idle:
            self.tell(messages.Idle())
        if is_idle and self._count == 1 and self.ends_at is not None:
            self._plan_end(now, at_once=True)

    def tell(self, message: messages.Message) -> None:
        if self.phase is Phase.WATCHING:
            self.outbox.append(message)

    def stuck_in_backend(self, now: float) -> None:
        if self.phase is Phase.WATCHING and not self._has_explained_backend:
            self.outbox.append(messages.Stuck())
            self._timers.start("backend", now + timing.HUB_ANSWER)
        elif self.phase is Phase.ALONE and self._count > 1:
            self.lines.append(wording.slow_backend("Without a watch, the others cannot be seen."))

    def received(self, message: messages.Message, now: float) -> None:
        if isinstance(message, Failure) and message.rank < self._count:
            self._learn(message, may_be_first=True)
        elif isinstance(message, messages.Remark):
            self.lines.append(message.text)
            if message.is_about_backend:
                self._has_explained_backend = True
                self._timers.cancel("backend")
        elif isinstance(message, messages.EndJob):
            self._plan_end(now, at_once=message.is_over)
        elif isinstance(message, messages.Bye):
            self.phase = Phase.ALONE

    def closed(self, silence: int = 0) -> None:
        """``silence`` is the seconds after which the link timed out, if it did."""
        if self.phase is Phase.WATCHING:
            self.phase = Phase.ALONE
            self._learn(wording.lost(0, "", self._hub_pid, silence), may_be_first=not self.first)

    def advance(self, now: float) -> None:
        timers = self._timers
        if timers.is_due("overdue", now) and self.first is None:
            self.tell(messages.Overdue())
        if timers.is_due("echo", now) and self.first is None and self._own is not None:
            self._learn(self._own, may_be_first=False)
        if timers.is_due("held", now) and self._held is not None:
            self.tell(messages.Held(self._held))
            if self.phase is not Phase.WATCHING:
                self.lines.append(wording.held(self._held, self._names))
        if timers.is_due("held for good", now) and self._held is not None:
            self.failed(self._held, now)
        if timers.is_due("backend", now):
            self.lines.append(wording.slow_backend(f"{self._names.label(0)} does not answer."))
        if self.first and self.ends_at is not None and not self._has_announced_end:
            self._has_announced_end = True
            self.lines.append(wording.ending(max(0, self.ends_at - now)))

    def _learn(self, failure: Failure, *, may_be_first: bool) -> None:
        """``may_be_first``: no other process can have failed before it, unheard of."""
        is_first = may_be_first and not self._knows_first
        place = wording.FIRST if is_first else wording.CONSEQUENCE * self._knows_first
        self._knows_first |= may_be_first
        if is_first or self.first is None:
            self.first = failure
        if failure.rank not in self._logged:
            self._logged.add(failure.rank)
            parts = [
                wording.problem_of(failure, self._names).message,
                place if failure.is_ordered else wording.UNORDERED,
                failure.fix if self.first is failure else "",
            ]
            self.lines.append(" ".join(filter(None, parts)))

    def _plan_end(self, now: float, *, at_once: bool) -> None:
        if self._exit_after is not None:
            end = now if at_once else now + self._exit_after
            self.ends_at = min(end, self.ends_at or end)
