"""How this process ends, as a state machine without I/O. Each event returns what to do next."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from tpucluster._errors import Problem

if TYPE_CHECKING:
    from tpucluster._exit.report import Report

ENDING_SECONDS = 30.0  # More than another thread takes to end this process.


@dataclass(frozen=True)
class Ending:
    """An exception that ends the program, or that it has in hand, as text and numbers."""

    error: str  # The type of the exception to name, which is SystemExit for want of another.
    problem: Problem
    location: str
    status: int | None = None
    bring_up: "Report | None" = None  # If an error of ours is among its causes.


class Tell(NamedTuple):
    """Give it to the watch, and wait a moment for the job's first failure to come back."""

    ending: Ending


class TellOfShutdown(NamedTuple):
    in_hand: Ending | None
    is_idle: bool  # No other thread is left that Python would wait for.


class Publish(NamedTuple):
    report: "Report | Ending"


class SetStatus(NamedTuple):
    """Python goes on to exit in the normal way."""

    status: int


class ExitNow(NamedTuple):
    status: int
    runs_exit_handlers: bool = False


class End(NamedTuple):
    """Print, flush and exit without JAX's barrier, unless another thread does by ``at``."""

    at: float = 0.0


class LeaveWatch(NamedTuple):
    """Say goodbye to the watch, since no shutdown() will."""


Action = Tell | TellOfShutdown | Publish | SetStatus | ExitNow | End | LeaveWatch
Event = Callable[["ExitMachine"], list[Action]]


class ExitMachine:
    def __init__(self, retry_status: int | None = None) -> None:
        self.first: Report | None = None  # The job's first failure.
        self.ending: Ending | None = None
        self.in_hand: Ending | None = None  # While shutdown() holds it.
        self.ends_at: float | None = None  # When the watch is to end this process.
        self.is_watched = self.was_watched = False
        self.has_barrier = True
        self._retry_status = retry_status
        self._has_set_status = self._is_exiting = False

    @property
    def status(self) -> int:
        """For a process that is ended. One that has failed keeps its own."""
        own = self.ending or self.in_hand
        return self._judged(own or Ending("", Problem(), "", 1)).status or 1

    def failed(self, report: "Report", *, is_first: bool) -> list[Action]:
        """A failed bring-up is not the job's first failure, since the script may try again."""
        if is_first:
            self.first = report
        return [Publish(report)]

    def program_ended(self, ending: Ending | None) -> list[Action]:
        if ending is None:
            return []
        self.ending, judged = ending, self._judged(ending)
        if self.is_watched:
            return [Tell(judged)]
        if self.first is None and self.was_watched:
            return [Publish(judged)]
        if self.first is None and ending.bring_up is not None:
            return [Publish(replace(ending.bring_up, status=judged.status))]
        return []

    def exception_printed(self) -> list[Action]:
        if (self.is_watched and self.has_barrier) or not self._replaces_status:
            return []
        self._has_set_status = True
        return [SetStatus(self.status)]

    def threads_ended(self) -> list[Action]:
        if (self.is_watched and self.has_barrier) or not self._replaces_status:
            return []
        return [ExitNow(self.status, runs_exit_handlers=True)]

    def shutting_down(self, in_hand: Ending | None, *, is_idle: bool) -> list[Action]:
        """JAX's barrier is next. Nothing can tell yet whether ``in_hand`` will be caught."""
        self.in_hand = in_hand
        if self.is_watched:
            return [TellOfShutdown(in_hand and self._judged(in_hand), is_idle)]
        # The barrier would abort the process, with a status of its own.
        return [ExitNow(self.status)] if self._replaces_status else []

    def exiting(self) -> list[Action]:
        """The program and its threads are over. It stays out of a barrier that would abort it."""
        if not self.is_watched or self._is_exiting:
            return []
        self._is_exiting = True
        actions: list[Action] = [TellOfShutdown(None, is_idle=True)]
        if not self.has_barrier:
            return actions
        if self.ends_at is not None:
            return [*actions, End(self.ends_at + ENDING_SECONDS)]
        return [*actions, End()] if self._replaces_status else actions

    def grace_ended(self, cause: "Report | None") -> list[Action]:
        """A variable asks for the end. ``cause`` is a failure that no watch has seen."""
        self.first = cause or self.first
        return [Publish(replace(cause, status=self.status)), End()] if cause else [End()]

    def skipping_shutdown(self) -> list[Action]:
        """A forked child is about to exit, whether or not JAX has shut down."""
        return [LeaveWatch()]

    @property
    def _replaces_status(self) -> bool:
        return not self._has_set_status and bool(self.ending and self.ending.status != self.status)

    def _judged(self, ending: Ending) -> Ending:
        """A status of 1 becomes the retry status if the job's first failure was retryable."""
        own = copy.copy(ending.problem)
        own.retryable |= ending.status == self._retry_status
        may_retry = self.first.retryable if self.first else own.retryable
        status = (self._retry_status or 1) if ending.status == 1 and may_retry else ending.status
        return replace(ending, status=status, problem=own)
