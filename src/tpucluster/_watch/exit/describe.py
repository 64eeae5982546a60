"""Turning an exception into an ``Ending``.

That is done at once. Keeping the exception would keep generators open, and their ``finally``
blocks may be what stops a thread that Python waits for.
"""

import builtins
from collections.abc import Collection, Iterator

from tpucluster._errors import Problem, TpuClusterError
from tpucluster._failure import runtime_errors
from tpucluster._failure.ending import Ending, Way
from tpucluster._failure.report import BRING_UP, Report
from tpucluster._failure.runtime_errors import is_named_in
from tpucluster._host.own_code import location, places_passed_by
from tpucluster._watch.exit.sys_exit import code_of, location_of

_MAX_CAUSES = 10
_INTERRUPTED = 130  # What a shell shows for Ctrl-C.


def describe(
    error: BaseException, retry_on: Collection[str] = (), *, is_in_hand: bool = False
) -> Ending:
    """How ``error`` ends a program. ``retry_on`` names classes that the user calls retryable.

    Of an exception that the script has caught, or with ``is_in_hand`` may yet catch, only the type
    and the line are kept. Its text may hold a secret.
    """
    status = _status_of(error)
    if status == 0:
        return Ending(Way.FINISH, status=0)
    causes = list(_causes(error))
    named = next(filter(_speaks_for_itself, causes), error)
    ours = next((each for each in causes if isinstance(each, TpuClusterError)), None)
    way = _way_of(named)
    problem = Problem.of(named)
    says_programs_differ = runtime_errors.says_programs_differ(problem.message)
    may_be_caught = is_in_hand or (isinstance(error, SystemExit) and named is not error)
    if may_be_caught and not isinstance(named, TpuClusterError):
        problem = Problem()
    return Ending(
        way=way,
        error=type(named).__name__,
        message=str(status) if way is Way.EXIT_WITH_STATUS else problem.message,
        location=location_of(named) or location(places_passed_by(named) or places_passed_by(error)),
        fix=problem.fix,
        retryable=status == 1 and any(_is_retryable(each, retry_on) for each in causes),
        is_runtime_error=any(map(_is_from_runtime, causes)),
        says_programs_differ=says_programs_differ,
        was_caught=may_be_caught,
        status=status,
        bring_up=Report.of_error(ours, BRING_UP) if ours else None,
    )


def _status_of(error: BaseException) -> int:
    """The status with which Python exits after it."""
    if not isinstance(error, SystemExit):
        return _INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
    code = code_of(error)
    if isinstance(code, int):
        return code % 256
    return 0 if code is None else 1


def _way_of(error: BaseException) -> Way:
    if not isinstance(error, SystemExit):
        return Way.EXCEPTION
    return Way.EXIT_WITH_STATUS if isinstance(code_of(error), int) else Way.EXIT_WITH_TEXT


def _causes(error: BaseException) -> Iterator[BaseException]:
    """The error and what lies behind it. Hydra, click and absl exit while they handle that."""
    for _ in range(_MAX_CAUSES):
        yield error
        member = next(iter(_members(error)), None)
        handled = error.__context__ if isinstance(error, SystemExit) else None
        inner = member or error.__cause__ or handled
        if inner is None:
            return
        error = inner


def _is_retryable(error: BaseException, retry_on: Collection[str]) -> bool:
    problem = Problem.of(error)
    if problem.retryable or is_named_in(error, retry_on):
        return True
    return _is_from_runtime(error) and runtime_errors.is_transient(problem.message)


def _is_from_runtime(error: BaseException) -> bool:
    return runtime_errors.is_from_runtime(error, Problem.of(error).message)


def _speaks_for_itself(error: BaseException) -> bool:
    """False for a bare status or a group, which only stands for what is behind it."""
    return _way_of(error) is not Way.EXIT_WITH_STATUS and not _members(error)


def _members(error: BaseException) -> tuple[BaseException, ...]:
    is_group = isinstance(error, getattr(builtins, "BaseExceptionGroup", ()))
    return getattr(error, "exceptions", ()) if is_group else ()
