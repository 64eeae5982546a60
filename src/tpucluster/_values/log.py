"""Logging and flushing from a background thread, whatever the main thread is stuck holding.

It may hold the lock of a log handler or of a stream for good. So the attempt runs on a thread that
can be left behind, and a line that does not get out is written straight to the descriptor.
"""

import contextlib
import logging
import os
import sys
from collections.abc import Callable

from tpucluster._values.deadline import call_within

_log = logging.getLogger("tpucluster")

_LOG_SECONDS = 0.25
_FLUSH_SECONDS = 0.5


def say(line: str) -> None:
    if not attempt(lambda: _log.warning("tpucluster: %s", line), _LOG_SECONDS):
        attempt(lambda: os.write(2, f"tpucluster: {line}\n".encode()), _LOG_SECONDS)


def flush_output() -> None:
    attempt(lambda: sys.stdout.flush(), _FLUSH_SECONDS)
    attempt(lambda: sys.stderr.flush(), _FLUSH_SECONDS)
    attempt(logging.shutdown, _FLUSH_SECONDS)


def attempt(action: Callable[[], object], seconds: float) -> bool:
    """Whether ``action`` returned in time."""
    with contextlib.suppress(Exception):
        try:
            call_within(seconds, action)
        except RuntimeError:
            action()  # Python 3.12 starts no thread once it is exiting, when no lock is held.
        return True
    return False
