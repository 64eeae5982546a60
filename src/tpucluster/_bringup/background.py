"""The watch of a script that starts the TPU backend without ``initialize()``.

There is no roll call then, so the hosts meet in the background. They begin when the backend has
started, or sooner if that takes long, so that the missing can be named. The script never waits for
that meeting, and its troubles are nobody's failure.
"""

import contextlib
import os
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from tpucluster._base import variables
from tpucluster._base.deadline import Deadline
from tpucluster._base.log import Progress, is_muted, never_failing, warn
from tpucluster._base.settings import Settings
from tpucluster._base.threads import HiddenThread, why_no_threads
from tpucluster._bringup import preflight, progress, slices
from tpucluster._bringup.rollcall.meeting import Meeting
from tpucluster._bringup.rollcall.messages import Busy, Purpose, Release
from tpucluster._bringup.rollcall.peer import Status
from tpucluster._bringup.rollcall.plan import Plan, job_key, make_plan, token_of, with_inventory
from tpucluster._detect.explicit import OVERRIDES
from tpucluster._detect.parsers import parse_bounds
from tpucluster._detect.resolver import Resolver
from tpucluster._errors import HostsMissingError, Problem, TpuClusterError
from tpucluster._failure import report
from tpucluster._host.own_code import note_callers
from tpucluster._watch import timing
from tpucluster._watch.computations import Runtime
from tpucluster._watch.exit.shell import this_process
from tpucluster._watch.messages import Remark
from tpucluster._watch.process.driver import ProcessLoop
from tpucluster._watch.wording import remarks

# With one of these, even a backend of one process is watched.
_WISHES = [f"TPUCLUSTER_{name}" for name in ("EXIT_AFTER", "STALL_EXIT", "RETRY_STATUS", "REPORT")]


class BackendPlace(NamedTuple):
    """This process's place among those that libtpu has joined."""

    rank: int
    count: int  # type: ignore[assignment]


class _CalledOffError(Exception):
    """Meeting is of no use any more."""


def background_watch(runtime: Runtime) -> "BackgroundWatch | None":
    """A watch for a script on a TPU host that has not called initialize(), unless it is off."""
    with never_failing():
        settings = variables.without_malformed(Settings())
        variables.warn_of_misspelt(settings)
        if settings.roll_call and settings.watch and not why_no_threads():
            return BackgroundWatch(settings, runtime)
        settings.without_ending("without the watch")
    return None


class BackgroundWatch:
    """The public methods are for the script's threads. The meeting has a thread of its own."""

    def __init__(self, settings: Settings, runtime: Runtime) -> None:
        self.watch: ProcessLoop | None = None
        self._settings = preflight.in_effect(settings, is_recoverable=False)
        self._runtime = runtime
        self._timeout = preflight.timeout_of(settings, {})
        self._lock = threading.Lock()
        self._parts = contextlib.ExitStack()
        self._backend_has_ended = threading.Event()
        self._place: BackendPlace | None = None
        self._is_called_off = False
        self._has_met = False
        note_callers()

    @property
    def is_in_job(self) -> bool:
        return not self._is_called_off

    def backend_is_starting(self) -> None:
        """There has been no initialize(), for which a variable could have come too late."""

    def tpu_has_started(self) -> None:
        with self._lock:
            self._parts.callback(slices.look_out_after_backend_start())

    def start(self) -> None:
        progress.arrived(self._settings, 0, timing.SLOW_BACKEND)
        HiddenThread("backend", self._run).start()

    def backend_ended(self, place: BackendPlace | None) -> None:
        """``place`` is None if the backend has failed."""
        is_asked = self._settings.first(*_WISHES) or self._settings.in_kubernetes
        try:
            if place is not None and not self._has_met:
                progress.joined(token_of(os.getpid()) if place.count == 1 else "", place.count)
            if place is not None and (place.count > 1 or is_asked):
                self._watch_provisionally(place)
            elif self.watch is not None:
                self.watch.report_backend_end(has_started=place is not None)
            self._place = place
        finally:
            self._is_called_off |= self._place is None or self._place.count <= 1
            self._backend_has_ended.set()

    def leave_job(self) -> None:
        self._finish(ProcessLoop.leave_job)

    def close(self) -> None:
        self._finish(ProcessLoop.stop)

    def _finish(self, finish_watch: Callable[[ProcessLoop], None]) -> None:
        with self._lock:
            self._is_called_off = True
            if self.watch is not None:
                finish_watch(self.watch)
            else:
                this_process.left_job(None)
            self._parts.close()

    def _watch_provisionally(self, place: BackendPlace) -> None:
        """Until the hosts have met, the backend's word on this process's place has to do."""
        values = dict(zip(OVERRIDES, ("localhost", place.count, place.rank), strict=True))
        plan = make_plan(Resolver(self._settings, values), 0)
        loop = self._start_loop(plan)
        loop.report_backend_end(has_started=True)
        if place.count == 1:
            loop.attend(Meeting(plan))
            loop.go_on_alone()

    def _start_loop(self, plan: Plan) -> ProcessLoop:
        with self._lock:
            if self.watch is None:
                limits = replace(preflight.limits_of(self._settings, {}), has_barrier=False)
                self.watch = ProcessLoop(plan, self._settings, limits, self._runtime)
                self.watch.report_backend_start()
                self.watch.start()
                this_process.watch_began(self._settings, self.watch, has_barrier=False)
            return self.watch

    def _run(self) -> None:
        with never_failing(), contextlib.suppress(_CalledOffError):
            is_slow = not self._backend_has_ended.wait(timing.SLOW_BACKEND)
            if is_slow and self._meet_while_waiting():
                return
            self._backend_has_ended.wait()
            self._meet_after_start()

    def _keep_in_step(self) -> None:
        """Raise if the meeting is called off, and mute it once the backend no longer waits."""
        if self._is_called_off:
            raise _CalledOffError
        is_muted.set(self._backend_has_ended.is_set())

    def _meet_while_waiting(self) -> bool:
        """Returns whether the hosts have met."""
        seconds = max(self._timeout - timing.SLOW_BACKEND, timing.GATHERING)
        try:
            with Resolver(self._settings, limit=Deadline(seconds)) as resolver:
                if _libtpu_is_alone(resolver):
                    return False
                plan = _plan_of(resolver, seconds)
            if plan.hello.count > 1:
                self._meet(plan)
            return plan.hello.count > 1
        except TpuClusterError as error:
            self._keep_in_step()
            _say(remarks.slow_backend(str(Problem.of(error))))
            if isinstance(error, HostsMissingError) and not self._backend_has_ended.is_set():
                self._end_if_asked(error)
            return False

    def _end_if_asked(self, error: HostsMissingError) -> None:
        settings = self._settings
        if settings.exit_after is not None:
            grace = settings.exit_after
        elif settings.stall_exit is not None:
            grace = max(0, settings.stall_exit - self._timeout)
        else:
            return
        _say(remarks.ending(grace, settings.ending_variables()[0]))
        if not self._backend_has_ended.wait(grace):
            this_process.time_is_up(report.Report.of_error(error, report.BACKEND))

    def _meet_after_start(self) -> None:
        seconds = min(self._timeout, timing.LAST_MEETING)
        self._keep_in_step()
        try:
            with Resolver(self._settings, limit=Deadline(seconds)) as resolver:
                plan = _plan_of(resolver, seconds)
            self._meet(plan)
        except TpuClusterError as error:
            self._keep_in_step()
            is_muted.set(False)
            cause = Problem.of(error).message.rstrip(".")
            self._settings.without_ending(f"across hosts, because they could not meet: {cause}")
            if self.watch is not None:
                self.watch.go_on_alone()

    def _meet(self, plan: Plan) -> None:
        self._keep_in_step()
        if not plan.is_direct or (self._place and self._place.count != plan.hello.count):
            raise TpuClusterError(f"{plan} does not fit the TPU backend's processes.")
        loop = self._start_loop(plan)
        meeting = _BackgroundMeeting(with_inventory(plan, self._settings), self._keep_in_step)
        loop.attend(meeting)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(meeting.close)
            outcome = meeting.wait()
            if isinstance(outcome, Busy):
                raise TpuClusterError(f"Another job or a doctor is using {plan.coordinator}.")
            if not isinstance(outcome, Release):
                raise meeting.error_for(outcome)
            with self._lock:
                self._keep_in_step()
                self._parts.push(on_failure.pop_all())
                self._has_met = True
                progress.joined(meeting.job, plan.hello.count)
                loop.released(meeting)


class _BackgroundMeeting(Meeting):
    """A meeting that calls ``keep_in_step`` at each turn, and words its wait as the backend's."""

    def __init__(self, plan: Plan, keep_in_step: Callable[[], None]) -> None:
        super().__init__(plan)
        self.progress = Progress(first=timing.GATHERING)
        self._keep_in_step = keep_in_step

    def each_turn(self) -> None:
        self._keep_in_step()
        super().each_turn()

    def report_wait(self, status: Status) -> None:
        if self.progress.take_turn():
            _say(remarks.slow_backend(f"This one is {self.describe_wait(status).rstrip('.')}."))


def _plan_of(resolver: Resolver, seconds: float) -> Plan:
    return make_plan(resolver, seconds, purpose=Purpose.BACKEND, watch=True, job=job_key(resolver))


def _say(remark: Remark) -> None:
    warn(remark.text, remark.kind, seconds=remark.seconds)


def _libtpu_is_alone(resolver: Resolver) -> bool:
    """libtpu waits for others only if its bounds are not all ones, whatever the list says."""
    own = resolver.settings.first("TPU_PROCESS_BOUNDS", "TPU_HOST_BOUNDS")
    with contextlib.suppress(ValueError):
        bounds = own.value if own else resolver.tpu_env.get("HOST_BOUNDS", "")
        return parse_bounds(bounds) == 1
    return False
