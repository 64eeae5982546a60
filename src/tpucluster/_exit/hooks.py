"""The hooks that see this process end. They give facts, and decide nothing.

None of them runs while the program works. When an exception ends it, Python calls
``sys.excepthook``, or reads ``code`` if that is a SystemExit. It does both without a caller's
frame, unlike any script. Then it calls ``threading._shutdown``, which returns when the other
threads have ended. In a child of ``multiprocessing``, that library does Python's part.

An exception becomes text and numbers at once. Keeping it would keep generators open, and their
``finally`` blocks may be what stops a thread that Python waits for.
"""

import atexit
import builtins
import gc
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from types import FrameType, TracebackType
from typing import Any

from tpucluster._errors import Problem, TpuClusterError
from tpucluster._exit.machine import Ending, Event, ExitMachine
from tpucluster._exit.report import BRING_UP, Report
from tpucluster._log import never_failing
from tpucluster._machine.tpu import may_pass
from tpucluster._settings import is_interactive
from tpucluster._stacks import location, places_passed_by

_MAX_CAUSES = 10
_INTERRUPTED = 130  # What a shell shows for Ctrl-C.
_OUTERMOST = ("<module>", "_run_module_as_main")  # The frame of a script, and of python -m.
_EXIT_CODE: Any = vars(SystemExit)["code"]


class ExitHooks:
    def __init__(self, step: Callable[[Event], None]) -> None:
        self.main_has_ended = threading.Event()  # And its exception has been printed.
        self.is_on = False
        self._step = step
        self._replaced: dict[str, tuple[Any, Any, Any]] = {}  # The owner, the original and ours.
        self._has_ended = self._has_finalized = self._have_threads_ended = False

    def start(self) -> None:
        atexit.unregister(self._at_exit)
        atexit.register(self._at_exit)  # Later than JAX's, and so run before it.
        if self.is_on:
            return
        self.is_on = True
        self._replace(sys, "excepthook", self._excepthook)
        self._replace(threading, "_shutdown", self._shutdown)
        _set_exit_code(property(self._read_exit_code, _EXIT_CODE.__set__, _EXIT_CODE.__delete__))
        if is_multiprocessing_child():
            from multiprocessing.util import Finalize

            self._replace(traceback, "print_exc", self._print_exc)
            Finalize(None, self._finalize, exitpriority=1 << 20)

    def stop(self) -> None:
        """For good. A hook that someone else has wrapped since stays, and passes calls on."""
        self.is_on = False
        atexit.unregister(self._at_exit)
        _set_exit_code(_EXIT_CODE)
        for name, (owner, original, ours) in self._replaced.items():
            if getattr(owner, name) is ours:
                setattr(owner, name, original)

    def look_for_uncaught(self) -> None:
        """For when a library has replaced our excepthook."""
        if (error := uncaught_exception()) is not None:
            self._end(error)

    def _replace(self, owner: Any, name: str, ours: Any) -> None:
        self._replaced[name] = (owner, getattr(owner, name), ours)
        setattr(owner, name, ours)

    def _read_exit_code(self, error: SystemExit) -> Any:
        if _ends_program(sys._getframe().f_back):
            self._end(error)
        return _EXIT_CODE.__get__(error)

    def _excepthook(self, kind: type, error: BaseException, trace: TracebackType | None) -> None:
        if is_final := _ends_program(sys._getframe().f_back):
            self._end(error)
        self._replaced["excepthook"][1](kind, error, trace)
        if is_final:
            self._tell(ExitMachine.exception_printed)

    def _print_exc(self, *args: Any, **kwargs: Any) -> None:
        if (error := sys.exc_info()[1]) is not None and _ends_program(sys._getframe(1)):
            self._end(error)
        self._replaced["print_exc"][1](*args, **kwargs)

    def _shutdown(self) -> None:
        self.look_for_uncaught()
        _set_exit_code(_EXIT_CODE)
        self.main_has_ended.set()
        self._replaced["_shutdown"][1]()
        self._have_threads_ended = True
        self._tell(ExitMachine.threads_ended)
        self._end_forked_child()

    def _at_exit(self) -> None:
        self.main_has_ended.set()
        self._tell(ExitMachine.exiting)

    def _finalize(self) -> None:
        """Python's release decides whether this comes before or after the threads have ended."""
        self._has_finalized = True
        self._end_forked_child()

    def _end_forked_child(self) -> None:
        if self._has_finalized and self._have_threads_ended:
            import multiprocessing

            if multiprocessing.get_start_method(allow_none=True) != "spawn":
                self._tell(ExitMachine.exiting)
                self._tell(ExitMachine.skipping_shutdown)

    def _end(self, error: BaseException) -> None:
        if not self._has_ended:
            self._has_ended = True
            self._tell(lambda machine: machine.program_ended(describe(error)))

    def _tell(self, event: Event) -> None:
        with never_failing():
            if self.is_on:
                self._step(event)


def describe(error: BaseException) -> Ending | None:
    """None for a clean exit."""
    status = _INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
    if isinstance(error, SystemExit):
        status = error.code % 256 if isinstance(error.code, int) else int(error.code is not None)
    if status == 0:
        return None
    causes = list(_causes(error))
    ours = next((each for each in causes if isinstance(each, TpuClusterError)), None)
    cause = next(filter(_speaks_for_itself, causes), error)
    problem = Problem.of(cause)
    if isinstance(cause, SystemExit) and isinstance(cause.code, int):
        problem.cause = str(status)
    problem.retryable = status == 1 and any(map(_may_pass, causes))
    where = location(places_passed_by(cause) or places_passed_by(error))
    bring_up = Report.of_error(ours, BRING_UP) if ours else None
    return Ending(type(cause).__name__, problem, where, status, bring_up)


def uncaught_exception() -> BaseException | None:
    """Python keeps it from before it calls the hook. Prompts and test runners keep one too."""
    error = getattr(sys, "last_value", None)
    frame = getattr(getattr(error, "__traceback__", None), "tb_frame", None)
    is_outermost = frame and frame.f_back is None and frame.f_code.co_name in _OUTERMOST
    return error if is_outermost and not is_interactive() else None


def is_multiprocessing_child() -> bool:
    module = sys.modules.get("multiprocessing.process")
    return module is not None and module.parent_process() is not None


def _ends_program(caller: FrameType | None) -> bool:
    if caller is None:
        return not is_interactive()
    name = (caller.f_globals.get("__name__"), caller.f_code.co_name)
    return name == ("multiprocessing.process", "_bootstrap")


def _set_exit_code(attribute: object) -> None:
    """Python has no hook for a SystemExit, and refuses ``setattr`` on a built-in type.

    The other way to see one, ``sys.monitoring``, runs at every exception and can swallow Ctrl-C.
    """
    (attributes,) = gc.get_referents(vars(SystemExit))
    if (before := attributes["code"]) is not attribute:
        attributes["code"] = attribute
        (vars(sys).get("_clear_internal_caches") or vars(sys)["_clear_type_cache"])()
        del before  # Only now, since the cache of attributes pointed at it.


def _causes(error: BaseException) -> Iterator[BaseException]:
    """Hydra, click and absl call ``sys.exit`` while they handle the real exception."""
    for _ in range(_MAX_CAUSES):
        yield error
        handled = error.__context__ if isinstance(error, SystemExit) else None
        if (inner := next(iter(_members(error)), None) or error.__cause__ or handled) is None:
            return
        error = inner


def _may_pass(error: BaseException) -> bool:
    is_jaxs = type(error).__name__ in ("JaxRuntimeError", "XlaRuntimeError")
    return may_pass(Problem.of(error).message) if is_jaxs else Problem.of(error).retryable


def _speaks_for_itself(error: BaseException) -> bool:
    """Unlike a bare status or a group, which only stands for what is behind it."""
    return not isinstance(error.code, int) if isinstance(error, SystemExit) else not _members(error)


def _members(error: BaseException) -> tuple[BaseException, ...]:
    is_group = isinstance(error, getattr(builtins, "BaseExceptionGroup", ()))
    return getattr(error, "exceptions", ()) if is_group else ()
