"""What to do about a stall. Each rule speaks only if the stacks support it, and the first wins."""

import collections
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tpucluster._base.text import fitted
from tpucluster._watch import messages
from tpucluster._watch.messages import Frame, Row, Snapshot, Stack, State
from tpucluster._watch.wording.rows import named, size

_LONGEST = 900
_LIBTPUS_LOG = "libtpu's log, in TPU_LOG_DIR or /tmp/tpu_logs"


class _Group(NamedTuple):
    """Processes that are alike in all that is known of them."""

    rows: list[Row]
    snapshot: Snapshot

    @property
    def main(self) -> Stack:
        return self.snapshot.stacks[0] if self.snapshot.stacks else Stack("", ())

    @property
    def is_stuck(self) -> bool:
        """It runs, and has shown where it stands still."""
        row = self.rows[0]
        return row.state is State.RUNNING and row.is_still and bool(self.main.frames)

    @property
    def is_in_jax(self) -> bool:
        is_waiting = self.main.doing == messages.WAITING_IN_JAX
        return is_waiting or self.snapshot.has_unfinished_computation


def next_step(rows: Sequence[Row], snapshots: Mapping[int, Snapshot]) -> str:
    """Empty where the facts support none."""
    alike = collections.defaultdict(list)
    for row in rows:
        alike[row.state, row.snapshot, row.is_still].append(row)
    groups = [_Group(each, snapshots.get(each[0].snapshot, Snapshot())) for each in alike.values()]
    rules = (_dead_child, _checkpoint, _left_a_loop, _lone_request, _all_compile, _all_on_one_line)
    return fitted(next(filter(None, (rule(groups) for rule in rules)), ""), _LONGEST)


def _dead_child(groups: list[_Group]) -> str:
    for group in groups:
        for child in group.snapshot.dead_children if group.is_stuck else ():
            fix = "Read that host's log"
            if child.signal == "SIGKILL":
                fix = "Look in `sudo dmesg` there for a lack of memory"
            return (
                f"On {named(group.rows[:1])}, the child process {child.name} (pid {child.pid}) has "
                f"died of {child.signal}, and a loader may wait for it for ever. {fix}."
            )
    return ""


def _checkpoint(groups: list[_Group]) -> str:
    inside = [each for each in groups if each.snapshot.is_at_checkpoint_barrier and each.is_stuck]
    outside = [each for each in groups if not each.snapshot.is_at_checkpoint_barrier]
    will_not_come = [each for each in outside if each.is_stuck or _has_finished(each)]
    if not inside or not will_not_come:
        return ""
    return (
        f"A checkpoint's barrier holds {_who(inside)}, but not {_who(will_not_come)}. Every host "
        "must save at the same step, to a folder that they all share."
    )


def _left_a_loop(groups: list[_Group]) -> str:
    for looping in sorted(groups, key=lambda each: -size(each.rows)):
        frames = looping.main.frames if looping.is_stuck else ()
        loop = next((frame for frame in frames if frame.loops), None)
        gone = [each for each in groups if loop and _is_past(each, frames)]
        # A lone host in a loop of its own, such as a retry, is what the rest wait for.
        is_majority = size(looping.rows) > sum(size(each.rows) for each in gone)
        if loop and loop.loops and gone and (is_majority or looping.is_in_jax):
            return (
                f"The loop at {loop.file}:{loop.loops[-1]} still holds {_who([looping])}, but "
                f"{_who(gone)} went past it. Look there for an exception that was caught, or for "
                "data that ended early."
            )
    return ""


def _is_past(group: _Group, looping: Sequence[Frame]) -> bool:
    """Whether it has finished, or stands further down than the outermost of those loops."""
    if not group.is_stuck:
        return _has_finished(group)
    for own, theirs in zip(group.main.frames, looping, strict=False):
        if own != theirs:
            is_same_function = (own.file, own.function) == (theirs.file, theirs.function)
            are_known = own.loops is not None and theirs.loops is not None
            share_a_loop = not set(own.loops or ()).isdisjoint(theirs.loops or ())
            return is_same_function and are_known and not share_a_loop and own.line > theirs.line
        if own.loops != ():
            return False  # It may only be in another turn of this one.
    return False


def _lone_request(groups: list[_Group]) -> str:
    in_jax = [each for each in groups if each.is_in_jax]
    rest = [each for each in groups if not each.is_in_jax]
    is_alone = sum(size(each.rows) for each in in_jax) == 1
    if not (is_alone and rest and all(each.is_stuck for each in groups)):
        return ""
    if not all(each.snapshot.waits_for_input for each in rest):
        return ""
    return (
        f"Only {_who(in_jax)} is in a computation, and the rest wait for input. If a request "
        "reached only that host, pass it to all, as with multihost_utils.broadcast_one_to_all. If "
        "they wait for a batch, look at the thread or the storage that feeds them."
    )


def _all_compile(groups: list[_Group]) -> str:
    if not _are_all_at_one_line(groups):
        return ""
    if any(each.main.doing != messages.COMPILING for each in groups):
        return ""
    return (
        f"Every process compiles at {groups[0].snapshot.location}, so they agree. To see what is "
        "compiled and for how long, launch with JAX_LOG_COMPILES=1."
    )


def _all_on_one_line(groups: list[_Group]) -> str:
    if not _are_all_at_one_line(groups) or not all(each.is_stuck for each in groups):
        return ""
    if len({(each.main, each.is_in_jax) for each in groups}) > 1:
        return ""
    if any(each.snapshot.dead_threads for each in groups):
        return ""  # The picture shows those.
    look = f"what that line waits for, such as storage. If it is a step, read {_LIBTPUS_LOG}"
    if groups[0].main.doing == "in orbax":
        look = "the checkpoint's folder, which all hosts must share and be able to reach"
    elif groups[0].is_in_jax:
        look = f"the chips and their network, in {_LIBTPUS_LOG}"
    return (
        f"Every process is at {groups[0].snapshot.location}, so they agree. Unless their files or "
        f"programs are said to differ, look next at {look}."
    )


def _are_all_at_one_line(groups: list[_Group]) -> bool:
    locations = {each.snapshot.location for each in groups}
    are_several = sum(size(each.rows) for each in groups) > 1
    return are_several and len(locations) == 1 and "" not in locations


def _has_finished(group: _Group) -> bool:
    return group.rows[0].state is State.FINISHED


def _who(groups: list[_Group]) -> str:
    rows = [row for group in groups for row in group.rows]
    return named(rows) if size(rows) <= 2 else f"{size(rows)} processes"
