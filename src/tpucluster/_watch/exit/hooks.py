"""The hooks that see this program end. They give facts, and decide nothing.

None of them runs while the program works. Python calls ``sys.excepthook`` for an exception that
ends it, and reads the code of a ``sys.exit`` that does. It calls ``atexit``'s handlers once the
other threads have ended too. A child of ``multiprocessing`` has that library's finalizer as well.
"""

import atexit
import sys
import threading
from collections.abc import Callable
from types import FrameType, TracebackType

from tpucluster._base.interpreter import is_interactive, is_multiprocessing_child
from tpucluster._base.log import never_failing
from tpucluster._host.own_code import caller_location
from tpucluster._watch.exit import sys_exit

# The module and the function in which a script begins, and in which python -m does.
_OUTERMOST = (("__main__", "<module>"), ("runpy", "_run_module_as_main"))
_BEFORE_OTHER_FINALIZERS = 1 << 20


class ExitHooks:
    """Calls ``on_error`` with what ends the program, and ``on_exit`` once its threads have ended.

    Either may be called more than once.
    """

    def __init__(
        self, on_error: Callable[[BaseException], None], on_exit: Callable[[], None]
    ) -> None:
        self.is_on = False
        self._on_error = on_error
        self._on_exit = on_exit
        self._previous_hook = sys.__excepthook__

    def start(self) -> None:
        atexit.unregister(self.at_exit)
        atexit.register(self.at_exit)  # Later than JAX's, and so run before it.
        if self.is_on:
            return
        self.is_on = True
        self._previous_hook = sys.excepthook
        sys.excepthook = self._excepthook
        sys_exit.observe(threading.main_thread().ident, self)
        if is_multiprocessing_child():
            from multiprocessing.util import Finalize

            Finalize(None, self._finalize_child, exitpriority=_BEFORE_OTHER_FINALIZERS)

    def stop(self) -> None:
        """Stop for good. A hook that someone else has wrapped since stays, and passes calls on."""
        self.is_on = False
        atexit.unregister(self.at_exit)
        sys_exit.stop_observing()
        if sys.excepthook == self._excepthook:
            sys.excepthook = self._previous_hook

    @property
    def may_have_missed_an_error(self) -> bool:
        """Whether a library has replaced our excepthook, and an exception has been printed."""
        return sys.excepthook != self._excepthook and hasattr(sys, "last_value")

    def look_for_missed_error(self) -> None:
        error = uncaught_exception() if self.may_have_missed_an_error else None
        if error is not None:
            self._tell_of_error(error)

    def at_exit(self) -> None:
        self.look_for_missed_error()
        if self.is_on:
            with never_failing():
                self._on_exit()

    def _excepthook(self, kind: type, error: BaseException, trace: TracebackType | None) -> None:
        """Tell of an exception that ends the program, but not of one that is only printed."""
        is_from_python = sys._getframe().f_back is None or error is uncaught_exception()
        is_main_thread = threading.get_ident() == threading.main_thread().ident
        if is_from_python and is_main_thread:
            self._tell_of_error(error)
        self._previous_hook(kind, error, trace)

    def locate_caller(self) -> str:
        return caller_location()

    def exit_code_is_read(self, error: SystemExit, reader: FrameType | None) -> None:
        """Tell of an exit that ends the program. Python reads its code without a frame."""
        if reader is None or reader.f_globals.get("__name__") == "multiprocessing.process":
            self._tell_of_error(error)

    def _finalize_child(self) -> None:
        """See a child end. Up to Python 3.12.3 its exception is in flight, and threads run on."""
        error = sys.exc_info()[1]
        if error is not None:
            self._tell_of_error(error)
        if not skips_exit_handlers():
            return
        if threading.main_thread().is_alive():
            threading.Thread(target=self._exit_after_threads, name="tpucluster-exit").start()
        else:
            self.at_exit()

    def _exit_after_threads(self) -> None:
        for thread in other_working_threads():
            thread.join()
        self.at_exit()

    def _tell_of_error(self, error: BaseException) -> None:
        if self.is_on and not is_interactive():
            with never_failing():
                self._on_error(error)


def uncaught_exception() -> BaseException | None:
    """The exception that has ended the program. Test runners keep one in the same place."""
    error: BaseException | None = getattr(sys, "last_value", None)
    trace = getattr(error, "__traceback__", None)
    if trace is None:
        return None
    outermost = (trace.tb_frame.f_globals.get("__name__"), trace.tb_frame.f_code.co_name)
    return error if outermost in _OUTERMOST else None


def other_working_threads() -> list[threading.Thread]:
    """The threads, apart from this one, that Python would wait for before it exits."""
    return [
        thread
        for thread in threading.enumerate()
        if not thread.daemon and thread.ident != threading.get_ident() and thread.is_alive()
    ]


def skips_exit_handlers() -> bool:
    """Whether this is a child that ``multiprocessing`` has forked, and ends with ``os._exit``."""
    if not is_multiprocessing_child():
        return False
    return bool(sys.modules["multiprocessing"].get_start_method(allow_none=True) != "spawn")
