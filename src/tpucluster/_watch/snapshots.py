"""Where this process's threads are, as files, lines and function names."""

import collections
import re
import threading
from itertools import takewhile

from tpucluster import _stacks
from tpucluster._errors import Problem
from tpucluster._stacks import JAX_PACKAGES, Place, ThreadFrames, location, places_of
from tpucluster._values.text import fitted
from tpucluster._watch import messages
from tpucluster._watch.messages import DeadThread, Frame, Snapshot, Stack

_FRAMES_OF_OTHERS = 4
_LIBRARY_FRAMES = 2


class Snapshots:
    """Until it is closed, it remembers the exceptions that end threads."""

    def __init__(self) -> None:
        self._dead = collections.deque[DeadThread](maxlen=messages.MOST_DEAD_THREADS)
        self._previous_hook, threading.excepthook = threading.excepthook, self._remember

    def close(self) -> None:
        if threading.excepthook == self._remember:
            threading.excepthook = self._previous_hook

    def take(self, *, is_computing: bool) -> tuple[str, Snapshot]:
        """The location too, which is the main thread's unless only another runs own code."""
        threads = [(thread, places_of(thread.innermost)) for thread in _stacks.program_threads()]
        with_own = (places for _, places in threads if any(place.is_own for place in places))
        where = location(next(with_own, threads[0][1] if threads else []))
        main, *others = [_stack_of(*each) for each in threads] or [Stack("", ())]
        telling = {stack for stack in others if stack.frames}
        ordered = sorted(telling, key=lambda stack: (not stack.is_own, str(stack)))
        in_orbax = ([p for p in places if p.package == "orbax"][:1] for _, places in threads)
        points = sorted(set(map(location, in_orbax)) - {""}) if main.doing == "in orbax" else []
        stacks = (main, *ordered[: messages.MOST_THREADS - 1])
        summary = fitted(" ".join(points), 400)
        return where, Snapshot(stacks, tuple(self._dead), is_computing, summary)

    def _remember(self, args: threading.ExceptHookArgs) -> None:
        if (error := args.exc_value) is not None and not isinstance(error, SystemExit):
            text = f"{type(error).__name__}: {Problem.of(error).message}".rstrip(":. ")
            name = _shared_name(args.thread.name if args.thread else "unnamed")
            where = location(_stacks.places_passed_by(error))
            self._dead.append(DeadThread(name, fitted(text, 300), where))
        self._previous_hook(args)


def _stack_of(thread: ThreadFrames, every_place: list[Place]) -> Stack:
    places = [place for place in every_place if not place.is_standard]
    own = [place for place in places if place.is_own]
    called, doing = list(takewhile(lambda place: not place.is_own, places)) if own else [], ""
    if _stacks.is_compiling(places):
        doing = messages.COMPILING
    elif called and called[-1].package not in JAX_PACKAGES:  # The library that own code called.
        doing = f"in {fitted(called[-1].package, 40)}"
    elif places and places[0].package in JAX_PACKAGES:
        doing = "waiting in JAX"
    shown = own or [p for p in places if p.package not in JAX_PACKAGES][:_LIBRARY_FRAMES]
    half = (messages.MOST_FRAMES if thread.is_main else _FRAMES_OF_OTHERS) // 2
    if len(shown) > 2 * half:
        del shown[half:-half]  # Both ends tell processes apart.
    frames = (Frame(p.path, p.line or 0, fitted(p.code.co_name, 40)) for p in reversed(shown))
    return Stack(_shared_name(thread.name), tuple(frames), doing, bool(own))


def _shared_name(name: str) -> str:
    """Without the counters that Python adds, which differ from host to host."""
    return fitted(re.sub(r"(?<=^Thread)-\d+|(?<=Executor)-\d+|_\d+$", "", name), 40)
