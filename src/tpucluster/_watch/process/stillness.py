"""For how long this process has stood still, and when to look at it again."""

import math
from dataclasses import dataclass

from tpucluster._watch.messages import Activity
from tpucluster._watch.timing import Limits


@dataclass(frozen=True)
class Movement:
    """A process's last known movement, and since when all its counters have been read."""

    activity: Activity
    at: float
    measured_since: float


class Stillness:
    """Follows the looks at this process. Time for which it was suspended is left out."""

    def __init__(self, limits: Limits) -> None:
        self.next_look = math.inf
        self.is_still = False
        self.since = -math.inf  # It has certainly not moved since then.
        self._limits = limits
        self._moved_at = -math.inf  # The last movement that was seen.
        self._allowed_at = -math.inf  # The last moment inside may_take().
        self._activity = Activity.COMPUTING

    @property
    def activity(self) -> Activity | None:
        """What it does, unless it stands still."""
        return None if self.is_still else self._activity

    def start(self, now: float) -> None:
        """Begin to look, unless it has already."""
        if self.next_look == math.inf:
            self.since = now
            self._moved_at = now
            self.next_look = now + self._limits.rest

    def looked(self, movement: Movement, now: float) -> None:
        limits = self._limits
        if movement.activity is Activity.IN_MAY_TAKE:
            self._allowed_at = movement.at
        # Those who have waited for it need a while to move on, so may_take() lingers.
        was_allowed = now - self._allowed_at < limits.still
        self._activity = Activity.IN_MAY_TAKE if was_allowed else movement.activity
        self._moved_at = max(self._moved_at, movement.at)
        self.since = max(self.since, movement.at, movement.measured_since)
        self.is_still = now - self._moved_at >= limits.still
        if now - movement.at >= limits.idle:
            self.next_look = now + limits.tick
        elif movement.activity in (Activity.COMPUTING, Activity.UNMEASURED):
            self.next_look = now + limits.rest
        else:
            self.next_look = now + limits.idle

    def leave_out_suspension(self, now: float) -> float:
        """Returns the seconds by which a look is overdue, if that means that nothing could run."""
        gap = now - self.next_look
        if gap <= 2 * self._limits.tick:
            return 0.0
        self.next_look = now
        self.since += gap
        if not self.is_still:
            self._moved_at += gap
        return gap
