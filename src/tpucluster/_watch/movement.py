"""Whether this process has run any of its own code, on any thread, since it was last looked at.

Sampled frames alone cannot tell: a tight jitted loop is nearly always at the same instruction. From
Python 3.12, an event that fires once says so exactly. Before that, each thread's CPU clock says
whether it ran at all, and two marks say whether that was more than a library's polling.
"""

import contextlib
import inspect
import sys
import threading
import time
import traceback
from types import CodeType, FrameType

from tpucluster._own_code import place_of, places_of
from tpucluster._values import monitoring
from tpucluster._watch.snapshots import Thread, is_compiling, is_ours, program_threads

_BUSY_SHARE = 0.01  # Of a core. Polling takes far less.
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

_main_has_not_run: set[bool] = set()  # Never freed, since Python may still hold its address.


class Movement:
    def __init__(self, now: float, long_wait: float) -> None:
        self._signal = _Events() if monitoring.is_available() else _Clocks()
        self._since, self._long_wait = now, long_wait
        self._positions: set[tuple[int, int]] = set()

    def seconds_still(self, now: float) -> float:
        """Call it regularly. A compile is no stall, and nor is having no own code under way."""
        threads = program_threads()
        own = [frame for thread in threads for frame in _own_frames(thread)]
        before, self._positions = self._positions, {(id(f.f_code), f.f_lasti) for f in own}
        is_long = now - self._since >= self._long_wait
        has_run = self._signal.has_run(threads, {frame.f_code for frame in own}, is_long)
        is_busy = any(is_compiling(places_of(thread.frame)) for thread in threads)
        if has_run or is_busy or not own or before != self._positions:
            self._since = now
        return now - self._since

    def close(self) -> None:
        self._signal.close()


class _Events:
    def __init__(self) -> None:
        self._armed: set[CodeType] = set()
        self._has_run, self._watches_calls = True, False
        monitoring.listen("LINE", self._ran)
        monitoring.listen("JUMP", self._ran)
        monitoring.listen("PY_START", self._called)

    def has_run(self, threads: list[Thread], codes: set[CodeType], is_long: bool) -> bool:
        has_run, self._has_run = self._has_run, False
        if has_run or codes != self._armed:
            self.close()
            self._armed = codes
            for code in codes:
                monitoring.set_events_of(code, "LINE", "JUMP")
        elif is_long and not self._watches_calls:
            # For own code that a library calls. It is a change to all code, and so comes late.
            self._watches_calls = True
            monitoring.switch("PY_START", on=True)
        return has_run

    def close(self) -> None:
        for code in self._armed:
            monitoring.set_events_of(code)
        if self._watches_calls:
            self._watches_calls = False
            monitoring.switch("PY_START", on=False)

    def _ran(self, *_: object) -> None:
        if not is_ours(threading.current_thread().name):  # Ours may call the user's log handler.
            self.close()
            self._has_run = True

    def _called(self, *_: object) -> object:
        if not place_of(sys._getframe(1)).is_own:
            return monitoring.DISABLE
        self._ran()
        return None


class _Clocks:
    def __init__(self) -> None:
        self._used: dict[int | None, float | None] = {}
        self._looked_at = time.monotonic()

    def has_run(self, threads: list[Thread], codes: set[CodeType], is_long: bool) -> bool:
        before, self._used = self._used, {t.native_id: _cpu_seconds(t.native_id) for t in threads}
        elapsed, self._looked_at = time.monotonic() - self._looked_at, time.monotonic()
        has_run = False
        for thread in threads:
            then, now = before.get(thread.native_id), self._used[thread.native_id]
            used = None if then is None or now is None else now - then
            if used != 0:
                has_run |= (used or 0) >= _BUSY_SHARE * elapsed or _may_have_run_own_code(thread)
        return has_run

    def close(self) -> None:
        pass


def _own_frames(thread: Thread) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_stack(thread.frame) if place_of(frame).is_own]


def _cpu_seconds(native_id: int | None) -> float | None:
    """By Linux's number for the clock: asking pthreads for it can crash if the thread has gone."""
    with contextlib.suppress(OSError):
        return time.clock_gettime(~native_id << 3 | 6) if native_id else None
    return None


def _may_have_run_own_code(thread: Thread) -> bool:
    """Of a thread that has used a little CPU."""
    callee = None
    for frame, _ in traceback.walk_stack(thread.frame):
        if place_of(frame).is_own:
            break
        if not frame.f_code.co_flags & _RESUMABLE:  # Such a frame outlives its caller's wait.
            callee = frame
    else:
        return False
    if callee is None:
        return not thread.is_main or _main_has_run_bytecode()
    # Own code has not run if it is still in the same call. A reference would keep arrays alive,
    # and an id may be used again, so the call's frame is marked where only a tracer looks.
    is_same_call = callee.f_trace is _mark
    if callee.f_trace is None:
        callee.f_trace = _mark
    return not is_same_call


def _mark(*_: object) -> None:
    return None


def _main_has_run_bytecode() -> bool:
    """Python makes a pending call only between bytecodes, and not as JAX polls for signals."""
    import ctypes

    if _main_has_not_run:
        return False
    _main_has_not_run.add(True)
    api = ctypes.pythonapi
    if api.Py_AddPendingCall(api.PySet_Clear, ctypes.py_object(_main_has_not_run)):
        _main_has_not_run.clear()  # Its queue is full.
    return True
