"""Reading other threads' stacks, in a way that those threads cannot notice.

A frame that is held while its function returns keeps that function's locals alive, so that a file
stays unwritten or an array stays in memory. A loop in Python could lose the GIL with a frame in
hand. So each read is prepared as lazy, built-in steps, and one call runs them all. No bytecode runs
from taking the frames to letting them go, and so no other thread does.
"""

import gc
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import accumulate, chain, repeat, starmap, takewhile
from operator import attrgetter, methodcaller
from types import FrameType
from typing import NamedTuple, TypeVar

from tpucluster._base.threads import hidden_threads
from tpucluster._host.own_code import Place, place_at

T = TypeVar("T")
# The repr of a frame stands in for its f_code, since reading that runs the program's audit hooks.
_FRAME_REPR = re.compile(r"<frame at \w+, file (.*), line (-?\d+), code (.*)>", re.DOTALL)


class FrameCopy(NamedTuple):
    """What a picture needs of a frame."""

    file: str
    line: int
    function: str
    namespace: Mapping[str, object]  # Its globals.


class ThreadPlaces(NamedTuple):
    """Where one thread was at one moment."""

    ident: int
    name: str
    is_main: bool
    places: list[Place]  # Innermost first.


def program_threads() -> list[ThreadPlaces]:
    """Where all threads but ours are, the main one first."""
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    main = threading.main_thread().ident
    ours = {threading.get_ident(), *hidden_threads()}
    threads = []
    for ident in sorted(idents(), key=lambda ident: ident != main):
        name = names.get(ident, "unnamed")
        if ident in ours or name.startswith("tpucluster-"):
            continue
        if places := [place_at(*frame) for frame in stack_of(ident)]:
            threads.append(ThreadPlaces(ident, name, ident == main, places))
    return threads


def without_collector(read: Callable[[], T]) -> T:
    """Call ``read`` with the garbage collector off, on Pythons that may start it inside C code.

    In ``sys._current_frames``, 3.11.0 to 3.11.8 then hold a lock that freeing a ``threading.local``
    needs, which freezes the process (CPython issue 106883).
    """
    if sys.version_info >= (3, 12) or not gc.isenabled():
        return read()
    gc.disable()
    try:
        return read()
    finally:
        gc.enable()


def idents() -> list[int]:
    """All threads that run Python code, also those that ``threading`` does not know."""
    found: list[int] = []
    _in_one_call(partial(found.extend, chain.from_iterable(_innermost_frames())))
    return found


def stack_of(ident: int) -> list[FrameCopy]:
    """That thread's frames, innermost first. A thread that has ended has none."""
    innermost = map(methodcaller("get", ident), _innermost_frames())
    # The frame, its f_back, the f_back of that one, and so on until there is none.
    outwards = takewhile(bool, accumulate(chain(innermost, repeat("f_back")), getattr))
    frames: list[FrameType] = []
    reprs: list[str] = []
    namespaces: list[Mapping[str, object]] = []
    _in_one_call(
        partial(frames.extend, outwards),
        partial(reprs.extend, map(repr, frames)),
        partial(namespaces.extend, map(attrgetter("f_globals"), frames)),
        frames.clear,
    )
    return [
        FrameCopy(_unquoted(found[1]), max(0, int(found[2])), found[3], namespace)
        for text, namespace in zip(reprs, namespaces, strict=True)
        if (found := _FRAME_REPR.fullmatch(text))
    ]


def _innermost_frames() -> Iterator[dict[int, FrameType]]:
    """One call of ``sys._current_frames``, made only when its result is asked for."""
    return starmap(sys._current_frames, [()])


def _in_one_call(*steps: Callable[[], None]) -> None:
    without_collector(lambda: list(map(methodcaller("__call__"), steps)))


def _unquoted(literal: str) -> str:
    """The text whose repr that is."""
    return literal[1:-1].encode("latin-1", "backslashreplace").decode("unicode_escape")
