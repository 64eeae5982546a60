"""What a Python process under `tpucluster run` does as it starts, so that any failure is seen.

This loads in every Python process of the command, so it imports next to nothing until one fails.
"""

import _thread
import os
import sys

from tpucluster._base.switches import SUPERVISOR

TYPE_CHECKING = False  # Type checkers honour the name; importing typing takes milliseconds.
if TYPE_CHECKING:
    from types import TracebackType


def start() -> None:
    """Send a crash's stack to the supervisor, and tell it of an exception that ends the program."""
    crash_file = os.environ.get(SUPERVISOR, "").partition(":")[2]
    if crash_file:
        _record_crashes(crash_file)
        sys.excepthook = _Excepthook()


class _Excepthook:
    """Tells of an exception that ends this process's main thread, and passes every call on."""

    def __init__(self) -> None:
        self._previous = sys.excepthook
        self._main_thread = (os.getpid(), _thread.get_ident())

    def __call__(self, kind: type, error: BaseException, trace: "TracebackType | None") -> None:
        is_main_thread = (os.getpid(), _thread.get_ident()) == self._main_thread
        if is_main_thread and error is getattr(sys, "last_value", None):
            tell_of(error)
        self._previous(kind, error, trace)


def tell_of(error: BaseException) -> None:
    """``error`` is ending the program. Nothing here may take its place."""
    try:
        from tpucluster._watch.exit.shell import this_process

        this_process.program_failed(error)
    except Exception:
        return  # The supervisor still sees the exit.


def _record_crashes(path: str) -> None:
    """faulthandler has one destination a process, so it is left to a user who has turned it on."""
    import faulthandler

    try:
        # A process may outlive its supervisor, whose pid then means something else.
        if not faulthandler.is_enabled() and "tpucluster-crash" in os.readlink(path):
            descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
            if descriptor > 2:
                faulthandler.enable(descriptor, all_threads=False)
            else:
                os.close(descriptor)  # It has taken the place of a closed standard stream.
    except OSError:
        return  # It runs as another user, or in another container.
