"""What the watch says. Processes are grouped by where they are, so that the odd one stands out."""

import collections
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from tpucluster._errors import Problem
from tpucluster._rollcall.messages import LONGEST_TEXT
from tpucluster._rollcall.naming import RankNames, as_absent
from tpucluster._values.text import counted, fitted
from tpucluster._watch import messages
from tpucluster._watch.messages import DeadThread, Failure, Frame, Remark, Row, Snapshot, Stack
from tpucluster._watch.surveys import ROWS_IN_BRIEF, Members, Overview

FIRST = "This is the job's first failure."
CONSEQUENCE = "This followed the first failure, and is probably a consequence."
UNORDERED = "It is not known whether another failure came first."
MOVING_AGAIN = Remark("the job is moving again.")
ANSWERING_AGAIN = Remark("every process answers again.")

_MOST_MOVERS = 3
_FIXES = {
    messages.STALLED: "The log has the stacks. If it was only slow, raise TPUCLUSTER_STALL_EXIT.",
    messages.LEFT_EARLY: "Have every process finish together, or raise shutdown_timeout_seconds.",
}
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


def lost(rank: int, host: str, pid: int, silence: int) -> Failure:
    """It carries its fix, which a host of an earlier release then logs too."""
    fix = "Read that host's log, and look in `sudo dmesg` there for a crash or a lack of memory."
    if silence:
        fix = "Check that its host is up, and read its log and `sudo dmesg` there."
    return Failure(messages.LOST, rank, host, pid, fix=fix, retryable=True, lasted=silence)


def stalled(seconds: float, overview: Overview) -> Failure:
    odd = odd_one(overview.rows)
    message = fitted(in_a_line(overview.rows), LONGEST_TEXT)
    failure = Failure(messages.STALLED, 0, message=message, retryable=True, lasted=round(seconds))
    return replace(failure, rank=odd.rank, host=odd.host) if odd else failure


def problem_of(failure: Failure, names: RankNames) -> Problem:
    who, error, lasted = names.label(failure.rank, failure.host), _error(failure), failure.lasted
    where = f", at {failure.location}" if failure.location else ""
    fix = _FIXES.get(failure.kind, "That process's own log has the traceback.")
    if failure.kind == messages.LOST:
        seen = "its connection closed, as after a crash, a kill or an abrupt exit"
        if lasted:
            seen = f"it was silent for {lasted} s, as when a host is frozen or cut off"
        cause = f"lost contact with {names.label(failure.rank, failure.host, failure.pid)}: {seen}."
    elif failure.kind == messages.STALLED:
        cause = f"no process has moved for {_duration(lasted)}: {failure.message}."
    elif failure.kind == messages.LEFT_EARLY:
        cause = f"{who} finished, and waited for the rest until JAX gave up after {lasted} s."
    elif failure.kind == messages.BACKEND:
        cause = f"{who} could not start its TPU backend: {error}{where}."
    elif failure.kind == messages.CONNECT:
        cause = f"{who} failed in JAX's connect: {error}{where}."
    elif failure.was_held:
        cause = f"{who} raised {error}{where}, and has waited in shutdown() for {lasted} s."
    elif failure.error == "SystemExit" and failure.message.isdecimal():
        cause = f"{who} exited with status {failure.message}{where}."
    elif failure.error == "SystemExit":
        cause = f"{who} exited with the message {failure.message!r}{where}."
    else:
        cause = f"{who} raised {error}{where}."
    earlier = [f"By then {names.label(rank)} had finished." for rank in failure.after]
    return Problem(cause, *earlier, fix=failure.fix or fix, retryable=failure.retryable)


def held(failure: Failure, names: RankNames) -> Remark:
    where = f", from {failure.location}" if failure.location else ""
    return _remark(
        f"{names.label(failure.rank, failure.host)} is waiting for the rest in shutdown(), which "
        f"it called while handling {_error(failure)}{where}. That may yet be caught."
    )


def early_finish(first: Row, seconds: float, overview: Overview) -> Remark:
    working = [row for row in overview.rows if row.state != messages.FINISHED]
    others = len(overview.rows) - len(working) - 1
    also = f" (and {others} more since)" if others else ""
    return _remark(
        f"{named([first])} finished {seconds:.0f} s ago{also}, and JAX is waiting for the "
        f"rest: {in_a_line(working)}."
    )


def slow_backend(detail: str) -> Remark:
    remark = _remark(
        f"the TPU backend is still starting, and libtpu waits for every host. {detail}"
    )
    return replace(remark, is_about_backend=True)


def not_at_backend(rows: Sequence[Row]) -> Remark:
    if not rows:
        return slow_backend("Every process has reached it, so the wait is inside libtpu.")
    each = "; ".join(in_a_line([row]) for row in rows[:ROWS_IN_BRIEF])
    if len(rows) > ROWS_IN_BRIEF:
        each = f"{named(rows)}. Of those, {in_a_line(rows)}"
    return slow_backend(f"Not seen there: {each}.")


def ending(seconds: float, variable: str = "TPUCLUSTER_EXIT_AFTER") -> Remark:
    return _remark(f"ending this process in {seconds:.0f} s ({variable}).")


def more_failures(number: int) -> Remark:
    return _remark(f"{counted(number, 'process')} in all have failed since the first failure.")


def stall(number: int, seconds: float, overview: Overview) -> Remark:
    return _remark(
        f"{number} of {len(overview.rows)} processes {'has' if number == 1 else 'have'} not moved "
        f"for {_duration(seconds)}. This may be a hang, or a long step on one host.",
        in_lines(overview.rows, overview.snapshots),
    )


def held_off(movers: Mapping[str, str], seconds: float) -> Remark:
    """``movers`` has each process's reason to count as moving, where it gave one."""
    each = [
        f"{who}: {why or 'it has not said that it stands still'}" for who, why in movers.items()
    ]
    if len(each) > _MOST_MOVERS:
        each[_MOST_MOVERS:] = [f"and {len(each) - _MOST_MOVERS} more"]
    return _remark(
        f"some processes have not moved for {_duration(seconds)}, but TPUCLUSTER_STALL_EXIT is "
        f"held off by {'; '.join(each)}."
    )


def not_answering(ranks: Sequence[int], members: Members, seconds: float) -> Remark:
    who = members.names.list(as_absent(ranks))
    if len(ranks) <= ROWS_IN_BRIEF:  # The list alone has no addresses in other slices.
        who = ", ".join(map(members.label, ranks))
    return _remark(_no_answer(who, seconds))


def silent_coordinator(who: str, seconds: float) -> Remark:
    return _remark(f"{_no_answer(who, seconds)} It may be this host that is cut off.")


def _no_answer(who: str, seconds: float) -> str:
    return (
        f"no answer from {who} for {_duration(seconds)}, while this job waits. That happens when a "
        "process is frozen, cut off or holding the GIL."
    )


def _remark(text: str, details: Sequence[str] = ()) -> Remark:
    lines = tuple(fitted(line, messages.LONGEST_DETAIL) for line in details)
    return Remark(fitted(text, messages.LONGEST_REMARK), details=lines[: messages.MOST_DETAILS])


def _error(failure: Failure) -> str:
    return f"{failure.error}: {failure.message}" if failure.message else failure.error


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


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
