"""Warnings about a long wait."""

import time
from collections.abc import Callable

from tpucluster._log import warn


class Progress:
    """Warns about a long wait, ever more rarely: a whole pod shares one terminal."""

    def __init__(self, first: float = 3.0) -> None:
        self._start = time.monotonic()
        self._next = first

    def take_turn(self) -> bool:
        """If it is time for a warning, count it as given and return True."""
        waited = time.monotonic() - self._start
        if is_due := waited >= self._next:
            self._next = waited + min(2 * waited, 60.0)
        return is_due

    def report(self, describe: Callable[[], str]) -> None:
        if self.take_turn():
            warn(f"after {time.monotonic() - self._start:.0f} s, {describe()}")
