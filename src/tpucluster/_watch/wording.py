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


def problem_of(failure: Failure, names: RankNames) -> Problem:
    who = names.label(failure.rank, failure.host)
    error = f"{failure.error}: {failure.message}" if failure.message else failure.error
    where = f", at {failure.location}" if failure.location else ""
    fix = failure.fix or "That process's own log has the traceback."
    if failure.kind == messages.LOST:
        who = names.label(failure.rank, failure.host, failure.pid)
        cause = f"lost contact with {who}: it was killed, preempted or cut off."
        fix = "Look at that host for a preemption or an out-of-memory kill, and start again."
    elif failure.kind == messages.BACKEND:
        cause = f"{who} could not start its TPU backend: {error}{where}."
    elif failure.kind == messages.CONNECT:
        cause = f"{who} failed in JAX's connect: {error}{where}."
    else:
        cause = f"{who} raised {error}{where}."
    earlier = [f"By then {names.label(rank)} had finished." for rank in failure.after]
    return Problem(cause, *earlier, fix=fix, retryable=failure.retryable)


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
