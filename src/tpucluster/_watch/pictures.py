"""Where a job's processes are, in words. They are grouped, so that the odd one stands out."""

import collections
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence

from tpucluster._values.text import counted
from tpucluster._watch import messages
from tpucluster._watch.messages import DeadThread, Frame, Row, Snapshot, Stack
from tpucluster._watch.surveys import ROWS_IN_BRIEF

_MOST_GROUPS = 8
_MOST_THREADS = 4  # For each group.
_MOST_FRAMES = 4
_STATES = {
    messages.WAITING: "waiting in the roll call",
    messages.MISSING: "missing",
    messages.UNKNOWN: "not visible from here",
    messages.RUNNING: "",
    messages.STARTING_BACKEND: "starting the TPU backend",
    messages.LOST: "out of contact",
    messages.NO_ANSWER: "not answering",
    messages.NOT_WATCHING: "not watched",
}
_ORDINARY = (messages.WAITING, messages.UNKNOWN, messages.RUNNING, messages.STARTING_BACKEND)


def size(rows: Iterable[Row]) -> int:
    return sum(1 + row.more for row in rows)


def named(rows: Sequence[Row]) -> str:
    labels = [f"{row.name} ({row.host})" if row.host else row.name for row in rows[:ROWS_IN_BRIEF]]
    rest = size(rows) - len(labels)
    return ", ".join(labels) + (f" and {rest} more" if rest else "")


def in_a_line(rows: Sequence[Row]) -> str:
    """By location."""
    groups, rest = _grouped(rows, _by_location)
    return "; ".join([*(f"{_who(g, groups)} {_at_location(g[0])}" for g in groups), *rest])


def in_lines(rows: Sequence[Row], snapshots: Mapping[int, Snapshot]) -> list[str]:
    """By the main thread's stack, with the other threads that tell processes apart."""
    mains = {
        n: each.stacks[0] for n, each in snapshots.items() if each.stacks and each.stacks[0].frames
    }
    alike = {stack: number for number, stack in mains.items()}
    kinds = {number: alike[stack] for number, stack in mains.items()}
    groups, rest = _grouped(rows, lambda row: (row.state, kinds.get(row.snapshot, row.location)))
    shown = [mains[group[0].snapshot].frames for group in groups if group[0].snapshot in mains]
    shared = next(
        (n for n, step in enumerate(zip(*shown, strict=False)) if len(set(step)) > 1), None
    )
    seen = [set(snapshots[n].stacks[1:]) for n in {row.snapshot for row in rows} if n in snapshots]
    everywhere = set.intersection(*seen) if seen else set()
    lines = []
    for group in groups:
        where, row = _at_location(group[0]), group[0]
        if (stack := mains.get(row.snapshot)) is not None:
            where = ", ".join(
                filter(None, [_STATES.get(row.state, row.state), _path(stack, shared)])
            )
        lines.append(f"{_who(group, groups)}: {where}")
        lines += (f"  {line}" for line in _other_threads(group, snapshots, everywhere))
    return [*lines, *rest]


def odd_one(rows: Sequence[Row]) -> Row | None:
    """A process that is unlike most, if there is such a majority."""
    (largest, *others), _ = _grouped(rows, _by_location)
    return others[0][0] if others and size(largest) > size(others[0]) else None


def _by_location(row: Row) -> Hashable:
    return row.state, row.location


def _grouped(
    rows: Sequence[Row], key: Callable[[Row], Hashable]
) -> tuple[list[list[Row]], list[str]]:
    """The largest group, then trouble and then the rarest; and words for those without room."""
    groups = collections.defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    largest, *others = sorted(groups.values(), key=size, reverse=True)
    others.sort(key=lambda group: (group[0].state in _ORDINARY, size(group)))
    rest = sum(map(size, others[_MOST_GROUPS:]))
    return [largest, *others[:_MOST_GROUPS]], [
        f"{counted(rest, 'process')} elsewhere"
    ] if rest else []


def _who(group: list[Row], groups: list[list[Row]]) -> str:
    is_counted = group is groups[0] and size(group) > 1 and group[0].state in _ORDINARY
    return counted(size(group), "process") if is_counted else named(group)


def _at_location(row: Row) -> str:
    where = f"at {row.location}" if row.location else ""
    return f"{_STATES.get(row.state, row.state)} {where}".strip() or "running"


def _path(stack: Stack, shared: int | None = 0) -> str:
    """Of the outer frames, the first ``shared`` are alike in every group; None means all."""
    frames = list(stack.frames)
    spare = max(len(frames) - _MOST_FRAMES, len(frames) > 1 and frames[0].function == "<module>")
    del frames[: spare if shared is None else min(spare, shared)]
    steps = [_step(frame) for frame in frames]
    if len(steps) > _MOST_FRAMES:
        steps[1 : 1 - _MOST_FRAMES] = ["..."]
    return ", ".join(filter(None, [" > ".join(steps), stack.doing]))


def _step(frame: Frame) -> str:
    return f"{frame.file}:{frame.line} in {frame.function}"


def _other_threads(
    group: list[Row], snapshots: Mapping[int, Snapshot], everywhere: set[Stack]
) -> Iterator[str]:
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
    ordered = sorted(owners, key=lambda each: (isinstance(each, Stack), size(owners[each])))
    for thread in ordered[:_MOST_THREADS]:
        rows, name = owners[thread], f'thread "{thread.thread}"'
        if size(rows) == size(group):
            whose = f"{'Its' if size(rows) == 1 else 'Their'} {name}"
        else:
            few = len(rows) == size(rows) <= ROWS_IN_BRIEF // 2
            whose = f"On {named(rows) if few else f'{size(rows)} of them'}, {name}"
        if isinstance(thread, DeadThread):
            yield f"{whose} raised {thread.error}, at {thread.location}."
        else:
            yield f"{whose} is at {_path(thread, None)}."
