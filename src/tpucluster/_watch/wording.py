"""What the watch says."""

import collections
from collections.abc import Sequence

from tpucluster._errors import Problem
from tpucluster._rollcall.naming import RankNames
from tpucluster._values.text import counted
from tpucluster._watch import messages
from tpucluster._watch.messages import Failure, Row

FIRST = "This is the job's first failure."
CONSEQUENCE = "This followed the first failure, and is probably a consequence."
UNORDERED = "It is not known whether another failure came first."

_MOST_GROUPS = 8
_MOST_NAMED = 8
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
    fix = failure.fix or "That process's own log has the traceback."
    return Problem(cause, *earlier, fix=fix, retryable=failure.retryable)


def held(failure: Failure, names: RankNames) -> str:
    error = f"{failure.error}: {failure.message}" if failure.message else failure.error
    return (
        f"{names.label(failure.rank, failure.host)} is waiting for the rest in shutdown(), which "
        f"it called while handling {error}, from {failure.location}. That may yet be caught."
    )


def describe_rows(rows: Sequence[Row]) -> str:
    """Grouped, so that the odd one stands out: the largest group is counted, and the rest named."""
    groups = collections.defaultdict(list)
    for row in rows:
        groups[row.state, row.location].append(row)
    largest, *others = sorted(groups.values(), key=len, reverse=True)
    is_counted = len(largest) > 1 and largest[0].state in _ORDINARY
    who = counted(len(largest), "process") if is_counted else _named(largest)
    parts = [f"{who} {_doing(largest[0])}"]
    # Trouble first and then the rarest, in case there is no room for all.
    others.sort(key=lambda group: (group[0].state in _ORDINARY, len(group)))
    parts += [f"{_named(group)} {_doing(group[0])}" for group in others[:_MOST_GROUPS]]
    if rest := sum(map(len, others[_MOST_GROUPS:])):
        parts.append(f"{counted(rest, 'process')} elsewhere")
    return "; ".join(parts)


def early_finish(who: str, others: int, seconds: float, working: Sequence[Row]) -> str:
    also = f" (and {others} more since)" if others else ""
    rest = describe_rows(working)
    return f"{who} finished {seconds:.0f} s ago{also}, and JAX is waiting for the rest: {rest}."


def slow_backend(detail: str) -> str:
    return f"the TPU backend is still starting, and libtpu waits for every host. {detail}"


def not_at_backend(rows: Sequence[Row]) -> str:
    if not rows:
        return slow_backend("Every process has reached it, so the wait is inside libtpu.")
    if len(rows) > _MOST_NAMED:
        return slow_backend(f"Not seen there: {_named(rows)}. Of those, {describe_rows(rows)}.")
    return slow_backend(f"Not seen there: {'; '.join(describe_rows([row]) for row in rows)}.")


def ending(seconds: float) -> str:
    return f"ending this process in {seconds:.0f} s (TPUCLUSTER_EXIT_AFTER)."


def more_failures(number: int) -> str:
    return f"{counted(number, 'process')} in all have failed since the first failure."


def _named(rows: Sequence[Row]) -> str:
    labels = [f"{row.name} ({row.host})" if row.host else row.name for row in rows[:_MOST_NAMED]]
    return ", ".join(labels) + f" and {len(rows) - len(labels)} more" * (len(rows) > len(labels))


def _doing(row: Row) -> str:
    where = f"at {row.location}" if row.location else ""
    return f"{_STATES.get(row.state, row.state)} {where}".strip() or "running"
