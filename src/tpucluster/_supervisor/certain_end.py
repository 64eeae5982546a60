"""When a process that should have ended by itself is made to."""

import math

from tpucluster._failure.failure import STALLS, Failure
from tpucluster._failure.policy import Policy

OWN_TIME = 5.0  # For a process to begin to end by itself.
ENDING_TIME = 45.0  # For one that has begun: to print, to flush and to wait for its peers.


class CertainEnd:
    """Follows the account. A host that has got SIGTERM keeps all the time that its sender allows.

    Only a stall is ended even then, since nothing is being saved in it.
    """

    def __init__(self) -> None:
        self.may_be_saving = False
        self._planned: dict[bool, float] = {}  # By whether it is for a stall.
        self._not_before = 0.0
        self._is_over = False

    @property
    def due(self) -> float:
        times = [at for is_stall, at in self._planned.items() if is_stall or not self.may_be_saving]
        return math.inf if self._is_over else max(min(times, default=math.inf), self._not_before)

    def is_near(self, now: float) -> bool:
        """Whether some host's supervisor may have sent its SIGTERM by now."""
        return now >= min(self._planned.values(), default=math.inf) - OWN_TIME / 2

    def follow(
        self, failures: tuple[Failure, ...], policy: Policy, now: float, *, may_end_itself: bool
    ) -> None:
        if not failures:
            self._planned = {}
            self._is_over = False
        for failure in failures:
            grace = policy.grace_after(failure)
            if grace is not None:
                self._planned.setdefault(
                    failure.kind in STALLS, now + grace + OWN_TIME * may_end_itself
                )

    def has_begun_by_itself(self, now: float) -> None:
        self._not_before = now + ENDING_TIME

    def carried_out(self) -> None:
        self._is_over = True
