"""What the watch says."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tpucluster._errors import Problem
from tpucluster._rollcall.messages import LONGEST_TEXT
from tpucluster._rollcall.naming import RankNames, as_absent
from tpucluster._values.text import counted, fitted
from tpucluster._watch import messages, pictures
from tpucluster._watch.messages import Failure, Remark, Row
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


def lost(rank: int, host: str, pid: int, silence: int) -> Failure:
    """It carries its fix, which a host of an earlier release then logs too."""
    fix = "Read that host's log, and look in `sudo dmesg` there for a crash or a lack of memory."
    if silence:
        fix = "Check that its host is up, and read its log and `sudo dmesg` there."
    return Failure(messages.LOST, rank, host, pid, fix=fix, retryable=True, lasted=silence)


def stalled(seconds: float, overview: Overview) -> Failure:
    odd = pictures.odd_one(overview.rows)
    message = fitted(pictures.in_a_line(overview.rows), LONGEST_TEXT)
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
        f"{pictures.named([first])} finished {seconds:.0f} s ago{also}, and JAX is waiting for the "
        f"rest: {pictures.in_a_line(working)}."
    )


def slow_backend(detail: str) -> Remark:
    remark = _remark(
        f"the TPU backend is still starting, and libtpu waits for every host. {detail}"
    )
    return replace(remark, is_about_backend=True)


def not_at_backend(rows: Sequence[Row]) -> Remark:
    if not rows:
        return slow_backend("Every process has reached it, so the wait is inside libtpu.")
    each = "; ".join(pictures.in_a_line([row]) for row in rows[:ROWS_IN_BRIEF])
    if len(rows) > ROWS_IN_BRIEF:
        each = f"{pictures.named(rows)}. Of those, {pictures.in_a_line(rows)}"
    return slow_backend(f"Not seen there: {each}.")


def ending(seconds: float, variable: str = "TPUCLUSTER_EXIT_AFTER") -> Remark:
    return _remark(f"ending this process in {seconds:.0f} s ({variable}).")


def more_failures(number: int) -> Remark:
    return _remark(f"{counted(number, 'process')} in all have failed since the first failure.")


def stall(number: int, seconds: float, overview: Overview) -> Remark:
    return _remark(
        f"{number} of {len(overview.rows)} processes {'has' if number == 1 else 'have'} not moved "
        f"for {_duration(seconds)}. This may be a hang, or a long step on one host.",
        pictures.in_lines(overview.rows, overview.snapshots),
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
