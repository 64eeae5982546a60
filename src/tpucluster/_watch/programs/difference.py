"""The first difference between two ledgers.

Every host must launch the same programs in the same order. So of two hosts that agree, one has made
all the launches of the other, and perhaps some more since.
"""

import collections
import enum
from collections.abc import Sequence
from typing import NamedTuple

from tpucluster._base.text import counted
from tpucluster._watch.programs.messages import Ledger, Program

_MOST_SHAPES = 3
_MOST_COUNTS = 2


class Kind(enum.Enum):
    """What differs."""

    BODY = enum.auto()
    SHAPES = enum.auto()
    COUNT = enum.auto()
    PROGRAM = enum.auto()
    ORDER = enum.auto()
    ORDER_OF_THREADS = enum.auto()
    BEHIND = enum.auto()  # The first has done nothing that the second has not.
    AHEAD = enum.auto()


class Difference(NamedTuple):
    """What the first of two hosts has launched, and what the second has."""

    kind: Kind
    first: str
    second: str


class _Launches(NamedTuple):
    """A ledger's launches of those names that can be compared."""

    counts: dict[str, int]
    latest: list[str]

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    def as_at(self, total: int) -> "_Launches | None":
        """As they were when there had been that many; None if that is too long ago."""
        kept = len(self.latest) - (self.total - total)
        if kept < 0:
            return None
        since = collections.Counter(self.latest[kept:])
        counts = {name: count - since[name] for name, count in self.counts.items()}
        return _Launches(counts, self.latest[:kept])


def difference(first: Ledger, second: Ledger) -> Difference | None:
    harmless = _harmless_extras(first, second) | _harmless_extras(second, first)
    ours = _from_common_start(first, second, harmless)
    theirs = _from_common_start(second, first, harmless)
    for one, other in zip(ours, theirs, strict=False):
        if one.key != other.key:
            return _in_programs(one, other, is_reordered=_has(second, one) or _has(first, other))
        if one.body and other.body and one.body != other.body:
            return Difference(Kind.BODY, one.name, "it with another body")
    names = [
        name
        for name, _ in (*second.counts, *first.counts)
        if name not in harmless and _can_count(first, name) and _can_count(second, name)
    ]
    found = _in_launches(_launches_in(first, names), _launches_in(second, names))
    return found or _in_progress(ours, theirs)


def _harmless_extras(ledger: Ledger, other: Ledger) -> set[str]:
    """The names that only ``ledger`` has and that wait for nobody, as when a host logs a loss."""
    names = {each.name for each in ledger.programs} - {each.name for each in other.programs}
    return names - {each.name for each in ledger.programs if each.may_communicate}


def _from_common_start(ledger: Ledger, other: Ledger, left_out: set[str]) -> list[Program]:
    programs = [each for each in ledger.programs if each.name not in left_out]
    if not (ledger.is_cut or other.is_cut):
        return programs
    shared = (place for place, each in enumerate(programs) if _has(other, each))
    return programs[next(shared, len(programs)) :]


def _has(ledger: Ledger, program: Program) -> bool:
    return any(each.key == program.key for each in ledger.programs)


def _can_count(ledger: Ledger, name: str) -> bool:
    was_never_launched = not ledger.is_cut and all(each.name != name for each in ledger.programs)
    return was_never_launched or name in dict(ledger.counts)


def _launches_in(ledger: Ledger, names: Sequence[str]) -> _Launches:
    known = dict(ledger.counts)
    counts = {name: known.get(name, 0) for name in names}
    latest = (ledger.counts[place][0] for place in ledger.latest if place < len(ledger.counts))
    return _Launches(counts, [name for name in latest if name in counts])


def _in_programs(one: Program, other: Program, *, is_reordered: bool) -> Difference:
    """The two hosts have come to different new programs at the same point."""
    kind = Kind.SHAPES if one.name == other.name else Kind.PROGRAM
    if is_reordered:
        kind = Kind.ORDER
    if one.is_from_thread and other.is_from_thread and kind is not Kind.SHAPES:
        kind = Kind.ORDER_OF_THREADS
    if one.name != other.name:
        return Difference(kind, one.name, other.name)
    return Difference(kind, f"{one.name} {_shapes(one, other)}", f"it {_shapes(other, one)}")


def _shapes(program: Program, other: Program) -> str:
    """Words for the shapes that only ``program`` has."""
    theirs = other.shapes.split(";")
    own = [each for each in program.shapes.split(";") if each not in theirs and each.endswith("]")]
    if not own:
        return f"for shapes with the digest {program.signature}"
    return f"for {' and '.join(own[:_MOST_SHAPES])}"


def _in_launches(first: _Launches, second: _Launches) -> Difference | None:
    """Wind the host that has launched more back to the other's total, and compare them there."""
    total = min(first.total, second.total)
    one = first.as_at(total)
    other = second.as_at(total)
    differing = [name for name, count in first.counts.items() if count != second.counts[name]]
    fewer = [name for name in differing if first.counts[name] < second.counts[name]]
    if one is None or other is None:
        have_parted = 0 < len(fewer) < len(differing)
    else:
        have_parted = one.counts != other.counts
        if not have_parted and (in_order := _in_order(one, other)):
            return in_order
    if not differing:
        return None
    kind = Kind.COUNT if have_parted else Kind.BEHIND if fewer else Kind.AHEAD
    shown = list(dict.fromkeys([*fewer, *differing]))[:_MOST_COUNTS]
    return Difference(kind, _counts(first, shown), _counts(second, shown))


def _counts(launches: _Launches, names: Sequence[str]) -> str:
    return " and ".join(f"{name} {counted(launches.counts[name], 'time')}" for name in names)


def _in_order(first: _Launches, second: _Launches) -> Difference | None:
    """Both have the same counts."""
    length = min(len(first.latest), len(second.latest))
    for place in range(-length, 0):
        if first.latest[place] != second.latest[place]:
            return Difference(Kind.ORDER, _call_at(first, place), _call_at(second, place))
    return None


def _call_at(launches: _Launches, place: int) -> str:
    name = launches.latest[place]
    return f"call {launches.counts[name] - launches.latest[place:].count(name) + 1} of {name}"


def _in_progress(first: Sequence[Program], second: Sequence[Program]) -> Difference | None:
    """One list of programs is the start of the other."""
    if len(first) < len(second):
        return Difference(Kind.BEHIND, "no new program", f"{second[len(first)].name} next")
    if len(first) > len(second):
        return Difference(Kind.AHEAD, f"{first[len(second)].name} next", "no new program")
    return None
