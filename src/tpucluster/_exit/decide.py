"""What an ending means: one pure function, from what was seen to what to say and the status."""

import builtins
from collections.abc import Iterator
from typing import NamedTuple

from tpucluster._errors import Problem, TpuClusterError
from tpucluster._exit.observe import Ending
from tpucluster._own_code import location, places_passed_by

_MAX_CAUSES = 10
_INTERRUPTED = 130  # What a shell shows for Ctrl-C.


class Decision(NamedTuple):
    cause: BaseException  # The exception to name, which is a SystemExit only for want of another.
    problem: Problem
    location: str
    status: int  # To exit with.
    replaces_status: bool  # Python would exit with another.
    our_error: TpuClusterError | None  # If one is among the causes.


def decide(
    ending: Ending, retry_status: int | None, first_is_retryable: bool | None
) -> Decision | None:
    """None for a clean finish. ``first_is_retryable`` is of the job's first failure, if known."""
    error, places = ending
    if (status := _status_of(error)) == 0:
        return None
    causes = list(_causes(error))
    ours = next((each for each in causes if isinstance(each, TpuClusterError)), None)
    cause = next(filter(_speaks_for_itself, causes), error)
    problem = Problem.of(cause)
    if isinstance(cause, SystemExit):
        text = str(status) if isinstance(cause.code, int) else problem.cause
        problem = Problem(text, fix="Read that process's own log.")
    problem.retryable = status == retry_status or (status == 1 and bool(ours and ours.retryable))
    is_retryable = problem.retryable if first_is_retryable is None else first_is_retryable
    final = retry_status if status == 1 and is_retryable and retry_status else status
    where = location(places if cause is error else places_passed_by(cause) or places)
    return Decision(cause, problem, where, final, final != status, ours)


def _status_of(error: BaseException) -> int:
    if isinstance(error, SystemExit):
        return error.code % 256 if isinstance(error.code, int) else int(error.code is not None)
    return _INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1


def _causes(error: BaseException) -> Iterator[BaseException]:
    """Hydra, click and absl call ``sys.exit`` while they handle the real exception."""
    for _ in range(_MAX_CAUSES):
        yield error
        handled = error.__context__ if isinstance(error, SystemExit) else None
        if (inner := next(iter(_members(error)), None) or error.__cause__ or handled) is None:
            return
        error = inner


def _speaks_for_itself(error: BaseException) -> bool:
    """Unlike a bare status or a group, which only stands for what is behind it."""
    return not isinstance(error.code, int) if isinstance(error, SystemExit) else not _members(error)


def _members(error: BaseException) -> tuple[BaseException, ...]:
    is_group = isinstance(error, getattr(builtins, "BaseExceptionGroup", ()))
    return getattr(error, "exceptions", ()) if is_group else ()
