"""Moments that a state machine waits for. It is told the time, and never reads a clock."""

import enum
import math

from tpucluster._watch.timing import Limits


class Timer:
    """One moment. ``due`` is infinite while the timer is not running."""

    def __init__(self) -> None:
        self.due = math.inf

    @property
    def is_running(self) -> bool:
        return self.due < math.inf

    def start(self, due: float) -> None:
        """Set it. A timer that is running already can only be brought forward."""
        self.due = min(self.due, due)

    def cancel(self) -> None:
        self.due = math.inf

    def expire(self, now: float) -> bool:
        """Stop the timer if it is due, and return whether it was."""
        is_due = self.due <= now
        if is_due:
            self.cancel()
        return is_due


class CountdownStage(enum.Enum):
    """See ``Countdown``."""

    BEFORE_REMARK = enum.auto()
    BEFORE_END = enum.auto()
    OVER = enum.auto()


class Countdown:
    """The way from a stall to its end: BEFORE_REMARK, BEFORE_END and OVER, in that order.

    The remark says when the end will be, and always leaves at least half of the limit until then.
    """

    def __init__(self, limits: Limits) -> None:
        self.stage = CountdownStage.BEFORE_REMARK
        self._limits = limits
        self._remarked_at = 0.0

    def due(self, since: float) -> float:
        """When the next step is due, in a stall that began at ``since``."""
        if self.stage is CountdownStage.BEFORE_REMARK:
            return since + (self._limits.stall_remark or math.inf)
        limit = self._limits.stall_exit
        if limit is None or self.stage is CountdownStage.OVER:
            return math.inf
        return max(since + limit, self._remarked_at + limit / 2)

    def step(self, now: float) -> None:
        if self.stage is CountdownStage.BEFORE_REMARK:
            self.stage = CountdownStage.BEFORE_END
            self._remarked_at = now
        else:
            self.stage = CountdownStage.OVER

    def reset(self) -> None:
        """Something has moved. An end that was already decided stands."""
        if self.stage is CountdownStage.BEFORE_END:
            self.stage = CountdownStage.BEFORE_REMARK
