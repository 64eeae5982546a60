"""The threads that tpucluster starts. None of them keeps the process alive.

A thread that lasts is *hidden*: ``threading.enumerate()`` does not list it, because scripts join
every thread that it lists. A hidden thread must never call ``threading.current_thread()``, as
logging and ``Thread.join`` do, since that would list it. It leaves such work to ``call_within``,
whose ordinary thread lasts only as long as the call.
"""

import _thread
import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from itertools import chain, starmap
from types import BuiltinFunctionType
from typing import TypeVar

T = TypeVar("T")

_JOIN_SECONDS = 0.1

_hidden: dict[int, str] = {}  # The name of each, by its ident.


class HiddenThread:
    """A daemon thread that ``threading`` does not know of."""

    def __init__(self, name: str, work: Callable[[], object]) -> None:
        self._name = name
        self._work = work
        self._has_started = False
        self._has_ended = threading.Event()

    @property
    def is_alive(self) -> bool:
        return self._has_started and not self._has_ended.is_set()

    def start(self) -> bool:
        """Returns False if Python refuses, as 3.12 does once the main thread has ended."""
        with contextlib.suppress(RuntimeError):
            steps = chain(_hide_from_profilers(), starmap(self._run, [()]))
            _thread.start_new_thread(list, (steps,))
            self._has_started = True
        return self._has_started

    def join(self, seconds: float) -> None:
        if self._has_started:
            self._has_ended.wait(seconds)

    def _run(self) -> None:
        _hidden[threading.get_ident()] = self._name
        try:
            self._work()
        finally:
            _hidden.pop(threading.get_ident(), None)
            self._has_ended.set()


def _hide_from_profilers() -> Iterator[object]:
    """Steps that suspend profiling on the thread that takes them, before it has any frame.

    From Python 3.12, cProfile sees the calls of every thread, and mixes them up with the script's.
    """
    is_real_thread = isinstance(_thread.start_new_thread, BuiltinFunctionType)  # Not gevent's.
    if sys.version_info < (3, 12) or not is_real_thread:
        return iter(())
    import ctypes

    own_state = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))
    signature = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)
    suspend = signature(("PyThreadState_EnterTracing", ctypes.pythonapi))
    return map(suspend, starmap(own_state, [()]))


def hidden_threads() -> dict[int, str]:
    """The name of each hidden thread, by its ident."""
    return dict(_hidden)


def is_on_hidden_thread() -> bool:
    return threading.get_ident() in _hidden


def call_within(
    seconds: float, function: Callable[[], T], abort: Callable[[], None] | None = None
) -> T:
    """Call ``function``, or raise TimeoutError after ``seconds``.

    A DNS look-up takes no time-out and ignores Ctrl-C, so the call runs on a daemon thread, which
    can be left behind without keeping the process alive. ``abort`` asks it to return early.
    """
    results: list[T] = []
    errors: list[Exception] = []
    finished = threading.Event()

    def work() -> None:
        try:
            results.append(function())
        except Exception as error:
            errors.append(error)
        finally:
            finished.set()

    thread = threading.Thread(target=work, name="tpucluster-call", daemon=True)
    try:
        thread.start()
    except RuntimeError:  # Python 3.12 starts none once the main thread has ended.
        return function()
    in_time = False
    try:
        in_time = finished.wait(seconds)
    finally:
        if not in_time and abort is not None:
            abort()
        if not is_on_hidden_thread():
            thread.join(_JOIN_SECONDS)
    if not in_time:
        raise TimeoutError(f"no answer within {seconds:.3g} s")
    if errors:
        raise errors.pop()
    return results[0]


def attempt(action: Callable[[], object], seconds: float) -> bool:
    """Run ``action``, and return whether it came back in time and without an exception."""
    with contextlib.suppress(Exception):
        call_within(seconds, action)
        return True
    return False


def why_no_threads() -> str:
    """Why this process cannot serve sockets from a thread of its own, if it cannot."""
    for name in ("socket.socket", "select.select", "_thread.start_new_thread"):
        module, _, function_name = name.partition(".")
        function = getattr(sys.modules.get(module), function_name, None)
        library = (getattr(function, "__module__", "") or "").partition(".")[0]
        if library in ("gevent", "eventlet"):
            return f"{library} has patched {module}"
    probe = HiddenThread("probe", lambda: None)
    if not probe.start():
        return "Python will not start a thread now"
    probe.join(_JOIN_SECONDS)
    return ""


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_hidden.clear)
