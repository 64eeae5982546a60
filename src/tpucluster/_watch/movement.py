"""Whether this process moves.

JAX is asked first, and the interpreter only when JAX has been idle. A process moves when it:

1. starts a computation or compiles, on any thread, or is inside ``may_take``;
2. has a thread, or child processes, that keep a tenth of a core busy; or
3. runs own code on a thread that is not a daemon, which by Python's own rule is the program's work.
"""

import datetime
import functools
import inspect
import math
import numbers
import time
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple, TypeVar, cast

from tpucluster import _stacks
from tpucluster._machine.processes import Descendants, thread_seconds
from tpucluster._settings import bad_argument, is_interactive
from tpucluster._stacks import ThreadFrames, location, place_of, places_of
from tpucluster._values.text import fitted
from tpucluster._watch.timing import Limits

F = TypeVar("F", bound=Callable[..., Any])

_BUSY_SHARE = 0.1  # Of a core. Pollers and heartbeats take far less.
_CHILDREN = 0  # In place of a thread's id.
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
# These run own code in pieces that are too short to be caught in the act.
_POOL_WORKER = ("concurrent.futures.thread", "_worker")
_LOOP_TURN = ("asyncio.base_events", "_run_once")

_computed_at = -math.inf
_allowances: dict[object, float] = {}  # When each open block of may_take() runs out.
_calls: dict[int | None, FrameType] = {}  # Kept for one tick, and only while nothing moves.


class Runtime:
    """What JAX can tell of this process. This one tells nothing."""

    def start(self) -> bool:
        """From now on, call ``note_computation``. False if computations will go unseen."""
        return True

    def has_unfinished_computation(self) -> bool:
        return False

    def sigterm_time(self, *, may_wait: bool) -> str:
        """When any process of the job got SIGTERM, if one has."""
        return ""


def seconds_since_computation() -> float | None:
    return None if _computed_at < 0 else time.monotonic() - _computed_at


def note_computation(*_: object) -> None:
    """It runs in every step of the job, so it does no more than this."""
    global _computed_at
    _computed_at = time.monotonic()
    _calls.clear()


class may_take:
    """For at most ``seconds``, this process counts as moving, and so does a wait for it.

    Use it in a ``with`` statement or as a decorator, on any thread, around an upload, a wait for a
    checkpoint or one long computation. It nests, and does nothing without a watch.
    """

    __module__ = "tpucluster"

    def __init__(self, seconds: float | datetime.timedelta) -> None:
        value = seconds.total_seconds() if isinstance(seconds, datetime.timedelta) else seconds
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if not is_number or not 0 < value < math.inf:
            fix = "Give a positive, finite number of seconds, as in may_take(600)."
            raise bad_argument("The argument seconds of may_take()", seconds, fix)
        self._seconds = float(value)
        self._keys: list[object] = []

    def __enter__(self) -> None:
        _allowances[key := object()] = time.monotonic() + self._seconds
        self._keys.append(key)

    def __exit__(self, *exc_info: object) -> None:
        del _allowances[self._keys.pop()]

    def __call__(self, function: F) -> F:
        def call(*args: Any, **kwargs: Any) -> Any:
            with may_take(self._seconds):
                return function(*args, **kwargs)

        async def await_call(*args: Any, **kwargs: Any) -> Any:
            with may_take(self._seconds):
                return await function(*args, **kwargs)

        wrapper = await_call if inspect.iscoroutinefunction(function) else call
        return cast(F, functools.wraps(function)(wrapper))


class Sign(NamedTuple):
    """The process has moved since ``at``. Without a ``mover``, that only cannot be ruled out."""

    at: float
    mover: str = ""
    is_computing: bool = False
    is_excused: bool = False


class _Look(NamedTuple):
    at: float
    used: dict[int | None, float]  # The CPU seconds of each thread, and of the children.
    positions: dict[int | None, list[tuple[int, int]]]  # Of each working thread's own frames.


class Movement:
    def __init__(self, limits: Limits, runtime: Runtime) -> None:
        self._limits, self._runtime, self._children = limits, runtime, Descendants()
        self._last: _Look | None = None
        self._window: _Look | None = None  # From which the share of a core is measured.

    def look(self, now: float) -> Sign | None:
        """None if the process has not moved since the last look."""
        last, calls, self._last = self._last, dict(_calls), None
        _calls.clear()
        if not (self._limits.stall_warn or self._limits.stall_exit) or is_interactive():
            return Sign(now, "it does not look for stalls", is_computing=True)
        if now < max(list(_allowances.values()), default=0):
            return Sign(now, "it is inside may_take()", is_excused=True)
        if now - _computed_at < self._limits.idle:
            return Sign(_computed_at, "it computes", is_computing=True)
        threads = _stacks.program_threads()
        if any(_stacks.is_compiling(places_of(thread.innermost)) for thread in threads):
            return Sign(now, "it compiles", is_excused=True)
        working = [thread for thread in threads if not thread.is_daemon]
        used = {thread.native_id: thread_seconds(thread.native_id) for thread in threads}
        used[_CHILDREN] = self._children.cpu_seconds()
        look = self._last = _Look(now, used, {t.native_id: _position(t) for t in working})
        if last is None or self._window is None or _computed_at > last.at:
            sign: Sign | None = Sign(_computed_at)
        else:
            sign = self._busy(threads, self._window, look) or self._ran(working, last, look, calls)
        if sign is not None or (self._window and now - self._window.at >= self._limits.still):
            self._window = look
        if sign is None or not sign.mover:
            _calls.update((t.native_id, call) for t in working if (call := _call_under_way(t)[1]))
        return sign

    def close(self) -> None:
        _calls.clear()

    def _busy(self, threads: list[ThreadFrames], start: _Look, look: _Look) -> Sign | None:
        """Over a long window, so that a heartbeat's short burst does not count."""
        least = _BUSY_SHARE * max(self._limits.still, look.at - start.at)
        busy = {key for key, used in look.used.items() if used - start.used.get(key, 0) >= least}
        for thread in threads:
            if thread.native_id in busy:
                return Sign(look.at, _words_for(thread, "keeps a core busy"))
        return Sign(look.at, "its child processes keep a core busy") if _CHILDREN in busy else None

    def _ran(
        self, working: list[ThreadFrames], last: _Look, look: _Look, calls: dict[Any, FrameType]
    ) -> Sign | None:
        sign, is_waiting = None, functools.cache(self._runtime.has_unfinished_computation)
        for thread in working:
            key, (may_run_own_code, call) = thread.native_id, _call_under_way(thread)
            has_run = look.positions[key] != last.positions.get(key, [])
            if not has_run and may_run_own_code and look.used[key] != last.used.get(key):
                if call is None:  # It is in C, where JAX's wait for a result polls for signals.
                    has_run = not is_waiting()
                elif key in calls:
                    has_run = call is not calls[key]
                else:
                    sign = Sign(last.at)
            if has_run:
                return Sign(last.at, _words_for(thread, "runs"))
        return sign


def _position(thread: ThreadFrames) -> list[tuple[int, int]]:
    frames = (frame for frame, _ in traceback.walk_stack(thread.innermost))
    return [(id(frame.f_code), frame.f_lasti) for frame in frames if place_of(frame).is_own]


def _call_under_way(thread: ThreadFrames) -> tuple[bool, FrameType | None]:
    """Whether the thread may run own code, and a frame that must return before it can.

    Only the frame itself will do, since a later call's frame may well have the same id.
    """
    call = turn = None
    # An event loop's pool is judged by its loop, since Orbax polls through one.
    pool = None if thread.name.startswith("asyncio_") else _POOL_WORKER
    for frame, _ in traceback.walk_stack(thread.innermost):
        place = place_of(frame)
        if place.is_own or (place.module, frame.f_code.co_name) == pool:
            return True, turn or call
        if (place.module, frame.f_code.co_name) == _LOOP_TURN:
            turn = frame
        elif not place.is_standard:
            turn = None  # That event loop is a library's, and so is its polling.
        if not frame.f_code.co_flags & _RESUMABLE:  # Such a frame outlives its caller's wait.
            call = frame
    return turn is not None, turn


def _words_for(thread: ThreadFrames, doing: str) -> str:
    where = location(places_of(thread.innermost))
    return f'its thread "{fitted(thread.name, 60)}" {doing} at {where}'
