"""How this process ends, as a state machine without I/O. Each event returns what to do next.

The machine follows the process through its job:

    NO_JOB --watch_began--> WATCHED -----left_job--> AFTER_WATCH
       `-----connected----> UNWATCHED ---left_job--> NO_JOB

In any stage the program may end, with ``program_failed`` if that is on an error, and then with
``exiting``. What follows depends on three things. A watch is told of the failure. JAX's exit
barrier would hold a failed process and then abort it, so one that is to have a status of ours goes
around the barrier. And the job's first failure, or a SIGTERM, decides whether a retry may help.
"""

import enum
from collections.abc import Callable
from dataclasses import dataclass, replace

from tpucluster._failure import wording
from tpucluster._failure.failure import EXITS, Failure, Kind, preempted
from tpucluster._failure.policy import Policy

ENDING_SECONDS = 30.0  # More than another thread takes to end this process.


class ExitStage(enum.Enum):
    """See the module's docstring."""

    NO_JOB = enum.auto()
    UNWATCHED = enum.auto()
    WATCHED = enum.auto()
    AFTER_WATCH = enum.auto()


@dataclass(frozen=True)
class TellOfFailure:
    """Give it to the watch, and wait a moment for the job's first failure to come back."""

    failure: Failure


@dataclass(frozen=True)
class TellOfShutdown:
    """Tell the watch that this process now waits for the rest."""

    in_hand: Failure | None  # An exception that it is handling, and may yet catch.
    is_idle: bool  # No other thread is left that Python would wait for.


@dataclass(frozen=True)
class Publish:
    """Have the report written; or with None, removed, since its failure was overcome."""

    failure: Failure | None


@dataclass(frozen=True)
class SayPreempted:
    """Log that the job may be unfinished."""

    text: str


@dataclass(frozen=True)
class SetStatus:
    """Let Python exit in the normal way, but with this status."""

    status: int


@dataclass(frozen=True)
class EndProcess:
    """Print, flush and exit without JAX's barrier, unless another thread does by ``at``."""

    at: float = 0.0


Action = TellOfFailure | TellOfShutdown | Publish | SayPreempted | SetStatus | EndProcess
Event = Callable[["ExitMachine"], list[Action]]


class ExitMachine:
    """See the module's docstring. There is a new one for each bring-up."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.stage = ExitStage.NO_JOB
        self.own: Failure | None = None  # What has ended the program.
        self._has_barrier = False
        self._first: Failure | None = None  # The job's first failure.
        self._sigterm = ""  # When a process of the job got one.
        self._ends_at: float | None = None  # When the watch is to end this process.
        self._is_exiting = False

    @property
    def status(self) -> int:
        """The status for ending this process. One that has failed keeps its own."""
        return self._judged(self.own or Failure(Kind.RAISED, status=1)).status or 1

    @property
    def has_had_watch(self) -> bool:
        return self.stage in (ExitStage.WATCHED, ExitStage.AFTER_WATCH)

    def watch_began(self, *, has_barrier: bool) -> list[Action]:
        self.stage = ExitStage.WATCHED
        self._has_barrier = has_barrier
        return []

    def connected(self) -> list[Action]:
        """JAX has connected, so any earlier bring-up's failure is overcome."""
        if self.stage is ExitStage.NO_JOB:
            self.stage = ExitStage.UNWATCHED
        self._has_barrier = True
        return [Publish(None)] if self._first is None else []

    def left_job(self) -> list[Action]:
        self.stage = ExitStage.AFTER_WATCH if self.has_had_watch else ExitStage.NO_JOB
        self._has_barrier = False
        return []

    def first_failure_is(self, failure: Failure | None) -> list[Action]:
        """Take the job's first failure, or None when that was overcome."""
        self._first = failure
        return [Publish(failure)]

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

    def program_failed(self, failure: Failure) -> list[Action]:
        if self.own is not None:
            return []
        self.own = failure
        judged = self._judged(failure)
        if self.stage is ExitStage.WATCHED:
            return [TellOfFailure(judged)]
        if self._first is not None or self._is_preempted(failure):
            return []
        is_ours_to_report = self.stage is ExitStage.AFTER_WATCH or failure.kind is Kind.BRING_UP
        return [Publish(judged)] if is_ours_to_report else []

    def shutting_down(self, in_hand: Failure | None, *, is_idle: bool) -> list[Action]:
        """JAX's barrier is next. Nothing can tell yet whether ``in_hand`` will be caught."""
        if self.stage is not ExitStage.WATCHED:
            return []
        return [TellOfShutdown(in_hand and self._judged(in_hand), is_idle)]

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
        if self._has_barrier and self._new_status() and not self._is_preempted(self.own):
            return [*actions, EndProcess()]
        return [*actions, *self._new_status()]

    def time_is_up(self, cause: Failure | None) -> list[Action]:
        """A variable asks for the end. ``cause`` is a failure that no watch has seen."""
        if cause is None:
            return [EndProcess()]
        self._first = cause
        return [Publish(replace(cause, status=self.status)), EndProcess()]

    def _is_preempted(self, own: Failure | None) -> bool:
        """Whether it is an exit that follows a SIGTERM, in a job that has not failed for good."""
        has_failed_for_good = self._first is not None and not self._first.retryable
        is_exit = own is None or own.kind in EXITS
        return bool(self._sigterm) and is_exit and not has_failed_for_good

    def _on_preemption(self) -> list[Action]:
        if not self._is_preempted(self.own):
            return []
        failure = preempted(f"a process got SIGTERM at {self._sigterm}", self._final_status())
        actions: list[Action] = []
        if self.policy.retry_status is not None or self._first is None:
            actions.append(SayPreempted(wording.preemption(failure, self.policy)))
        if self._first is None:
            actions.append(Publish(failure))
        return actions

    def _new_status(self) -> list[Action]:
        status = self._final_status()
        own_status = self.own.status if self.own else None
        return [] if status is None or status == own_status else [SetStatus(status)]

    def _final_status(self) -> int | None:
        """None if no error was seen, as after a bare ``raise SystemExit(3)``, and none is set."""
        if self.own is not None:
            return self._judged(self.own).status
        is_preempted = self._is_preempted(None)
        return self.policy.exit_status(0, retryable=False, is_preempted=is_preempted) or None

    def _judged(self, own: Failure) -> Failure:
        """The failure with its final status, which is the retry status if a retry may help."""
        is_preempted = self._is_preempted(own)
        retryable = own.retryable or is_preempted or own.status == self.policy.retry_status
        may_retry = self._first.retryable if self._first else retryable
        status = self.policy.exit_status(
            own.status or 1, retryable=may_retry, is_preempted=is_preempted
        )
        return replace(own, retryable=retryable, status=status)
