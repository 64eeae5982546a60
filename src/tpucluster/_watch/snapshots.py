"""Where this process's threads are, as files, lines and function names."""

import collections
import re
import sys
import threading
from types import FrameType
from typing import NamedTuple

from tpucluster._errors import Problem
from tpucluster._own_code import JAX_PACKAGES, Place, location, places_of, places_passed_by
from tpucluster._threads import without_collector
from tpucluster._values.text import fitted
from tpucluster._watch import messages
from tpucluster._watch.messages import DeadThread, Frame, Snapshot, Stack

_COMPILER = ("jax._src.compiler", "jax._src.interpreters.mlir")
_FRAMES_OF_OTHERS = 4
_LIBRARY_FRAMES = 2


class Thread(NamedTuple):
    name: str
    native_id: int | None
    is_main: bool
    frame: FrameType


def program_threads() -> list[Thread]:
    """All but ours, the main one first. Drop them soon: a frame keeps its arrays alive."""
    known, main = {each.ident: each for each in threading.enumerate()}, threading.main_thread()
    frames = without_collector(sys._current_frames)
    del frames[threading.get_ident()]  # This very frame would be in a cycle with them.
    threads = [
        Thread(
            getattr(each, "name", "unnamed"), getattr(each, "native_id", None), each is main, frame
        )
        for ident, frame in frames.items()
        for each in [known.get(ident)]
    ]
    return sorted((t for t in threads if not is_ours(t.name)), key=lambda t: not t.is_main)


def is_ours(thread_name: str) -> bool:
    return thread_name.startswith("tpucluster-")


def is_compiling(places: list[Place]) -> bool:
    return any(place.namespace.get("__name__") in _COMPILER for place in places)


def current_location() -> str:
    """The main thread's, unless only another runs own code."""
    stacks = [places_of(thread.frame) for thread in program_threads()]
    with_own = (places for places in stacks if any(place.is_own for place in places))
    return location(next(with_own, stacks[0] if stacks else []))


class Snapshots:
    """From ``start()`` on, it remembers the exceptions that end threads."""

    def __init__(self) -> None:
        self._dead: collections.deque[DeadThread] = collections.deque(
            maxlen=messages.MOST_DEAD_THREADS
        )
        self._previous_hook = threading.excepthook

    def start(self) -> None:
        self._previous_hook, threading.excepthook = threading.excepthook, self._remember

    def stop(self) -> None:
        if threading.excepthook == self._remember:
            threading.excepthook = self._previous_hook

    def take(self) -> Snapshot:
        main, *others = [_stack_of(thread) for thread in program_threads()] or [Stack("", ())]
        telling = {stack for stack in others if stack.frames}
        ordered = sorted(telling, key=lambda stack: (not stack.is_own, str(stack)))
        return Snapshot((main, *ordered[: messages.MOST_THREADS - 1]), tuple(self._dead))

    def _remember(self, args: threading.ExceptHookArgs) -> None:
        if (error := args.exc_value) is not None and not isinstance(error, SystemExit):
            text = f"{type(error).__name__}: {Problem.of(error).message}".rstrip(":. ")
            name = _shared_name(args.thread.name if args.thread else "unnamed")
            self._dead.append(
                DeadThread(name, fitted(text, 300), location(places_passed_by(error)))
            )
        self._previous_hook(args)


def _stack_of(thread: Thread) -> Stack:
    places = [place for place in places_of(thread.frame) if not place.is_standard]
    own = [place for place in places if place.is_own]
    doing = ""
    if is_compiling(places):
        doing = messages.COMPILING
    elif places and places[0].package in JAX_PACKAGES:
        doing = "waiting in JAX"
    elif own and not places[0].is_own:
        doing = f"in {fitted(places[0].package, 40)}"
    shown = (
        own or [place for place in places if place.package not in JAX_PACKAGES][:_LIBRARY_FRAMES]
    )
    half = (messages.MOST_FRAMES if thread.is_main else _FRAMES_OF_OTHERS) // 2
    if len(shown) > 2 * half:
        del shown[half:-half]  # Both ends tell processes apart.
    frames = (Frame(p.path, p.line or 0, fitted(p.code.co_name, 40)) for p in reversed(shown))
    return Stack(_shared_name(thread.name), tuple(frames), doing, bool(own))


def _shared_name(name: str) -> str:
    """Without the counters that Python adds, which differ from host to host."""
    return fitted(re.sub(r"(?<=^Thread)-\d+|(?<=Executor)-\d+|_\d+$", "", name), 40)
