"""What the watch says. Processes are grouped by where they are, so that the odd one stands out."""

import collections
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from tpucluster._errors import Problem
from tpucluster._rollcall.messages import LONGEST_TEXT
from tpucluster._rollcall.naming import RankNames, as_absent
from tpucluster._values.text import counted, fitted
from tpucluster._watch import messages
from tpucluster._watch.messages import DeadThread, Failure, Frame, Remark, Row, Snapshot, Stack
from tpucluster._watch.surveys import ROWS_IN_BRIEF, Overview

FIRST = "This is the job's first failure."
CONSEQUENCE = "This followed the first failure, and is probably a consequence."
UNORDERED = "It is not known whether another failure came first."
FIRST_TO_GO = "It went first, but the job already stood still: the cause may be elsewhere."
MOVING_AGAIN = Remark("the job is moving again.", kind="moving-again")
ANSWERING_AGAIN = Remark("every process answers again.", kind="answering-again")
FAILED_ALIKE = "failed-alike"
MAY_BE_US = "It may be this host that is cut off."
TPU_LOGS = "On that host, libtpu keeps its own log in /tmp/tpu_logs."

RowKey = Callable[[Row], Hashable]

_MOST_MOVERS = 3
_FIXES = {
    messages.STALLED: "The log has the stacks. If it was only slow, raise TPUCLUSTER_STALL_EXIT.",
    messages.LEFT_EARLY: "Read that host's log for why it finished. If it was meant to, raise "
    "shutdown_timeout_seconds.",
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
    message, lasted = fitted(in_a_line(overview.rows), LONGEST_TEXT), max(1, round(seconds))
    failure = Failure(messages.STALLED, 0, message=message, retryable=True, lasted=lasted)
    if (odd := _odd_one(overview)) is None:
        return failure
    fix = f"Read the log of {named([odd])}, which finished while the rest still waited for it."
    is_early = odd.state == messages.FINISHED
    return replace(failure, rank=odd.rank, host=odd.host, fix=fix if is_early else "")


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
        subject = "this process has not" if failure.pid else "no process has"
        cause = f"{subject} moved for {_duration(lasted)}: {failure.message}."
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
    text = (
        f"{names.label(failure.rank, failure.host)} is waiting for the rest in shutdown(), which "
        f"it called while handling {_error(failure)}{where}. That may yet be caught."
    )
    return _remark("held-in-shutdown", text, [failure.rank])


def early_finish(first: Row, seconds: float, overview: Overview) -> Remark:
    working = [row for row in overview.rows if row.state != messages.FINISHED]
    others = len(overview.rows) - len(working) - 1
    also = f" (and {others} more since)" if others else ""
    text = (
        f"{named([first])} finished {seconds:.0f} s ago{also}, and JAX is waiting for the rest: "
        f"{in_a_line(working)}."
    )
    callers = in_lines(working, overview.snapshots)
    return _remark("early-finish", text, [first.rank], seconds, callers)


def slow_backend(detail: str, ranks: Sequence[int] = ()) -> Remark:
    text = f"the TPU backend is still starting, and libtpu waits for every host. {detail}"
    return replace(_remark("slow-backend", text, ranks), is_about_backend=True)


def not_at_backend(rows: Sequence[Row]) -> Remark:
    if not rows:
        return slow_backend("Every process has reached it, so the wait is inside libtpu.")
    each = "; ".join(in_a_line([row]) for row in rows[:ROWS_IN_BRIEF])
    if len(rows) > ROWS_IN_BRIEF:
        each = f"{named(rows)}. Of those, {in_a_line(rows)}"
    return slow_backend(f"Not seen there: {each}.", [row.rank for row in rows])


def ending(seconds: float, variable: str) -> Remark:
    return _remark("ending", f"ending this process in {seconds:.0f} s ({variable}).", (), seconds)


def more_failures(number: int) -> Remark:
    text = f"{counted(number, 'process')} in all have failed since the first failure."
    return _remark("more-failures", text)


def failed_alike(first: Failure, ranks: Sequence[int], count: int) -> Remark:
    where = f" at {first.location}" if first.location else ""
    text = f"{len(ranks)} of {count} processes have failed alike, with {first.error}{where}."
    return _remark(FAILED_ALIKE, text, ranks)


def stall(number: int, seconds: float, overview: Overview) -> Remark:
    text = (
        f"{number} of {len(overview.rows)} processes {'has' if number == 1 else 'have'} not moved "
        f"for {_duration(seconds)}. This may be a hang, or a long step on one host."
    )
    ranks = [odd.rank] if (odd := _odd_one(overview)) else []
    return _remark("stall", text, ranks, seconds, in_lines(overview.rows, overview.snapshots))


def stood_still(picture: Remark, age: float) -> Remark:
    """``picture`` is a remark on a stall that was held back for ``age`` seconds."""
    text = f"{_duration(age)} before that, {picture.text.partition('. ')[0]}:"
    return replace(picture, text=re.sub(" ha(s|ve) not ", " had not ", text))


def held_off(movers: Mapping[int, tuple[str, float]], names: RankNames, seconds: float) -> Remark:
    """``movers`` has each process's last reason to count as moving, and its pause since then."""
    each = [
        f"{names.label(rank)}: {why or 'it has not said that it stands still'}"
        + (f", though not in the last {_duration(pause)}" if pause else "")
        for rank, (why, pause) in list(movers.items())[:_MOST_MOVERS]
    ]
    more = f"; and {len(movers) - len(each)} more" if len(movers) > len(each) else ""
    text = (
        f"some processes have not moved for {_duration(seconds)}, but TPUCLUSTER_STALL_EXIT is "
        f"held off by {'; '.join(each)}{more}."
    )
    return _remark("stall-exit-held-off", text, list(movers), seconds)


def no_stall_exit(ranks: Sequence[int], names: RankNames, reason: str) -> Remark:
    text = f"TPUCLUSTER_STALL_EXIT does nothing, because {reason} {names.list(as_absent(ranks))}."
    return _remark("not-in-effect", text, ranks)


def no_answer(ranks: Sequence[int], names: RankNames, seconds: float, doubt: str = "") -> Remark:
    text = (
        f"no answer from {names.list(as_absent(ranks))} for {_duration(seconds)}, while this job "
        f"waits. That happens when a process is frozen, cut off or holding the GIL. {doubt}"
    )
    return _remark("no-answer", text.rstrip(), ranks, seconds)


def _remark(
    kind: str,
    text: str,
    ranks: Sequence[int] = (),
    seconds: float | None = None,
    details: Sequence[str] = (),
) -> Remark:
    return Remark(
        fitted(text, messages.LONGEST_REMARK),
        details=tuple(
            fitted(each, messages.LONGEST_DETAIL) for each in details[: messages.MOST_DETAILS]
        ),
        kind=kind,
        ranks=tuple(ranks[: messages.MOST_RANKS]),
        seconds=None if seconds is None else round(seconds),
    )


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
    groups, rest = _grouped(rows, _by_stack(snapshots))
    shown = filter(None, (_main_frames(snapshots.get(group[0].snapshot)) for group in groups))
    steps = enumerate(zip(*shown, strict=False))
    shared = next((n for n, step in steps if len(set(step)) > 1), None)
    seen = [snapshots[n] for n in {row.snapshot for row in rows} if n in snapshots]
    everywhere = set.intersection(*(set(each.stacks[1:]) for each in seen)) if seen else set()
    lines = []
    for group in groups:
        row, snapshot = group[0], snapshots.get(group[0].snapshot, Snapshot())
        parts = [_at_location(row)]
        if _main_frames(snapshot):
            path = _path(snapshot.stacks[0], shared, row.location)
            parts = [_STATES.get(row.state, row.state), path]
        parts.append(
            "with an unfinished computation" if snapshot.has_unfinished_computation else ""
        )
        lines.append(f"{_who(group, groups)}: {', '.join(filter(None, parts))}")
        lines += (f"  {line}" for line in _other_threads(group, snapshots, everywhere))
    return [*lines, *rest]


def _odd_one(overview: Overview) -> Row | None:
    """A process that has ended while most have not, or else one that is unlike a majority."""
    ended = [row for row in overview.rows if row.state in (messages.FINISHED, messages.LOST)]
    if 0 < len(ended) <= len(overview.rows) / 2:
        return ended[0]
    for key in (_by_location, _by_stack(overview.snapshots)):
        (largest, *others), _ = _grouped(overview.rows, key)
        if others and size(largest) > size(others[0]):
            return others[0][0]
    return None


def _by_stack(snapshots: Mapping[int, Snapshot]) -> RowKey:
    looks = {
        n: (s.stacks[0], s.has_unfinished_computation)
        for n, s in snapshots.items()
        if _main_frames(s)
    }
    alike = {look: number for number, look in looks.items()}
    kinds = {number: alike[look] for number, look in looks.items()}
    return lambda row: (row.state, kinds.get(row.snapshot, row.location))


def _main_frames(snapshot: Snapshot | None) -> tuple[Frame, ...]:
    return snapshot.stacks[0].frames if snapshot and snapshot.stacks else ()


def _by_location(row: Row) -> Hashable:
    return row.state, row.location


def _grouped(rows: Sequence[Row], key: RowKey) -> tuple[list[list[Row]], list[str]]:
    """The largest group, then trouble and then the rarest; and words for those without room."""
    groups = collections.defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    largest, *others = sorted(groups.values(), key=size, reverse=True)
    others.sort(key=lambda group: (group[0].state in _ORDINARY, size(group)))
    rest = sum(map(size, others[_MOST_GROUPS:]))
    words = [f"{counted(rest, 'process')} elsewhere"] if rest else []
    return [largest, *others[:_MOST_GROUPS]], words


def _who(group: list[Row], groups: list[list[Row]]) -> str:
    is_counted = group is groups[0] and size(group) > 1 and group[0].state in _ORDINARY
    return counted(size(group), "process") if is_counted else named(group)


def _at_location(row: Row) -> str:
    where = f"at {row.location}" if row.location else ""
    return f"{_STATES.get(row.state, row.state)} {where}".strip() or "running"


def _path(stack: Stack, shared: int | None = None, location: str = "") -> str:
    """The first ``shared`` frames are alike in every group, and the one at ``location`` stays."""
    frames = stack.frames
    steps = [f"{frame.file}:{frame.line} in {frame.function}" for frame in frames]
    own = max((n for n, s in enumerate(steps) if s.startswith(f"{location} in ")), default=None)
    spare = max(len(frames) - _MOST_FRAMES, len(frames) > 1 and frames[0].function == "<module>")
    first = min(each for each in (spare, shared, own) if each is not None)
    is_shown = [n in (first, own) or n > len(steps) - _MOST_FRAMES for n in range(len(steps))]
    marked = (step if is_shown[n] else "..." for n, step in enumerate(steps) if n >= first)
    path = re.sub(r"(\.\.\. > )+", "... > ", " > ".join(marked))
    return ", ".join(filter(None, [path, stack.doing]))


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
            yield f"{whose} is at {_path(thread)}."
