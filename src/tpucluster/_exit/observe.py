"""The hooks that see this process end. They give facts, and decide nothing.

No one hook sees every ending. From Python 3.12, ``sys.monitoring`` shows any exception that leaves
the program's outermost frame. Before that there are ``sys.excepthook`` (or ``sys.last_value``, if a
library has replaced the hook), the wrapper of ``sys.exit``, and a finalizer in a child of
``multiprocessing``. Python calls ``threading._shutdown`` once it has printed the exception, and
that returns when the other threads have ended.
"""

import atexit
import sys
import threading
import traceback
from collections.abc import Callable
from types import CodeType, FrameType, TracebackType
from typing import Any, NamedTuple, Protocol

from tpucluster._exit import sys_exit
from tpucluster._log import log
from tpucluster._own_code import Place, places_passed_by
from tpucluster._threads import without_collector
from tpucluster._values import monitoring

_threading: Any = threading


class Ending(NamedTuple):
    """The exception that ends the program, which may be a SystemExit, and where it came from."""

    error: BaseException
    places: list[Place]

    @classmethod
    def by(cls, error: BaseException) -> "Ending":
        return cls(error, places_passed_by(error))


class Listener(Protocol):
    def program_ended(self, ending: Ending) -> None:
        """Comes at most once, and not for a program that simply returns."""

    def exception_printed(self) -> None:
        """Python has called the hook for an exception, and the hook has returned."""

    def threads_ended(self) -> None:
        """The program and its non-daemon threads are over."""

    def exiting(self) -> None:
        """Just ahead of JAX's exit barrier, or of the exit where there is none."""

    def skipping_shutdown(self) -> None:
        """A forked child is about to exit, whether or not JAX has shut down."""


class Observers:
    def __init__(self, listener: Listener) -> None:
        self.main_has_ended = threading.Event()  # And its exception has been printed.
        self.is_on = False
        self._listener = listener
        self._outermost: FrameType | None = None
        self._previous_hook, self._join_threads = sys.excepthook, _threading._shutdown
        self._has_ended = self._has_finalized = self._have_threads_ended = False

    def start(self) -> None:
        self._outermost = _outermost_frame()
        atexit.unregister(self._at_exit)
        atexit.register(self._at_exit)  # Later than JAX's, and so run before it.
        if self.is_on:
            return
        self.is_on = True
        self._previous_hook, sys.excepthook = sys.excepthook, self._excepthook
        self._join_threads, _threading._shutdown = _threading._shutdown, self._shutdown
        if monitoring.is_available():
            monitoring.listen("PY_UNWIND", self._unwinding)
            monitoring.switch("PY_UNWIND", on=True)
        else:
            sys_exit.wrap()
        if is_multiprocessing_child():
            from multiprocessing.util import Finalize

            Finalize(None, self._finalize, exitpriority=1 << 20)

    def stop(self) -> None:
        """For good. A hook that someone else has wrapped since stays, and passes calls on."""
        if self.is_on and monitoring.is_available():
            monitoring.switch("PY_UNWIND", on=False)
        atexit.unregister(self._at_exit)
        if sys.excepthook == self._excepthook:
            sys.excepthook = self._previous_hook
        if _threading._shutdown == self._shutdown:
            _threading._shutdown = self._join_threads
        self.is_on, self._outermost = False, None

    def look_for_uncaught(self) -> None:
        """Python keeps an uncaught exception from before it calls the hook, whoever's that is."""
        error = getattr(sys, "last_value", None)  # Prompts and test runners set it too.
        trace = getattr(error, "__traceback__", None)
        if error is not None and trace is not None and trace.tb_frame is self._outermost:
            self._end(Ending.by(error))

    def _unwinding(self, code: CodeType, offset: int, error: BaseException) -> None:
        outermost = self._outermost
        if outermost and code is outermost.f_code and sys._getframe(1) is outermost:
            self._end(Ending.by(error))

    def _excepthook(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        is_pythons_call = sys._getframe().f_back is None and self._outermost is not None
        if is_pythons_call:
            self._end(Ending.by(error))
        self._previous_hook(kind, error, trace)
        if is_pythons_call:
            self._tell(self._listener.exception_printed)

    def _shutdown(self) -> None:
        self._look_back()
        self.main_has_ended.set()
        self._join_threads()
        self._have_threads_ended = True
        self._tell(self._listener.threads_ended)
        self._end_forked_child()

    def _at_exit(self) -> None:
        self.main_has_ended.set()
        self._tell(self._listener.exiting)

    def _finalize(self) -> None:
        """By Python's release, it runs while the child's exception is handled, or last of all."""
        if (error := sys.exc_info()[1]) is not None:
            self._end(Ending.by(error))
        self._has_finalized = True
        self._end_forked_child()

    def _end_forked_child(self) -> None:
        if self._has_finalized and self._have_threads_ended:
            import multiprocessing

            if multiprocessing.get_start_method(allow_none=True) != "spawn":
                self._tell(self._listener.exiting)
                self._tell(self._listener.skipping_shutdown)

    def _look_back(self) -> None:
        self.look_for_uncaught()
        if (call := sys_exit.final_call()) and call.outermost is self._outermost:
            leaving = SystemExit(call.code)
            leaving.__context__ = call.handled
            self._end(Ending(leaving, [Place(*each) for each in call.places]))

    def _end(self, ending: Ending) -> None:
        if not self._has_ended:
            self._has_ended = True
            self._tell(lambda: self._listener.program_ended(ending))

    def _tell(self, event: Callable[[], None]) -> None:
        try:
            if self.is_on:
                event()
        except Exception:
            log.exception("tpucluster: the watch broke down")


def is_multiprocessing_child() -> bool:
    module = sys.modules.get("multiprocessing.process")
    return module is not None and module.parent_process() is not None


def is_interactive() -> bool:
    """At a prompt or in a notebook, an exception ends nothing and standing still is normal."""
    return hasattr(sys, "ps1") or bool(sys.flags.inspect)


def _outermost_frame() -> FrameType | None:
    """The frame that an exception has to leave to end the program."""
    innermost = without_collector(sys._current_frames).get(threading.main_thread().ident or 0)
    if innermost is None or is_interactive():
        return None
    for frame, _ in traceback.walk_stack(innermost):
        caller = frame.f_back
        if caller and caller.f_code.co_name == "_bootstrap" and is_multiprocessing_child():
            return frame  # Whatever leaves it is caught there, and becomes the child's status.
    return frame if frame.f_code.co_name in sys_exit.OUTERMOST_NAMES else None
