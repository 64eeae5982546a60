"""Giving this process another exit status, or ending it at once. Only a variable leads here."""

import logging
import os
import signal
import sys
import traceback
from collections.abc import Callable
from typing import NoReturn

from tpucluster._base.deadline import Deadline
from tpucluster._base.threads import attempt
from tpucluster._host.processes import die_of_sigint
from tpucluster._watch.exit.sys_exit import code_of

PRINT_SECONDS = 10.0  # For a script's own excepthook, which may send the exception somewhere.

_FLUSH_SECONDS = 0.5
_LOG_FLUSH_SECONDS = 6.0  # Google's handler allows itself 5 s.
_CHILD_SECONDS = 1.0


def set_status(status: int) -> None:
    """Have the C library exit with ``status``, once Python has finished in the normal way.

    An exit handler cannot change Python's status, and ``os._exit`` would skip the script's other
    handlers and leave its files unflushed.
    """
    import ctypes

    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc["_exit"], ctypes.c_void_p(status), None)


def exit_now(status: int, *, of_sigint: bool = False) -> NoReturn:
    """Exit without JAX's exit barrier, or any other exit handler.

    After Ctrl-C, Python dies of the signal, since only then does a shell stop its loop.
    """
    flush()
    attempt(_end_daemon_children, 2 * _CHILD_SECONDS)
    if of_sigint and status == 128 + signal.SIGINT:
        die_of_sigint()
    os._exit(status)


def flush() -> None:
    attempt(lambda: sys.stdout.flush(), _FLUSH_SECONDS)
    attempt(lambda: sys.stderr.flush(), _FLUSH_SECONDS)


def flush_logs() -> None:
    attempt(logging.shutdown, _LOG_FLUSH_SECONDS)


def print_error(error: BaseException | None, hook: Callable[..., object]) -> None:
    """Print it as Python would have, through ``hook`` if that works."""
    if isinstance(error, SystemExit):
        code = code_of(error)
        if not isinstance(code, int | None):
            attempt(lambda: print(code, file=sys.stderr), _FLUSH_SECONDS)
    elif error is not None:
        was_printed = attempt(lambda: hook(type(error), error, error.__traceback__), PRINT_SECONDS)
        if not was_printed:
            attempt(lambda: traceback.print_exception(error), _FLUSH_SECONDS)


def _end_daemon_children() -> None:
    """As at Python's own exit. One that was forked has inherited JAX's deafness to SIGTERM."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is None:
        return
    children = [child for child in multiprocessing.active_children() if child.daemon]
    patience = Deadline(_CHILD_SECONDS)
    for child in children:
        child.terminate()
    for child in children:
        child.join(patience.remaining())
        child.kill()
