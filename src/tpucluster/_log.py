"""The logger, which must never be what a process is stuck in.

A write to a full standard error blocks while it holds the stream's lock, and Python then hangs as
it exits. And the main thread may be stuck holding the lock of a log handler or of a stream.
"""

import contextlib
import contextvars
import logging
import os
import select
import sys
from collections.abc import Iterator

from tpucluster._errors import ConfigurationError
from tpucluster._threads import attempt

_ROOM_SECONDS = 1.0
_LOG_SECONDS = 0.25

log = logging.getLogger("tpucluster")
is_muted = contextvars.ContextVar("is_muted", default=False)  # For work that nobody asked for.


def warn(text: object, kind: str = "warning", **facts: object) -> None:
    """One record. Each line has the prefix, since GKE stores a record's lines apart."""
    level = logging.DEBUG if is_muted.get() else logging.WARNING
    log.log(level, "%s", _prefixed(text), extra={"json_fields": {"kind": kind, **facts}})


def say(text: str, kind: str = "warning", **facts: object) -> None:
    """Warn from a background thread. What does not get out goes straight to the descriptor."""
    seconds = _LOG_SECONDS if _has_room() else _LOG_SECONDS + _ROOM_SECONDS
    if not attempt(lambda: warn(text, kind, **facts), seconds):
        attempt(lambda: _has_room() and os.write(2, f"{_prefixed(text)}\n".encode()), _LOG_SECONDS)


@contextlib.contextmanager
def never_failing() -> Iterator[None]:
    """A fault in the watch must not reach the job."""
    try:
        yield
    except ConfigurationError as error:
        warn(error)
    except Exception:
        log.exception("tpucluster: the watch broke down")


def _prefixed(text: object) -> str:
    return "\n".join(f"tpucluster: {line}" for line in str(text).split("\n"))


def _has_room() -> bool:
    with contextlib.suppress(OSError):  # It is closed, and so cannot block.
        return bool(select.select([], [2], [], _ROOM_SECONDS)[1])
    return True


def _avoid_full_stderr(record: logging.LogRecord) -> bool:
    """If standard error is full, only the handlers that write elsewhere get the record."""
    if _has_room():
        return True
    for handler in [*log.handlers, *(logging.root.handlers if log.propagate else ())]:
        writer = getattr(handler, "python_handler", handler)  # absl's has its stream there.
        is_elsewhere = getattr(writer, "stream", writer) not in (sys.stderr, sys.__stderr__)
        if is_elsewhere and record.levelno >= handler.level:
            handler.handle(record)
    return False


log.addFilter(_avoid_full_stderr)
