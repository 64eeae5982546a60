"""Turning an exception into a ``Failure``.

That is done at once. Keeping the exception would keep generators open, and their ``finally``
blocks may be what stops a thread that Python waits for.
"""

import builtins
import os
from collections.abc import Collection, Iterator
from dataclasses import replace

from tpucluster._base.settings import Settings
from tpucluster._base.text import fitted
from tpucluster._errors import Problem, TpuClusterError
from tpucluster._failure import runtime_errors
from tpucluster._failure.failure import Failure, Kind
from tpucluster._failure.runtime_errors import is_named_in
from tpucluster._host import libtpu_log, processes
from tpucluster._host.own_code import location, places_passed_by
from tpucluster._host.tpu import libtpu_log_folder
from tpucluster._watch.exit.lost_workers import tells_of_lost_worker
from tpucluster._watch.exit.sys_exit import code_of, location_of

_MAX_CAUSES = 10
_LONGEST = 600  # Of a text, which every host logs.
_INTERRUPTED = 130  # What a shell shows for Ctrl-C.


def describe(
    error: BaseException,
    retry_on: Collection[str] = (),
    *,
    is_in_job: bool = True,
    is_in_hand: bool = False,
) -> Failure | None:
    """How ``error`` ends a program; None if with status 0. ``retry_on`` is TPUCLUSTER_RETRY_ON.

    Of an exception that the script has caught, or with ``is_in_hand`` may yet catch, only the type
    and the line are kept. Its text may hold a secret.
    """
    status = _status_of(error)
    if status == 0:
        return None
    causes = list(_causes(error))
    retryable = status == 1 and any(_is_retryable(each, retry_on) for each in causes)
    ours = next((each for each in causes if isinstance(each, TpuClusterError)), None)
    if ours is not None and not is_in_job:
        bring_up = Failure.of_bring_up(ours)
        return replace(bring_up, retryable=retryable or bring_up.retryable, status=status)
    named = next(filter(_speaks_for_itself, causes), error)
    kind = _kind_of(named)
    problem = Problem.of(named)
    says_programs_differ = runtime_errors.says_programs_differ(problem.message)
    is_halt = any(runtime_errors.is_halt(Problem.of(each).message) for each in causes)
    may_be_caught = is_in_hand or (isinstance(error, SystemExit) and named is not error)
    if may_be_caught and not isinstance(named, TpuClusterError):
        problem = Problem()
    failure = Failure(
        kind,
        error=fitted(type(named).__name__, 100),
        message=fitted(
            str(status) if kind is Kind.EXITED_WITH_STATUS else problem.message, _LONGEST
        ),
        location=location_of(named) or location(places_passed_by(named) or places_passed_by(error)),
        fix=fitted(problem.fix, _LONGEST),
        retryable=retryable,
        status=status,
        was_caught=may_be_caught,
        is_runtime_error=any(map(_is_from_runtime, causes)),
        says_programs_differ=says_programs_differ,
        is_halt=is_halt,
    )
    if is_halt or any(map(_is_transient, causes)):
        failure = failure.with_verdict(_own_verdict())
    is_asked_for = any(is_named_in(each, retry_on) for each in causes)
    return replace(failure, retryable=status == 1 and (failure.retryable or is_asked_for))


def _own_verdict() -> str:
    return libtpu_log.verdict_in(libtpu_log_folder(Settings()), os.getpid(), processes.own_start())


def _status_of(error: BaseException) -> int:
    """The status with which Python exits after it."""
    if not isinstance(error, SystemExit):
        return _INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
    code = code_of(error)
    if isinstance(code, int):
        return code % 256
    return 0 if code is None else 1


def _kind_of(error: BaseException) -> Kind:
    if not isinstance(error, SystemExit):
        return Kind.RAISED
    return Kind.EXITED_WITH_STATUS if isinstance(code_of(error), int) else Kind.EXITED_WITH_TEXT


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
    if Problem.of(error).retryable or is_named_in(error, retry_on):
        return True
    return _is_transient(error) or tells_of_lost_worker(error)


def _is_transient(error: BaseException) -> bool:
    return _is_from_runtime(error) and runtime_errors.is_transient(Problem.of(error).message)


def _is_from_runtime(error: BaseException) -> bool:
    return runtime_errors.is_from_runtime(error, Problem.of(error).message)


def _speaks_for_itself(error: BaseException) -> bool:
    """False for a bare status or a group, which only stands for what is behind it."""
    return _kind_of(error) is not Kind.EXITED_WITH_STATUS and not _members(error)


def _members(error: BaseException) -> tuple[BaseException, ...]:
    is_group = isinstance(error, getattr(builtins, "BaseExceptionGroup", ()))
    return getattr(error, "exceptions", ()) if is_group else ()
