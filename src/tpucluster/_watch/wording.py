"""What the watch says."""

from collections.abc import Sequence

from tpucluster._errors import Problem
from tpucluster._rollcall.naming import RankNames
from tpucluster._values.text import counted
from tpucluster._watch import messages
from tpucluster._watch.messages import Failure, Row
from tpucluster._watch.pictures import in_a_line, named
from tpucluster._watch.surveys import ROWS_IN_BRIEF

FIRST = "This is the job's first failure."
CONSEQUENCE = "This followed the first failure, and is probably a consequence."
UNORDERED = "It is not known whether another failure came first."
MOVING_AGAIN = "the job is moving again."
ANSWERING_AGAIN = "every process answers again."


_FIXES = {
    messages.STALLED: "The log has the stacks. If it was only slow, raise TPUCLUSTER_STALL_EXIT.",
    messages.LEFT_EARLY: "Have every process finish together, or raise shutdown_timeout_seconds.",
}


def lost(rank: int, host: str, pid: int, silence: int) -> Failure:
    """It carries its fix, which a host of an earlier release then logs too."""
    fix = "Read that host's log, and look in `sudo dmesg` there for a crash or a lack of memory."
    if silence:
        fix = "Check that its host is up, and read its log and `sudo dmesg` there."
    return Failure(messages.LOST, rank, host, pid, fix=fix, retryable=True, waited=silence)


def problem_of(failure: Failure, names: RankNames) -> Problem:
    who = names.label(failure.rank, failure.host)
    error = f"{failure.error}: {failure.message}" if failure.message else failure.error
    where = f", at {failure.location}" if failure.location else ""
    if failure.kind == messages.LOST:
        seen = "its connection closed, as after a crash, a kill or an abrupt exit"
        if failure.waited:
            seen = f"it was silent for {failure.waited} s, as when a host is frozen or cut off"
        cause = f"lost contact with {names.label(failure.rank, failure.host, failure.pid)}: {seen}."
    elif failure.kind == messages.STALLED:
        cause = f"no process has moved for {duration(failure.waited)}: {failure.message}."
    elif failure.kind == messages.LEFT_EARLY:
        cause = (
            f"{who} finished, and waited for the rest until JAX gave up after {failure.waited} s."
        )
    elif failure.kind == messages.BACKEND:
        cause = f"{who} could not start its TPU backend: {error}{where}."
    elif failure.kind == messages.CONNECT:
        cause = f"{who} failed in JAX's connect: {error}{where}."
    elif failure.waited:
        cause = f"{who} raised {error}{where}, and has waited in shutdown() for {failure.waited} s."
    elif failure.error == "SystemExit" and failure.message.isdecimal():
        cause = f"{who} exited with status {failure.message}{where}."
    elif failure.error == "SystemExit":
        cause = f"{who} exited with the message {failure.message!r}{where}."
    else:
        cause = f"{who} raised {error}{where}."
    earlier = [f"By then {names.label(rank)} had finished." for rank in failure.after]
    fix = failure.fix or _FIXES.get(failure.kind, "That process's own log has the traceback.")
    return Problem(cause, *earlier, fix=fix, retryable=failure.retryable)


def held(failure: Failure, names: RankNames) -> str:
    error = f"{failure.error}: {failure.message}" if failure.message else failure.error
    return (
        f"{names.label(failure.rank, failure.host)} is waiting for the rest in shutdown(), which "
        f"it called while handling {error}, from {failure.location}. That may yet be caught."
    )


def early_finish(who: str, others: int, seconds: float, working: Sequence[Row]) -> str:
    also = f" (and {others} more since)" if others else ""
    rest = in_a_line(working)
    return f"{who} finished {seconds:.0f} s ago{also}, and JAX is waiting for the rest: {rest}."


def slow_backend(detail: str) -> str:
    return f"the TPU backend is still starting, and libtpu waits for every host. {detail}"


def not_at_backend(rows: Sequence[Row]) -> str:
    if not rows:
        return slow_backend("Every process has reached it, so the wait is inside libtpu.")
    if len(rows) > ROWS_IN_BRIEF:
        return slow_backend(f"Not seen there: {named(rows)}. Of those, {in_a_line(rows)}.")
    return slow_backend(f"Not seen there: {'; '.join(in_a_line([row]) for row in rows)}.")


def ending(seconds: float, variable: str = "TPUCLUSTER_EXIT_AFTER") -> str:
    return f"ending this process in {seconds:.0f} s ({variable})."


def more_failures(number: int) -> str:
    return f"{counted(number, 'process')} in all have failed since the first failure."


def stall(number: int, count: int, seconds: float) -> str:
    return (
        f"{number} of {count} processes {'has' if number == 1 else 'have'} not moved for "
        f"{duration(seconds)}. This may be a hang, or a long step on one host."
    )


def not_answering(who: str, seconds: float) -> str:
    return (
        f"no answer from {who} for {duration(seconds)}, while this job waits. That happens when a "
        "process is frozen, cut off or holding the GIL."
    )


def duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
