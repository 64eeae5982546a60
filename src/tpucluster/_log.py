"""The logger, which must never be what a process is stuck in.

A write to a full standard error blocks while it holds the stream's lock, and Python then hangs as
it exits. And the main thread may be stuck holding the lock of a log handler or of a stream.
"""

import contextlib
import logging
import os
import select

from tpucluster._threads import attempt

_ROOM_SECONDS = 1.0
_LOG_SECONDS = 0.25

log = logging.getLogger("tpucluster")


def say(text: str) -> None:
    """Log from a background thread. What does not get out is written straight to the descriptor."""
    if _has_room() and not attempt(lambda: log.warning("tpucluster: %s", text), _LOG_SECONDS):
        attempt(lambda: _has_room() and os.write(2, f"tpucluster: {text}\n".encode()), _LOG_SECONDS)


def _has_room(record: logging.LogRecord | None = None) -> bool:
    with contextlib.suppress(OSError):  # It is closed, and so cannot block.
        return bool(select.select([], [2], [], _ROOM_SECONDS)[1])
    return True


log.addFilter(_has_room)
