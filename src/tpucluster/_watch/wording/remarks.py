"""Every remark. The kinds are public, and docs/configuration.md lists them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tpucluster._base.text import counted, duration, fitted
from tpucluster._bringup import slow_backend
from tpucluster._bringup.rollcall.naming import RankNames, as_absent
from tpucluster._compare import wording as comparison
from tpucluster._compare.messages import Compared
from tpucluster._failure.failure import MOST_RANKS, Failure
from tpucluster._failure.wording import error_text, label
from tpucluster._watch import messages
from tpucluster._watch.messages import Activity, Picture, Remark, Row, State
from tpucluster._watch.overview import ROWS_IN_BRIEF, Overview
from tpucluster._watch.programs.messages import ProgramsCompared
from tpucluster._watch.wording import picture as pictures
from tpucluster._watch.wording.rows import named

FAILED_ALIKE = "failed-alike"
STALL = "stall"
MOVING_AGAIN = Remark("moving-again", "the job is moving again.")
PROCESS_MOVING_AGAIN = Remark("moving-again", "this process is moving again.")
ALL_ANSWER_AGAIN = Remark("answering-again", "every process answers again.")

_MOST_MOVERS = 3
_ACTIVITIES = {
    Activity.COMPUTING: "computes",
    Activity.COMPILING: "compiles",
    Activity.IN_MAY_TAKE: "is inside may_take()",
    Activity.BUSY: "keeps a core busy, outside JAX",
    Activity.TRANSFERRING: "reads or writes data",
    Activity.UNMEASURED: "does not look for stalls",
}


def stall(picture: Picture, movers: str = "", ends_in: float = math.inf) -> Remark:
    """Some processes stand still. ``ends_in`` is the time until TPUCLUSTER_STALL_EXIT ends them."""
    verb = "has" if picture.still == 1 else "have"
    text = (
        f"{picture.still} of {picture.count} processes {verb} not moved for "
        f"{duration(picture.seconds)}. This may be a hang, or a long step on one host."
    )
    if movers:
        text += f" Meanwhile {movers}."
    text += _notice_of_end("the job", ends_in)
    return _about(picture, text)


def own_stall(picture: Picture, ends_in: float) -> Remark:
    """This process stands still, and has no coordinator to judge that."""
    text = (
        f"this process has not moved for {duration(picture.seconds)}. This may be a hang, or a "
        f"long step.{_notice_of_end('it', ends_in)}"
    )
    return _about(picture, text)


def _about(picture: Picture, text: str) -> Remark:
    remark = _remark(STALL, text, picture.ranks, picture.seconds, picture.lines)
    return replace(remark, next_step=picture.next_step)


def _notice_of_end(whom: str, seconds: float) -> str:
    if seconds == math.inf:
        return ""
    return (
        f" Unless something moves, TPUCLUSTER_STALL_EXIT ends {whom} in {duration(seconds)}. If "
        "such a wait is intended, put tpucluster.may_take() around it."
    )


def movers(activities: Mapping[int, Activity], names: RankNames) -> str:
    """Words for the processes that still move, and for what they do."""
    shown = list(activities.items())[:_MOST_MOVERS]
    parts = [f"{names.label(rank)} {_ACTIVITIES[activity]}" for rank, activity in shown]
    if len(activities) > len(shown):
        parts.append(f"{len(activities) - len(shown)} more move")
    return "; ".join(parts)


def stall_exit_waits(activities: Mapping[int, Activity], names: RankNames) -> Remark:
    text = f"TPUCLUSTER_STALL_EXIT does not end the job while {movers(activities, names)}."
    return _remark("stall-exit-held-off", text, list(activities))


def stood_still(picture: Picture, age: float) -> Remark:
    """The picture from ``age`` seconds before a failure."""
    text = (
        f"{duration(age)} before that, {picture.still} of {picture.count} processes had not moved "
        f"for {duration(picture.seconds)}:"
    )
    return _about(picture, text)


def hosts_differ(result: Compared) -> Remark:
    return Remark(comparison.KIND, comparison.warning(result), result.ranks)


def programs(result: ProgramsCompared) -> Remark:
    return _remark("programs-differ" if result.advice else "behind", result.text, result.ranks)


def with_comparison(remark: Remark, result: Compared) -> Remark:
    """A stall's remark, with what is known of whether the hosts run the same thing."""
    return replace(remark, text=f"{remark.text} {comparison.reminder(result)}")


def no_stall_exit(ranks: Sequence[int], names: RankNames, reason: str) -> Remark:
    text = f"TPUCLUSTER_STALL_EXIT does nothing, because {reason} {names.list(as_absent(ranks))}."
    return _remark("not-in-effect", text, ranks)


def no_answer(ranks: Sequence[int], names: RankNames, seconds: float, doubt: str = "") -> Remark:
    text = (
        f"no answer from {names.list(as_absent(ranks))} for {duration(seconds)}, while this job "
        f"waits. That happens when a process is frozen, cut off or holding the GIL. {doubt}"
    )
    return _remark("no-answer", text.rstrip(), ranks, seconds)


def no_answer_from_process_0(names: RankNames, seconds: float) -> Remark:
    return no_answer([0], names, seconds, "It may be this host that is cut off.")


def process_0_answers_again(names: RankNames) -> Remark:
    return _remark(ALL_ANSWER_AGAIN.kind, f"{names.label(0)} answers again.")


def exception_in_shutdown(failure: Failure) -> Remark:
    where = f", from {failure.location}" if failure.location else ""
    text = (
        f"{label(failure.who)} is waiting for the rest in shutdown(), which it called while "
        f"handling {error_text(failure)}{where}. That may yet be caught."
    )
    return _remark("held-in-shutdown", text, [failure.rank or 0])


def early_finish(first: Row, seconds: float, overview: Overview) -> Remark:
    working = [row for row in overview.rows if row.state is not State.FINISHED]
    others = len(overview.rows) - len(working) - 1
    also = f" (and {others} more since)" if others else ""
    text = (
        f"{named([first])} finished {seconds:.0f} s ago{also}, with an exit status that "
        f"is not known, and JAX is waiting for the rest: {pictures.in_a_line(working)}."
    )
    lines = pictures.fitted_lines(pictures.in_lines(working, overview.snapshots))
    return _remark("early-finish", text, [first.rank], seconds, lines)


def backend_is_slow(detail: str, ranks: Sequence[int] = ()) -> Remark:
    return _remark(slow_backend.KIND, f"{slow_backend.HEADLINE} {detail}", ranks)


def not_at_backend(rows: Sequence[Row]) -> Remark:
    """Those processes have not reached the backend's start, for which the others wait."""
    if not rows:
        return backend_is_slow(slow_backend.ALL_ARE_THERE)
    if len(rows) > ROWS_IN_BRIEF:
        where = f"{named(rows)}. Of those, {pictures.in_a_line(rows)}"
    else:
        where = "; ".join(pictures.in_a_line([row]) for row in rows)
    return backend_is_slow(f"Not seen there: {where}.", [row.rank for row in rows])


def backend_started(rank: int, names: RankNames) -> Remark:
    text = f"{names.label(rank)} has started its TPU backend after all."
    return _remark("recovered", text, [rank])


def ending(seconds: float, variable: str) -> Remark:
    when = f"within {math.ceil(seconds)} s" if seconds > 0 else "now"
    return _remark("ending", f"ending this process {when} ({variable}).", (), max(0, seconds))


def more_failures(number: int) -> Remark:
    text = f"at least {counted(number, 'process')} in all have failed since the first failure."
    return _remark("more-failures", text)


def failed_alike(first: Failure, ranks: Sequence[int], count: int) -> Remark:
    """How many have failed like the first. More may be ended before they can say so."""
    number = f"all {count}" if len(ranks) == count else f"at least {len(ranks)} of {count}"
    where = f" at {first.location}" if first.location else ""
    text = f"{number} processes have failed alike, with {first.error}{where}."
    return _remark(FAILED_ALIKE, text, ranks)


def _remark(
    kind: str,
    text: str,
    ranks: Sequence[int] = (),
    seconds: float | None = None,
    picture: tuple[str, ...] = (),
) -> Remark:
    return Remark(
        kind,
        fitted(text, messages.LONGEST_REMARK),
        ranks=tuple(ranks[:MOST_RANKS]),
        seconds=None if seconds is None else round(seconds),
        picture=picture,
    )
