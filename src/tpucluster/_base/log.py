"""The logger, which must never change what a process does, nor be what it is stuck in.

A record runs the user's filters and handlers. Many call ``jax.process_index()``, which starts the
backend, and before JAX has connected that makes the process a job of one. So until then a warning
goes straight to standard error, and its record is held back.

A write to a full standard error blocks while it holds the stream's lock, and Python then hangs as
it exits. And the main thread may be stuck holding the lock of a log handler or of a stream.
"""

import collections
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
from typing import Any

from tpucluster._base.interpreter import is_interactive
from tpucluster._base.threads import attempt, is_on_hidden_thread
from tpucluster._errors import ConfigurationError

_ROOM_SECONDS = 1.0
_LOG_SECONDS = 0.25
_MOST_HELD = 200

log = logging.getLogger("tpucluster")
is_muted = contextvars.ContextVar("is_muted", default=False)  # For work that nobody asked for.
_holds_backend_lock = contextvars.ContextVar("holds_backend_lock", default=False)
_held = collections.deque[Callable[[], None]](maxlen=_MOST_HELD)
_may_run_handlers = False


def warn(text: object, kind: str = "warning", **facts: object) -> None:
    """Log one warning, with ``kind`` and ``facts`` as its json_fields."""
    level = logging.DEBUG if is_muted.get() else logging.WARNING
    _log(level, text, {"json_fields": {"kind": kind, **facts}})


def pass_to_handlers(text: object, kind: str, **facts: object) -> None:
    """Log a warning that standard error has already."""
    _log(logging.WARNING, text, {"json_fields": {"kind": kind, **facts}}, is_shown=True)


def info(text: object) -> None:
    _log(logging.INFO, text, {})


def debug(text: object) -> None:
    _log(logging.DEBUG, text, {})


def hold_records() -> None:
    """JAX is about to connect, so no handler may run."""
    global _may_run_handlers
    _may_run_handlers = False


def release_records() -> None:
    """JAX has connected, or the script has started a backend. Pass on what was held."""
    global _may_run_handlers
    _may_run_handlers = True
    with contextlib.suppress(IndexError):  # Another thread has taken the last.
        while _held:
            _run_handlers(_held.popleft())


@contextlib.contextmanager
def starting_backend() -> Iterator[None]:
    """This thread holds JAX's backend lock, for which a handler could wait for ever."""
    token = _holds_backend_lock.set(True)
    try:
        release_records()
        yield
    finally:
        _holds_backend_lock.reset(token)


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


def _log(level: int, text: object, extra: dict[str, Any], *, is_shown: bool = False) -> None:
    # Only the level silences us: dictConfig() and fileConfig() disable every logger in passing.
    if level < log.getEffectiveLevel() or level <= log.manager.disable:
        return
    # Each line has the prefix, since GKE stores a record's lines apart.
    lines = "\n".join(f"tpucluster: {line}" for line in str(text).split("\n"))
    deliver = functools.partial(_deliver, level, lines, extra, is_shown=is_shown)
    is_warning = level >= logging.WARNING
    if "jax" in sys.modules and not _may_run_handlers:
        _held.append(functools.partial(deliver, is_shown=is_warning))
    elif _run_handlers(deliver):
        return
    if is_shown:
        return
    if is_warning and is_on_hidden_thread():
        attempt(lambda: _write_directly(lines), _LOG_SECONDS)
    elif is_warning:
        _write_directly(lines)


def _run_handlers(deliver: Callable[[], None]) -> bool:
    """Returns whether they came back, in time and without an exception."""
    if is_on_hidden_thread() or _holds_backend_lock.get():
        return attempt(deliver, _LOG_SECONDS if _has_room() else _LOG_SECONDS + _ROOM_SECONDS)
    with contextlib.suppress(Exception):
        deliver()
        return True
    return False


def _deliver(level: int, lines: str, extra: dict[str, Any], *, is_shown: bool = False) -> None:
    """Make the record. If standard error is full or has it already, only other handlers get it."""
    log.disabled = False
    record = log.makeRecord(log.name, level, __file__, 0, "%s", (lines,), None, extra=extra)
    if not is_shown and _has_room():
        log.handle(record)
    elif log.filter(record):
        inherited = logging.root.handlers if log.propagate else []
        for handler in [*log.handlers, *inherited]:
            keeps_fields = is_shown and type(handler).__module__.startswith("google.cloud.")
            if level >= handler.level and (keeps_fields or not _writes_to_stderr(handler)):
                handler.handle(record)


def _write_directly(lines: str) -> None:
    """Write to the descriptor, since ``sys.stderr`` may be the user's code too."""
    with contextlib.suppress(OSError):
        if is_interactive():
            print(lines, file=sys.stderr)  # A notebook may show nothing else.
        elif _has_room():
            os.write(2, f"{lines}\n".encode(errors="backslashreplace"))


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
    stream = getattr(writer, "stream", writer)
    with contextlib.suppress(OSError):
        if stream in (sys.stdout, sys.__stdout__):  # As Hydra's does.
            return os.path.sameopenfile(1, 2)
    return stream in (sys.stderr, sys.__stderr__)
