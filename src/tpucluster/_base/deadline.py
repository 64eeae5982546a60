"""Time budgets, and ways to wait within one."""

import random
import time
from collections.abc import Callable

# Not the global generator: training scripts seed it alike on every host and rely on its state.
_random = random.SystemRandom()
_POLL = 0.01
LONGEST_WAIT = 1e6  # seconds; far larger waits overflow the system calls that take them


class Deadline:
    """A time budget that starts now."""

    def __init__(self, seconds: float) -> None:
        self.seconds = min(seconds, LONGEST_WAIT)
        self.start = time.monotonic()
        self.end = self.start + self.seconds

    def elapsed(self) -> float:
        return time.monotonic() - self.start

    def remaining(self) -> float:
        return max(0.0, self.end - time.monotonic())

    def expired(self) -> bool:
        return time.monotonic() >= self.end

    def allow(self, seconds: float, at_least: float = 0.0) -> float:
        """How much of ``seconds`` fits before the deadline."""
        return min(seconds, max(self.remaining(), at_least))

    def sleep(self, seconds: float) -> None:
        time.sleep(self.allow(seconds))

    def wait_until(self, condition: Callable[[], object]) -> bool:
        """Poll ``condition``, and return whether it came true in time."""
        while not condition():
            if self.expired():
                return False
            self.sleep(_POLL)
        return True


def jittered(seconds: float) -> float:
    """Between half and all of ``seconds``, so that a pod's hosts do not act in step."""
    return seconds * _random.uniform(0.5, 1.0)
