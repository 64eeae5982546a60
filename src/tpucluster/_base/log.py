"""The logger, which must never be what a process is stuck in.

A write to a full standard error blocks while it holds the stream's lock, and Python then hangs as
it exits. And the main thread may be stuck holding the lock of a log handler or of a stream.
"""

import contextlib
import contextvars
import functools
import logging
import os
import select
import sys
import time
import traceback
from collections.abc import Callable, Iterator

from tpucluster._base.threads import attempt, is_on_hidden_thread
from tpucluster._errors import ConfigurationError

_ROOM_SECONDS = 1.0
_LOG_SECONDS = 0.25

log = logging.getLogger("tpucluster")
is_muted = contextvars.ContextVar("is_muted", default=False)  # For work that nobody asked for.


def warn(text: object, kind: str = "warning", **facts: object) -> None:
    """Log one warning, with ``kind`` and ``facts`` as its json_fields.

    On one of our own threads, a line that does not get out in time goes straight to the descriptor.
    """
    fields = {"kind": kind, **facts}
    if is_muted.get():
        debug(_prefixed(text), json_fields=fields)
        return
    emit = functools.partial(log.warning, "%s", _prefixed(text), extra={"json_fields": fields})
    if not is_on_hidden_thread():
        emit()
        return
    seconds = _LOG_SECONDS if _has_room() else _LOG_SECONDS + _ROOM_SECONDS
    if not attempt(emit, seconds):
        attempt(lambda: _write_directly(text), _LOG_SECONDS)


def debug(text: str, **extra: object) -> None:
    """Log at the level DEBUG, from any thread."""
    emit = functools.partial(log.debug, "%s", text, extra=extra)
    if is_on_hidden_thread():
        attempt(emit, _LOG_SECONDS)
    else:
        emit()


@contextlib.contextmanager
def never_failing(part: str = "watch") -> Iterator[None]:
    """Log a fault of tpucluster's own, so that it does not reach the job."""
    try:
        yield
    except ConfigurationError as error:
        warn(error)
    except Exception:
        is_muted.set(False)
        warn(f"the {part} broke down\n{traceback.format_exc().rstrip()}")


def _prefixed(text: object) -> str:
    """Each line has the prefix, since GKE stores a record's lines apart."""
    return "\n".join(f"tpucluster: {line}" for line in str(text).split("\n"))


def _write_directly(text: object) -> None:
    if _has_room():
        os.write(2, f"{_prefixed(text)}\n".encode())


def _has_room() -> bool:
    """Whether standard error takes a line, now or within a second."""
    with contextlib.suppress(OSError):  # It is closed, and so cannot block.
        _, writable, _ = select.select([], [2], [], _ROOM_SECONDS)
        return bool(writable)
    return True


def _writes_to_stderr(handler: logging.Handler) -> bool:
    if hasattr(handler, "transport"):
        return False  # Google's has standard error as its stream, but sends over the network.
    writer = getattr(handler, "python_handler", handler)  # absl's has its stream there.
    return getattr(writer, "stream", writer) in (sys.stderr, sys.__stderr__)


def _avoid_full_stderr(record: logging.LogRecord) -> bool:
    """A filter. If standard error is full, only handlers that write elsewhere get the record."""
    if _has_room():
        return True
    inherited = logging.root.handlers if log.propagate else []
    for handler in [*log.handlers, *inherited]:
        if record.levelno >= handler.level and not _writes_to_stderr(handler):
            handler.handle(record)
    return False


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


log.addFilter(_avoid_full_stderr)
