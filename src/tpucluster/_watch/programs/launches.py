"""Which programs this process has launched, how often, and in which order.

JAX's hooks write here from the job's own threads. A program's first launch takes JAX's Python path,
which shows the program itself. Later ones show only the jitted function, so they are counted by its
name. A name that also runs on fewer hosts is therefore not counted.
"""

import collections
import contextlib
import re
import threading
import weakref
import zlib
from dataclasses import dataclass
from operator import methodcaller
from time import monotonic
from typing import Any
from weakref import ref

from tpucluster._base.text import fitted
from tpucluster._watch.computations import computed_at, note_computation
from tpucluster._watch.programs.messages import LONGEST_NAME, MOST_LAUNCHES
from tpucluster._watch.progress import listeners, note_launch

_MOST_PROGRAMS = 5000


@dataclass
class Compiled:
    """One program. It keeps nothing of JAX's alive."""

    name: str
    signature: str  # A digest of the shapes of all its arguments and results.
    shapes: list[str]  # Each of those once.
    call: "ref[Any]"  # JAX's ExecuteReplicated.
    is_from_thread: bool = False  # Its first launch was not the main thread's.
    body: str | None = None  # A digest. None until it is read, and empty if it cannot be.
    may_communicate: bool = True


_compiled = weakref.WeakKeyDictionary[Any, Compiled]()
_names: dict["ref[Any]", str] = {}  # Of jitted functions. A WeakKeyDictionary is too slow.
_launched: dict[tuple[str, str], Compiled] = {}  # In the order of their first launches.
_counts: dict[str, int] = {}
_latest = collections.deque[str](maxlen=MOST_LAUNCHES)
_uncounted: set[str] = set()
_are_counts_whole = True


def note_compiled(executable: Any, call: Any) -> None:
    """JAX has made ``call`` to launch that UnloadedMeshExecutable."""
    name = _plain(executable.name)
    if not _spans_every_host(executable):
        _uncounted.add(name)
        _counts.pop(name, None)
        return
    values = [*executable.input_avals, *executable.output_avals]
    shapes = [(getattr(each, "dtype", "token"), getattr(each, "shape", ())) for each in values]
    texts = {shape: f"{shape[0]}{list(shape[1])}" for shape in dict.fromkeys(shapes)}
    signature = digest(" ".join(map(texts.__getitem__, shapes)))
    _compiled[call] = Compiled(name, signature, list(texts.values()), ref(call))


def note_python_launch(call: Any) -> None:
    _note_any_launch()
    if call not in _compiled:
        return
    program = _compiled[call]
    name = program.name
    if (name, program.signature) not in _launched and len(_launched) < _MOST_PROGRAMS:
        program.is_from_thread = threading.get_ident() != threading.main_thread().ident
        _launched[name, program.signature] = program
    if name not in _uncounted:
        _counts.setdefault(name, 0)
        _count(name)


def note_quick_launch(function: Any, _args: object, _kwargs: object, _result: object) -> None:
    """JAX's post hook. It runs in every step, where each call of a function would show."""
    computed_at[0] = monotonic()
    try:
        name = _names[ref(function)]
        if name in _counts:
            _counts[name] += 1  # No call comes between these two, so no other thread does.
            _latest.append(name)
    except (KeyError, TypeError):
        _learn_and_count(function)
    if listeners:
        note_launch(function)


def note_unseen_launch() -> None:
    """jax_debug_nans has the post hook, which then does not show the function."""
    global _are_counts_whole
    _note_any_launch()
    _are_counts_whole = False


def so_far() -> tuple[list[Compiled], dict[str, int], list[str]]:
    """The programs, the count for each name and the latest launches, all of one moment."""
    copies: list[Any] = list(map(methodcaller("copy"), (_launched, _counts, _latest)))
    launched, counts, latest = copies
    return list(launched.values()), counts if _are_counts_whole else {}, list(latest)


def digest(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"


def _note_any_launch() -> None:
    note_computation()
    if listeners:
        note_launch()


def _spans_every_host(executable: Any) -> bool:
    devices = getattr(executable, "device_list", None) or executable.device_assignment
    if len(devices) == len(executable.xla_executable.local_devices()):
        return False
    everywhere = executable.backend.devices()
    return len(devices) == len(everywhere) or _hosts_of(devices) == _hosts_of(everywhere)


def _hosts_of(devices: Any) -> set[int]:
    return {device.process_index for device in devices}


def _learn_and_count(function: Any) -> None:
    """Only its state for pickle has the name that JAX gave it, if it was compiled ahead of time."""
    with contextlib.suppress(AttributeError, KeyError, TypeError):
        key = ref(function)
        weakref.finalize(function, _names.pop, key, None).atexit = False
        _names[key] = ""  # Before JAX 0.8, the state of a pmap has none.
        _names[key] = _plain(function.__getstate__()["function_name"])
        _count(_names[key])


def _count(name: str) -> None:
    with contextlib.suppress(KeyError):  # It is not counted.
        _counts[name] += 1
        _latest.append(name)


def _plain(name: str) -> str:
    """The function's own name, from any of JAX's spellings."""
    wrapped = re.fullmatch(r"\w+\((.*)\)/?", name)
    name = wrapped[1] if wrapped else name
    return "<unnamed>" if name.startswith("<un") else fitted(name, LONGEST_NAME)
