"""Where everyone is, in words. Processes are grouped, so that the odd one stands out."""

import collections
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tpucluster._base.text import counted, fitted
from tpucluster._watch import messages
from tpucluster._watch.messages import DeadThread, Frame, Picture, Row, Snapshot, Stack, State
from tpucluster._watch.overview import ROWS_IN_BRIEF, Overview
from tpucluster._watch.wording.next_step import next_step
from tpucluster._watch.wording.rows import named, size

RowKey = Callable[[Row], Hashable]

_MOST_GROUPS = 8
_MOST_THREADS = 4  # For each group.
_INNERMOST_FRAMES = 3
_STATE_WORDS = {
    State.WAITING: "waiting in the roll call",
    State.MISSING: "missing",
    State.UNKNOWN: "not visible from here",
    State.RUNNING: "",
    State.STARTING_BACKEND: "starting the TPU backend",
    State.FINISHED: "finished",
    State.FAILED: "failed",
    State.LOST: "out of contact",
    State.NO_ANSWER: "not answering",
    State.NOT_WATCHING: "not watched",
}
_ORDINARY = (State.WAITING, State.UNKNOWN, State.RUNNING, State.STARTING_BACKEND)


class _Groups(NamedTuple):
    """Rows that are alike: the largest group, then those in trouble, and then the rarest."""

    shown: list[list[Row]]
    rest: int  # The number of processes for whose groups there is no room.

    @property
    def words_for_rest(self) -> list[str]:
        return [f"{counted(self.rest, 'process')} elsewhere"] if self.rest else []

    def who(self, group: list[Row]) -> str:
        """An ordinary majority is counted, and anyone else is named."""
        is_counted = group is self.shown[0] and size(group) > 1 and group[0].state in _ORDINARY
        return counted(size(group), "process") if is_counted else named(group)


def picture_of(overview: Overview, still: int, seconds: float) -> Picture:
    """The picture of a job in which ``still`` processes have not moved for ``seconds``."""
    odd = odd_one(overview)
    lines = in_lines(overview.rows, overview.snapshots)
    ranks = (odd.rank,) if odd else ()
    step = next_step(overview.rows, overview.snapshots)
    return Picture(still, len(overview.rows), round(seconds), fitted_lines(lines), ranks, step)


def fitted_lines(lines: Sequence[str]) -> tuple[str, ...]:
    """As many and as long as a message has room for."""
    return tuple(fitted(line, messages.LONGEST_DETAIL) for line in lines[: messages.MOST_DETAILS])


def in_a_line(rows: Sequence[Row]) -> str:
    """One line, in which processes are grouped by location."""
    groups = _grouped(rows, _by_location)
    parts = [f"{groups.who(group)} {_at_location(group[0])}" for group in groups.shown]
    return "; ".join([*parts, *groups.words_for_rest])


def in_lines(rows: Sequence[Row], snapshots: Mapping[int, Snapshot]) -> list[str]:
    """A line for each stack of a main thread, and the other threads that tell processes apart."""
    groups = _grouped(rows, _by_stack(snapshots))
    examples = [snapshots.get(group[0].snapshot, Snapshot()) for group in groups.shown]
    first_difference = _first_difference(map(_main_frames, examples))
    seen = [snapshots[number] for number in {row.snapshot for row in rows} & snapshots.keys()]
    everywhere = set.intersection(*(set(each.stacks[1:]) for each in seen)) if seen else set()
    lines = []
    for group, snapshot in zip(groups.shown, examples, strict=True):
        lines.append(f"{groups.who(group)}: {_main_thread(group[0], snapshot, first_difference)}")
        lines += (f"  {line}" for line in _other_threads(group, snapshots, everywhere))
    return [*lines, *groups.words_for_rest]


def odd_one(overview: Overview) -> Row | None:
    """A process that has ended while most have not, or else one that is unlike a majority."""
    ended = [row for row in overview.rows if row.state in (State.FINISHED, State.LOST)]
    if 0 < len(ended) <= len(overview.rows) / 2:
        return ended[0]
    for key in (_by_location, _by_stack(overview.snapshots)):
        largest, *others = _grouped(overview.rows, key).shown
        if others and size(largest) > size(others[0]):
            return others[0][0]
    return None


def _grouped(rows: Sequence[Row], key: RowKey) -> _Groups:
    groups = collections.defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    largest, *others = sorted(groups.values(), key=size, reverse=True)
    others.sort(key=lambda group: (group[0].state in _ORDINARY, size(group)))
    return _Groups([largest, *others[:_MOST_GROUPS]], sum(map(size, others[_MOST_GROUPS:])))


def _by_location(row: Row) -> Hashable:
    return row.state, row.location


def _by_stack(snapshots: Mapping[int, Snapshot]) -> RowKey:
    """A key that is alike where the main threads are. Numbers are quicker to hash than stacks."""
    first_with: dict[Hashable, int] = {}
    stands_for = {}
    for number, snapshot in snapshots.items():
        if _main_frames(snapshot):
            look = (snapshot.stacks[0], snapshot.has_unfinished_computation)
            stands_for[number] = first_with.setdefault(look, number)
    return lambda row: (row.state, stands_for.get(row.snapshot, row.location))


def _main_frames(snapshot: Snapshot) -> tuple[Frame, ...]:
    return snapshot.stacks[0].frames if snapshot.stacks else ()


def _first_difference(stacks: Iterable[tuple[Frame, ...]]) -> int | None:
    """The depth of the outermost frame in which those stacks differ."""
    for depth, frames in enumerate(zip(*filter(None, stacks), strict=False)):
        if len(set(frames)) > 1:
            return depth
    return None


def _at_location(row: Row) -> str:
    where = f"at {row.location}" if row.location else ""
    return f"{_STATE_WORDS[row.state]} {where}".strip() or "running"


def _main_thread(row: Row, snapshot: Snapshot, first_difference: int | None) -> str:
    parts = [_at_location(row)]
    if _main_frames(snapshot):
        path = _path(snapshot.stacks[0], first_difference, row.location)
        parts = [_STATE_WORDS[row.state], path]
    if snapshot.has_unfinished_computation:
        parts.append("with an unfinished computation")
    return ", ".join(filter(None, parts))


def _path(stack: Stack, first_difference: int | None = None, location: str = "") -> str:
    """The stack on one line.

    It shows the innermost frames, their caller, the frame in which the groups first differ, and
    the one at ``location``.
    """
    steps = [f"{frame.file}:{frame.line} in {frame.function}" for frame in stack.frames]
    at_location = [depth for depth, step in enumerate(steps) if step.startswith(f"{location} in ")]
    innermost = range(max(0, len(steps) - _INNERMOST_FRAMES), len(steps))
    outer = [max(0, innermost.start - 1), *at_location[-1:]]
    if first_difference is not None:
        outer.append(first_difference)
    shown = {min(outer), *at_location[-1:], *innermost}
    parts = []
    for is_shown, depths in itertools.groupby(range(min(shown), len(steps)), shown.__contains__):
        parts += [steps[depth] for depth in depths] if is_shown else ["..."]
    return ", ".join(filter(None, [" > ".join(parts), stack.doing]))


def _other_threads(
    group: list[Row], snapshots: Mapping[int, Snapshot], everywhere: set[Stack]
) -> Iterator[str]:
    """A line for each thread that has died, runs own code, or is not alike ``everywhere``."""
    owners = _owners_of_threads(group, snapshots, everywhere)
    ordered = sorted(owners, key=lambda each: (isinstance(each, Stack), size(owners[each])))
    for thread in ordered[:_MOST_THREADS]:
        whose = f'{_whose(owners[thread], group)} thread "{thread.thread}"'
        if isinstance(thread, DeadThread):
            yield f"{whose} raised {thread.error}, at {thread.location}."
        else:
            yield f"{whose} is at {_path(thread)}."


def _owners_of_threads(
    group: list[Row], snapshots: Mapping[int, Snapshot], everywhere: set[Stack]
) -> dict[DeadThread | Stack, list[Row]]:
    by_snapshot = collections.defaultdict(list)
    for row in group:
        by_snapshot[row.snapshot].append(row)
    owners: dict[DeadThread | Stack, list[Row]] = collections.defaultdict(list)
    for number, rows in by_snapshot.items():
        snapshot = snapshots.get(number, Snapshot())
        telling = (each for each in snapshot.stacks[1:] if each.is_own or each not in everywhere)
        threads: list[DeadThread | Stack] = [*snapshot.dead_threads, *telling]
        for thread in dict.fromkeys(threads):
            owners[thread] += rows
    return owners


def _whose(owners: list[Row], group: list[Row]) -> str:
    if size(owners) == size(group):
        return "Its" if size(owners) == 1 else "Their"
    are_few = len(owners) == size(owners) <= ROWS_IN_BRIEF // 2
    return f"On {named(owners)}," if are_few else f"On {size(owners)} of them,"
