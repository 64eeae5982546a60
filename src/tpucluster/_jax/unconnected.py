"""A TPU backend that is slow to start, in a script that never called ``initialize()``.

There is no watch to ask. So the hosts that are stuck meet in the background, as doctors do, and
name those that do not come. The meeting is dropped the moment that the backend has started.
"""

import contextlib
import threading

from tpucluster._detect.resolver import Resolver
from tpucluster._detect.slice_list import parse_bounds
from tpucluster._errors import HostsMissingError, Problem, TpuClusterError
from tpucluster._exit import report
from tpucluster._exit.shell import this_process
from tpucluster._log import say
from tpucluster._rollcall.meeting import GuestMeeting
from tpucluster._rollcall.messages import BACKEND, Busy, Release
from tpucluster._rollcall.peer import Status
from tpucluster._rollcall.plan import Plan, make_plan
from tpucluster._rollcall.roster import Roster
from tpucluster._settings import Settings
from tpucluster._values.deadline import Deadline, Progress
from tpucluster._watch import text, timing
from tpucluster._watch.loops import ProcessLoop
from tpucluster._watch.movement import Runtime

_METADATA_SECONDS = 4.0


class _BackendStartedError(Exception):
    pass


class _Meeting(GuestMeeting):
    def __init__(self, plan: Plan, started: threading.Event) -> None:
        super().__init__(plan)
        self.progress = Progress(first=timing.GATHERING)
        self._started = started

    def each_turn(self) -> None:
        if self._started.is_set():
            raise _BackendStartedError
        super().each_turn()

    def report_wait(self, status: Status) -> None:
        if self.progress.is_due():
            say(text.slow_backend(f"This one is {self.describe_wait(status).rstrip('.')}.").text)


def meet_while_waiting(settings: Settings, timeout: float, started: threading.Event) -> None:
    """``timeout`` counts from the backend's start, and ``started`` is set when that ends."""
    seconds = max(timeout - timing.SLOW_BACKEND, timing.GATHERING)
    try:
        with Resolver(settings, limit=Deadline(_METADATA_SECONDS)) as resolver:
            if _libtpu_is_alone(resolver):
                return
            plan = make_plan(resolver, seconds, purpose=BACKEND)
        if plan.hello.count > 1 and plan.is_direct:
            _meet(plan, settings, started)
    except _BackendStartedError:
        return
    except TpuClusterError as error:
        problem = Problem.of(error)
        say(text.slow_backend(str(problem)).text)
        if isinstance(error, HostsMissingError) and settings.exit_after is not None:
            say(text.ending(settings.exit_after).text)
            if not started.wait(settings.exit_after):
                status = settings.failure_status(retryable=problem.retryable)
                failure = report.Report.of_error(error, report.BACKEND, status=status)
                this_process.begin(settings)
                this_process.failed(failure, settings, is_first=True)
                this_process.end()


def _meet(plan: Plan, settings: Settings, started: threading.Event) -> None:
    with contextlib.ExitStack() as parts:
        meeting = parts.enter_context(contextlib.closing(_Meeting(plan, started)))
        watch = ProcessLoop(plan, settings, timing.Limits(), Runtime())  # For `tpucluster status`.
        meeting.on_news = watch.heard_in_roll_call
        watch.start()
        parts.callback(watch.stop)
        outcome = meeting.wait()
        meeting.tell_roster(Roster.service_started)
    if outcome == Release():
        say(text.not_at_backend([]).text)
    elif isinstance(outcome, Release | Busy):
        say(
            text.slow_backend(f"Another job is using {plan.coordinator}, so they cannot meet.").text
        )
    else:
        raise meeting.error_for(outcome)


def _libtpu_is_alone(resolver: Resolver) -> bool:
    """It waits for other processes only if its bounds are not all ones, whatever the list says."""
    own = resolver.settings.first("TPU_PROCESS_BOUNDS", "TPU_HOST_BOUNDS")
    with contextlib.suppress(ValueError):
        bounds = own.value if own else resolver.tpu_env.get("HOST_BOUNDS", "")
        return parse_bounds(bounds) == 1
    return False
