"""Every process's side of the watch, as a state machine without I/O.

It passes this process's own news up to the hub and words what comes down. After each call the shell
sends ``outbox`` and logs ``lines``. Without a hub, it can speak only of this process.
"""

import enum
from dataclasses import replace

from tpucluster._rollcall.messages import Hello
from tpucluster._rollcall.naming import RankNames
from tpucluster._watch import messages, timing, wording
from tpucluster._watch.messages import Failure
from tpucluster._watch.suspects import Suspects
from tpucluster._watch.timing import Timers

_STALL_EXIT = "TPUCLUSTER_STALL_EXIT"


class Phase(enum.Enum):
    ROLL_CALL = enum.auto()
    WATCHING = enum.auto()
    ALONE = enum.auto()  # A job of one; or process 0 does not watch, has finished or is lost.


class Witness:
    def __init__(self, names: RankNames, own: Hello, limits: timing.Limits) -> None:
        self.phase = Phase.ROLL_CALL
        self.outbox: list[messages.Message] = []
        self.lines: list[str] = []
        self.first: Failure | None = None
        self.ends_at: float | None = None  # When the shell is to end this process.
        self._names, self._count, self._limits = names, own.count, limits
        self._hello = own
        self._hub_pid = 0
        self._own: Failure | None = None
        self._held: Failure | None = None
        self._logged: set[int] = set()
        self._timers = Timers()
        self._suspects = Suspects()
        self._hub_knows_stalls = self._is_still = self._is_idle = self._is_hub_silent = False
        self._hub_silence = 0.0
        self._awake_at: float | None = None
        self._ending_variable = "TPUCLUSTER_EXIT_AFTER"
        self._knows_first = self._has_explained_backend = self._has_announced_end = False

    @property
    def next_due(self) -> float | None:
        ends_at = self.ends_at if self.first else None  # It is named before it is acted on.
        return min(filter(None, [self._timers.next_due, ends_at]), default=None)

    def released(self, hub_pid: int | None, *, knows_stalls: bool = True) -> None:
        """JAX may connect. ``hub_pid`` is None when process 0 does not watch."""
        self.phase = Phase.ALONE if hub_pid is None else Phase.WATCHING
        self._hub_pid, self._hub_knows_stalls = hub_pid or 0, knows_stalls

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
            if self._limits.exit_after is not None:
                seconds = max(self._limits.exit_after, timing.HELD_FOR_GOOD)
                self._held = replace(in_hand, waited=max(1, int(seconds)))
                self._timers.start("held for good", now + seconds)
        if is_idle:
            self._is_idle = True
            self.tell(messages.Idle())
            self._expect_hub(now, self._limits.probe + self._limits.patience)
        if is_idle and self._count == 1 and self.ends_at is not None:
            self._plan_end(now, at_once=True)

    def tell(self, message: messages.Message) -> None:
        if self.phase is Phase.WATCHING:
            self.outbox.append(message)

    def stuck_in_backend(self, now: float) -> None:
        if self.phase is Phase.WATCHING and not self._has_explained_backend:
            self.outbox.append(messages.Stuck())
            self._timers.start("backend", now + timing.hub_answer(self._count))
        elif self.phase is Phase.ALONE and self._count > 1:
            self.lines.append(wording.slow_backend("Without a watch, the others cannot be seen."))

    def looked_at_itself(self, seconds_still: float, now: float) -> None:
        """Comes every ``limits.tick`` seconds."""
        limits = self._limits
        self._notice_own_freeze(now)
        self._awake_at = now
        if (is_still := seconds_still >= limits.still) != self._is_still:
            self._is_still = is_still
            self.tell(messages.Still(int(seconds_still * 1000)) if is_still else messages.Moved())
            self._timers.cancel("hub")
            self._expect_hub(now, limits.patience)
        if (
            self._count == 1
            and limits.stall_exit is not None
            and seconds_still >= limits.stall_exit
        ):
            stall = Failure(messages.STALLED, 0, retryable=True, waited=round(seconds_still))
            self._end_for_stall(replace(stall, message="the job has only this one"), now)

    def received(self, message: messages.Message, now: float) -> None:
        self._heard_from_hub(now)
        match message:
            case Failure() if message.rank < self._count:
                self._learn_in_order(message, now, may_be_first=True)
            case messages.Remark():
                self.lines.append("\n  ".join([message.text, *message.details]))
                if message.is_about_backend:
                    self._has_explained_backend = True
                    self._timers.cancel("backend")
            case messages.EndJob(is_over):
                self._plan_end(now, at_once=is_over)
            case messages.Stalled(failure) if failure.rank < self._count:
                self._end_for_stall(failure, now)
            case messages.Suspect(rank, None):
                self._suspects.withdraw(rank)
            case messages.Suspect(_, Failure() as failure, seconds) if failure.rank < self._count:
                self._suspects.add(failure, now, valid_from=now + seconds)
            case messages.Bye():
                self.phase = Phase.ALONE
                self._timers.cancel("hub")

    def closed(self, now: float, *, timed_out: bool = False) -> None:
        if self.phase is Phase.WATCHING:
            self._notice_own_freeze(now)
            self.phase = Phase.ALONE
            self._timers.cancel("hub")
            failure = wording.lost(0, "", self._hub_pid, self._limits.host_gone * timed_out)
            # If it had stopped answering, this host may be the one that was cut off.
            failure = replace(failure, is_ordered=not self._is_hub_silent)
            self._learn_in_order(failure, now, may_be_first=not self.first)

    def advance(self, now: float) -> None:
        self._notice_own_freeze(now)
        timers = self._timers
        if timers.is_due("hub", now):
            self._remark_on_silent_hub()
        if timers.is_due("overdue", now) and self.first is None:
            self.tell(messages.Overdue())
        if timers.is_due("echo", now) and self.first is None and self._own is not None:
            self._learn(self._own, may_be_first=False)
        if timers.is_due("held", now) and self._held is not None:
            self.tell(messages.Held(self._held))
            if self.phase is not Phase.WATCHING or not self._hub_knows_stalls:
                self.lines.append(wording.held(self._held, self._names))
        if timers.is_due("held for good", now) and self._held is not None:
            self.failed(self._held, now)
        if timers.is_due("backend", now):
            self.lines.append(wording.slow_backend(f"{self._names.label(0)} does not answer."))
        if self.first and self.ends_at is not None and not self._has_announced_end:
            self._has_announced_end = True
            self.lines.append(wording.ending(max(0, self.ends_at - now), self._ending_variable))

    def _heard_from_hub(self, now: float) -> None:
        self._notice_own_freeze(now)
        if self._is_hub_silent:
            self._is_hub_silent = False
            self.lines.append(f"{self._names.label(0)} answers again.")
        self._timers.cancel("hub")
        self._expect_hub(now, self._limits.probe + self._limits.patience)

    def _expect_hub(self, now: float, seconds: float) -> None:
        """The hub asks regularly while any process waits."""
        is_remote = (
            self.phase is Phase.WATCHING and self._hello.rank != 0 and self._hub_knows_stalls
        )
        if is_remote and (self._is_still or self._is_idle) and not self._is_hub_silent:
            self._hub_silence = seconds
            self._timers.start("hub", now + seconds + self._limits.tick)

    def _remark_on_silent_hub(self) -> None:
        self._is_hub_silent = True
        text = wording.not_answering(self._names.label(0), self._hub_silence)
        self.lines.append(f"{text} It may be this host that is cut off.")

    def _notice_own_freeze(self, now: float) -> None:
        """A look at itself that is long overdue means that this process was the silent one."""
        limits, own = self._limits, self._hello
        if self._awake_at is None or (gap := now - self._awake_at) <= 2 * limits.tick + 1:
            return
        self._awake_at = now
        self._timers.cancel("hub")  # Its answer may be waiting to be read.
        self._expect_hub(now, limits.probe + limits.patience)
        if gap >= limits.heartbeat / 2:
            failure = wording.lost(own.rank, own.listed or own.host, own.pid, int(gap))
            self._suspects.add_own_freeze(failure, until=now + limits.patience)

    def _end_for_stall(self, failure: Failure, now: float) -> None:
        if self._limits.stall_exit is not None and self._ending_variable != _STALL_EXIT:
            self._ending_variable, self._has_announced_end = _STALL_EXIT, False
            self._logged.discard(failure.rank)
            self._learn(failure, may_be_first=True)
            self.ends_at = now

    def _learn_in_order(self, failure: Failure, now: float, *, may_be_first: bool) -> None:
        """When JAX aborts a job its connections close, and that must not pass for the cause."""
        is_first_loss = failure.kind == messages.LOST and self.first is None
        if is_first_loss and (cause := self._suspects.cause_of_abort(now)) is not None:
            self._learn(cause, may_be_first=True)
            failure = replace(failure, is_ordered=cause.is_ordered)
        self._learn(failure, may_be_first=may_be_first)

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
        if self._limits.exit_after is not None:
            end = now if at_once else now + self._limits.exit_after
            self.ends_at = min(end, self.ends_at or end)
