"""How this process ends, as a state machine without I/O. Each event returns what to do next.

The machine follows the process through its job:

    NO_JOB --watch_began--> WATCHED -----left_job--> AFTER_WATCH
       `-----connected----> UNWATCHED ---left_job--> NO_JOB

In any stage the program may end, with ``program_ended`` if that is on an error, and then with
``exiting``. What follows depends on three things. A watch is told of the ending. JAX's exit barrier
would hold a failed process and then abort it, so one that is to have a status of ours goes around
the barrier. And the job's first failure, or a SIGTERM, decides whether a retry may help.
"""

import enum
from collections.abc import Callable
from dataclasses import dataclass, replace

from tpucluster._failure.ending import Ending, Way
from tpucluster._failure.report import Report, of_preemption

ENDING_SECONDS = 30.0  # More than another thread takes to end this process.

_FINISH = Ending(Way.FINISH)


class ExitStage(enum.Enum):
    """See the module's docstring."""

    NO_JOB = enum.auto()
    UNWATCHED = enum.auto()
    WATCHED = enum.auto()
    AFTER_WATCH = enum.auto()


@dataclass(frozen=True)
class TellOfFailure:
    """Give it to the watch, and wait a moment for the job's first failure to come back."""

    ending: Ending


@dataclass(frozen=True)
class TellOfShutdown:
    """Tell the watch that this process now waits for the rest."""

    in_hand: Ending | None  # An exception that it is handling, and may yet catch.
    is_idle: bool  # No other thread is left that Python would wait for.


@dataclass(frozen=True)
class Publish:
    """Write the report. The watch words an ``Ending``, since it knows this process's name."""

    failure: Report | Ending


@dataclass(frozen=True)
class Retract:
    """Remove the report of a failure that was overcome."""


@dataclass(frozen=True)
class SayPreempted:
    """Log why this exit is a retryable one."""

    text: str


@dataclass(frozen=True)
class SetStatus:
    """Let Python exit in the normal way, but with this status."""

    status: int


@dataclass(frozen=True)
class EndProcess:
    """Print, flush and exit without JAX's barrier, unless another thread does by ``at``."""

    at: float = 0.0


Action = TellOfFailure | TellOfShutdown | Publish | Retract | SayPreempted | SetStatus | EndProcess
Event = Callable[["ExitMachine"], list[Action]]


class ExitMachine:
    """See the module's docstring. There is a new one for each bring-up."""

    def __init__(self, retry_status: int | None = None) -> None:
        self.stage = ExitStage.NO_JOB
        self.ending = _FINISH
        self._retry_status = retry_status
        self._has_barrier = False
        self._first: Report | None = None  # The job's first failure.
        self._sigterm = ""  # When a process of the job got one.
        self._ends_at: float | None = None  # When the watch is to end this process.
        self._is_exiting = False

    @property
    def status(self) -> int:
        """The status for ending this process. One that has failed keeps its own."""
        own = self.ending if self.ending.status else Ending(Way.EXCEPTION, status=1)
        return self._judged(own).status or 1

    def watch_began(self, *, has_barrier: bool) -> list[Action]:
        self.stage = ExitStage.WATCHED
        self._has_barrier = has_barrier
        return []

    def connected(self) -> list[Action]:
        """JAX has connected, so any earlier bring-up's failure is overcome."""
        if self.stage is ExitStage.NO_JOB:
            self.stage = ExitStage.UNWATCHED
        self._has_barrier = True
        return [Retract()] if self._first is None else []

    def left_job(self) -> list[Action]:
        was_watched = self.stage in (ExitStage.WATCHED, ExitStage.AFTER_WATCH)
        self.stage = ExitStage.AFTER_WATCH if was_watched else ExitStage.NO_JOB
        self._has_barrier = False
        return []

    def first_failure_is(self, report: Report | None) -> list[Action]:
        """Take the job's first failure, or None when that was overcome."""
        self._first = report
        return [Publish(report) if report else Retract()]

    def backend_started(self) -> list[Action]:
        """An earlier failure to start it is overcome. A watch says so by itself."""
        is_overcome = self._first is None or self.stage is not ExitStage.WATCHED
        return self.first_failure_is(None) if is_overcome else []

    def will_end(self, at: float) -> list[Action]:
        self._ends_at = at
        return []

    def got_sigterm(self, time: str) -> list[Action]:
        """Some process has got SIGTERM. This one may learn that only after the barrier."""
        is_news = not self._sigterm
        self._sigterm = self._sigterm or time
        if is_news and self._is_exiting:
            return [*self._on_preemption(), *self._new_status()]
        return []

    def program_ended(self, ending: Ending) -> list[Action]:
        if ending.way is Way.FINISH or self.ending.way is not Way.FINISH:
            return []
        self.ending = ending
        judged = self._judged(ending)
        if self.stage is ExitStage.WATCHED:
            return [TellOfFailure(judged)]
        if self._first is not None or self._is_preempted(ending):
            return []
        if self.stage is ExitStage.AFTER_WATCH:
            return [Publish(judged)]
        if ending.bring_up is not None:
            return [Publish(replace(ending.bring_up, status=judged.status))]
        return []

    def shutting_down(self, in_hand: Ending, *, is_idle: bool) -> list[Action]:
        """JAX's barrier is next. Nothing can tell yet whether ``in_hand`` will be caught."""
        if self.stage is not ExitStage.WATCHED:
            return []
        error = None if in_hand.way is Way.FINISH else self._judged(in_hand)
        return [TellOfShutdown(error, is_idle)]

    def exiting(self) -> list[Action]:
        """The program and its threads are over."""
        if self._is_exiting:
            return []
        self._is_exiting = True
        actions = self._on_preemption()
        if self.stage is ExitStage.WATCHED:
            actions.append(TellOfShutdown(None, is_idle=True))
        if self._has_barrier and self._ends_at is not None:
            return [*actions, EndProcess(self._ends_at + ENDING_SECONDS)]
        # After a SIGTERM the others are on their way to the barrier too, and may still be saving.
        if self._has_barrier and self._new_status() and not self._is_preempted(self.ending):
            return [*actions, EndProcess()]
        return [*actions, *self._new_status()]

    def time_is_up(self, cause: Report | None) -> list[Action]:
        """A variable asks for the end. ``cause`` is a failure that no watch has seen."""
        if cause is None:
            return [EndProcess()]
        self._first = cause
        return [Publish(replace(cause, status=self.status)), EndProcess()]

    def _is_preempted(self, ending: Ending) -> bool:
        """Whether it is an exit that follows a SIGTERM, in a job that has not failed for good."""
        has_failed_for_good = self._first is not None and not self._first.retryable
        return bool(self._sigterm) and ending.way is not Way.EXCEPTION and not has_failed_for_good

    def _on_preemption(self) -> list[Action]:
        if not self._is_preempted(self.ending):
            return []
        message = (
            f"a process got SIGTERM at {self._sigterm}, as in a preemption, so this exit may not "
            "be the end of the job's work."
        )
        actions: list[Action] = []
        if self._retry_status is not None:
            status = f"Exiting with status {self._retry_status} (TPUCLUSTER_RETRY_STATUS)."
            actions.append(SayPreempted(f"{message} {status}"))
        if self._first is None:
            actions.append(Publish(of_preemption(message, self._judged(self.ending).status)))
        return actions

    def _new_status(self) -> list[Action]:
        status = self._judged(self.ending).status
        return [] if status is None or status == self.ending.status else [SetStatus(status)]

    def _judged(self, ending: Ending) -> Ending:
        """The ending with its final status, which is the retry status if a retry may help."""
        if self._is_preempted(ending):
            return replace(ending, retryable=True, status=self._retry_status or ending.status)
        asks_for_retry = ending.status is not None and ending.status == self._retry_status
        retryable = ending.retryable or asks_for_retry
        may_retry = self._first.retryable if self._first else retryable
        if ending.status == 1 and may_retry:
            return replace(ending, retryable=retryable, status=self._retry_status or 1)
        return replace(ending, retryable=retryable)
