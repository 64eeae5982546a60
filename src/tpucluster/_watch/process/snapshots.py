"""Where this process's threads are, as files, lines and function names."""

import collections
import re
import threading
from itertools import takewhile

from tpucluster._base.text import LONGEST_NAME, fitted
from tpucluster._errors import Problem
from tpucluster._host import own_code
from tpucluster._host.own_code import JAX_PACKAGES, Origin, Place, location
from tpucluster._watch import computations, messages, running_threads
from tpucluster._watch.dead_children import dead_children
from tpucluster._watch.messages import DeadThread, Frame, Snapshot, Stack
from tpucluster._watch.process import source_lines
from tpucluster._watch.running_threads import ThreadPlaces

_FRAMES_OF_OTHERS = 4
_LIBRARY_FRAMES = 2
_BARRIER = re.compile("barrier|sync_global_")
_CHECKPOINT = re.compile("checkpoint|ckpt|save|array_serialization", re.IGNORECASE)
_INPUT_MODULES = re.compile(
    r"queue|selectors|socket(server)?|ssl|zmq\..*|multiprocessing\.(conn|queue).*"
)


class Snapshots:
    """Takes snapshots. Until it is closed, it also remembers the exceptions that end threads."""

    def __init__(self) -> None:
        self._dead = collections.deque[DeadThread](maxlen=messages.MOST_DEAD_THREADS)
        self._previous_hook = threading.excepthook
        threading.excepthook = self._remember

    def close(self) -> None:
        if threading.excepthook == self._remember:
            threading.excepthook = self._previous_hook

    def take(self, *, is_idle: bool, has_unfinished_computation: bool) -> Snapshot:
        """Source files are read only if the process ``is_idle``."""
        threads = running_threads.program_threads()
        if is_idle and threads:
            source_lines.read(each for each in threads[0].places if each.origin is Origin.OWN)
        main, *others = [_stack_of(thread) for thread in threads] or [Stack("", ())]
        telling = {stack for stack in others if stack.frames}
        ordered = sorted(telling, key=lambda stack: (not stack.is_own, str(stack)))
        return Snapshot(
            location=_location_of(threads),
            stacks=(main, *ordered[: messages.MOST_THREADS - 1]),
            dead_threads=tuple(self._dead),
            has_unfinished_computation=has_unfinished_computation,
            dead_children=dead_children(),
            is_at_checkpoint_barrier=any(
                _is_at_checkpoint_barrier(each.places) for each in threads
            ),
            waits_for_input=any(_waits_for_input(each.places) for each in threads[:1]),
        )

    def _remember(self, args: threading.ExceptHookArgs) -> None:
        error = args.exc_value
        if error is not None and not isinstance(error, SystemExit):
            text = f"{type(error).__name__}: {Problem.of(error).message}".rstrip(":. ")
            name = _shared_name(args.thread.name if args.thread else "unnamed")
            where = location(own_code.places_passed_by(error))
            self._dead.append(DeadThread(name, fitted(text, 300), where))
        self._previous_hook(args)


def _location_of(threads: list[ThreadPlaces]) -> str:
    """The main thread's location, unless only another thread runs own code."""
    for thread in threads:
        if any(place.origin is Origin.OWN for place in thread.places):
            return location(thread.places)
    return location(threads[0].places) if threads else ""


def _stack_of(thread: ThreadPlaces) -> Stack:
    """The thread's own code, or else the innermost frames of the library that it runs."""
    places = [place for place in thread.places if place.origin is not Origin.STANDARD]
    own = [place for place in places if place.origin is Origin.OWN]
    in_libraries = [place for place in places if place.package not in JAX_PACKAGES]
    shown = own or in_libraries[:_LIBRARY_FRAMES]
    half = (messages.MOST_FRAMES if thread.is_main else _FRAMES_OF_OTHERS) // 2
    if len(shown) > 2 * half:
        del shown[half:-half]  # Both ends tell processes apart.
    frames = tuple(
        Frame(
            place.path,
            place.line,
            fitted(place.function, LONGEST_NAME),
            source_lines.loops_around(place) if thread.is_main else None,
        )
        for place in reversed(shown)
    )
    is_compiling = thread.ident in computations.compiling_threads()
    doing = messages.COMPILING if is_compiling else _what_was_called(places)
    return Stack(_shared_name(thread.name), frames, doing, is_own=bool(own))


def _what_was_called(places: list[Place]) -> str:
    """Words for the library that own code has called. ``places`` are innermost first."""
    called = list(takewhile(lambda place: place.origin is not Origin.OWN, places))
    was_called_by_own_code = 0 < len(called) < len(places)
    if was_called_by_own_code and called[-1].package not in JAX_PACKAGES:
        return f"in {fitted(called[-1].package, LONGEST_NAME)}"
    if places and places[0].package in JAX_PACKAGES:
        return messages.WAITING_IN_JAX
    return ""


def _is_at_checkpoint_barrier(places: list[Place]) -> bool:
    names = [f"{place.module}.{place.function}" for place in places]
    return any(map(_BARRIER.search, names)) and any(map(_CHECKPOINT.search, names))


def _waits_for_input(places: list[Place]) -> bool:
    """Whether own code reads from a queue, a socket or its standard input."""
    called = list(takewhile(lambda place: place.origin is not Origin.OWN, places))
    if any(_INPUT_MODULES.fullmatch(place.module) for place in called):
        return True
    return not called and source_lines.reads_input(places[0])


def _shared_name(name: str) -> str:
    """A thread's name without the counters that Python adds, which differ from host to host."""
    return fitted(re.sub(r"(?<=^Thread)-\d+|(?<=Executor)-\d+|_\d+$", "", name), LONGEST_NAME)
