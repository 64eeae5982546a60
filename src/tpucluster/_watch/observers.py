"""Where the watch meets the bring-up: it takes the roll call's connection, and keeps it.

These also tell a supervisor how far this process has come, which they do without a watch too.
"""

import contextlib
import os
import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tpucluster._base.deadline import LONGEST_WAIT
from tpucluster._base.interpreter import is_forked, is_multiprocessing_child
from tpucluster._base.log import never_failing, warn
from tpucluster._base.settings import Settings
from tpucluster._bringup import internals
from tpucluster._bringup.observer import BackendPlace, Observer, is_of_a_child
from tpucluster._bringup.preflight import timeout_of
from tpucluster._bringup.rollcall.meeting import Meeting
from tpucluster._bringup.rollcall.plan import Plan, make_plan, token_of
from tpucluster._detect.explicit import OVERRIDES
from tpucluster._detect.resolver import Resolver
from tpucluster._errors import HostsMissingError, Problem
from tpucluster._failure.failure import Failure, Kind, Phase, Who
from tpucluster._failure.policy_variables import policy_of
from tpucluster._host.own_code import caller_location
from tpucluster._host.tpu import libtpu_log_folder
from tpucluster._watch import late_slices
from tpucluster._watch.computations import Runtime
from tpucluster._watch.exit import channel
from tpucluster._watch.exit.describe import describe
from tpucluster._watch.exit.shell import this_process
from tpucluster._watch.exit.sources import SourceTeller
from tpucluster._watch.exit.supervisor import supervisor
from tpucluster._watch.process.driver import ProcessLoop
from tpucluster._watch.timing import Limits
from tpucluster._watch.wording import remarks
from tpucluster._watch.wording.failures import who_is


class _WatchObserver(Observer):
    """What the watch does alike, with and without initialize()."""

    def __init__(self, settings: Settings, runtime: Runtime) -> None:
        super().__init__(settings)
        self.watch: ProcessLoop | None = None
        self._runtime = runtime
        self._look_outs = contextlib.ExitStack()

    def arrived(self, settings: Settings, plan: Plan | None, patience: float) -> None:
        self.settings = settings
        if supervisor.is_there:
            supervisor.stop_locating()
            self._tell_policy()
            folder = libtpu_log_folder(settings)
            arrival = self._arrival(plan, int(patience * 1000))
            supervisor.tell(replace(arrival, libtpu_logs=folder and os.path.abspath(folder)))
            if settings.may_be_restarted and settings.compare != "off":
                is_compared = plan is None or plan.hello.count > 1
                with never_failing("comparison"):
                    self._look_outs.enter_context(SourceTeller(settings, is_compared=is_compared))

    def report(self, failure: Failure) -> None:
        self._tell_policy()
        this_process.publish(failure)

    def backend_starting(self) -> None:
        if self.watch is not None:
            self.watch.report_backend_start()

    def backend_started(self, place: BackendPlace) -> None:
        this_process.backend_started()
        if self.watch is not None:
            self.watch.report_backend_end(has_started=True)
        if self.settings.watch:
            self._look_outs.callback(late_slices.look_out_after_backend_start())

    def backend_failed(self, failure: Failure) -> None:
        if self.watch is not None:
            self.watch.report_failure(failure)
            self.watch.report_backend_end(has_started=False)
        elif not is_forked() and not is_multiprocessing_child():
            this_process.expect_failure()
            this_process.first_failure_is(failure)

    def left_job(self) -> None:
        self._look_outs.close()
        if self.watch is None:
            this_process.left_job(None)
        else:
            self.watch.leave_job()

    def close(self) -> None:
        self._look_outs.close()
        if self.watch is not None:
            self.watch.stop()

    def _tell_policy(self) -> None:
        if supervisor.is_there:
            supervisor.tell(policy_of(self.settings, is_recoverable=internals.is_recoverable()))

    def _arrival(self, plan: Plan | None, patience: int) -> channel.Arrived:
        return channel.Arrived(0, patience, uses_mtls=internals.uses_mtls({}))


class JobObserver(_WatchObserver):
    """Follows a call of initialize(), which has those ``arguments``."""

    def __init__(self, settings: Settings, runtime: Runtime, arguments: Mapping[str, Any]) -> None:
        super().__init__(settings, runtime)
        self._arguments = arguments
        self._has_met = False

    def begin(self) -> None:
        this_process.begin(self.settings)

    def attending(self, meeting: Meeting) -> None:
        if self.settings.watch:
            limits = _limits_of(self.settings, self._arguments)
            self.watch = ProcessLoop(meeting.plan, self.settings, limits, self._runtime)
            self.watch.attend(meeting)
            self.watch.start()

    def released(self, meeting: Meeting) -> None:
        self._has_met = True
        _tell_of_joining(meeting.plan, meeting.job)
        if self.watch is not None:
            this_process.watch_began(self.settings, self.watch, has_barrier=True)
            self.watch.released(meeting)

    def connected(self, plan: Plan) -> None:
        if not self._has_met:
            _tell_of_joining(plan, "")
        this_process.connected(lambda: self._runtime.sigterm_time(may_wait=True))

    def failed(self, error: BaseException) -> None:
        if getattr(error, "_gave_way", False):
            supervisor.tell(channel.GaveWay())
        if self.watch is not None and self._has_met:
            failure = describe(error, this_process.retry_on) or Failure(Kind.CONNECT)
            failure = replace(failure, kind=Kind.CONNECT, phase=Phase.BRING_UP, status=None)
            self.watch.report_failure(replace(failure, location=caller_location()))
        elif is_of_a_child(error):
            this_process.stop()
        else:
            super().failed(error)

    def shutting_down(self) -> contextlib.AbstractContextManager[None]:
        return this_process.shutting_down()

    def _arrival(self, plan: Plan | None, patience: int) -> channel.Arrived:
        assert plan is not None
        port = plan.bind.port if plan.hello.rank == 0 else 0
        uses_mtls = internals.uses_mtls(self._arguments)
        return channel.Arrived(plan.hello.count, patience, _who_in(plan), port or 0, uses_mtls)


class UnconnectedObserver(_WatchObserver):
    """Follows the TPU backend's start in a script without initialize().

    The hosts meet on another thread, which may outlast that start. The script never waits for it.
    """

    def __init__(self, settings: Settings, runtime: Runtime) -> None:
        super().__init__(settings, runtime)
        self._lock = threading.RLock()
        self._backend_has_ended = threading.Event()
        self._has_met = False
        self._is_over = False

    def attending(self, meeting: Meeting) -> None:
        if watch := self._start_watch(meeting.plan):
            watch.attend(meeting)

    def released(self, meeting: Meeting) -> None:
        with self._lock:
            if self._is_over:
                return
            self._has_met = True
            _tell_of_joining(meeting.plan, meeting.job)
            if self.watch is not None:
                self.watch.released(meeting)

    def could_not_meet(self, error: Exception, *, is_final: bool) -> None:
        if is_final:
            cause = Problem.of(error).message.rstrip(".")
            reason = f"across hosts, because they could not meet: {cause}"
            self.settings.without_ending(reason, *self.settings.endings_by_watch)
            if self.watch is not None:
                self.watch.go_on_alone()
        elif isinstance(error, HostsMissingError):
            self._end_if_asked(error)

    def backend_started(self, place: BackendPlace) -> None:
        self._backend_has_ended.set()
        with self._lock:
            if not self._has_met:
                job = token_of(os.getpid()) if place.count == 1 else ""
                supervisor.tell(channel.Joined(job, place.count))
        # Until the hosts have met, the backend's word on this process's place has to do.
        values = dict(zip(OVERRIDES, ("localhost", place.count, place.rank), strict=True))
        plan = make_plan(Resolver(self.settings, values), 0)
        watch = self._start_watch(plan)
        super().backend_started(place)
        if watch is not None and place.count == 1:
            watch.attend(Meeting(plan))
            watch.go_on_alone()

    def backend_failed(self, failure: Failure) -> None:
        self._backend_has_ended.set()
        super().backend_failed(failure)

    def left_job(self) -> None:
        with self._lock:
            self._is_over = True
            super().left_job()

    def close(self) -> None:
        with self._lock:
            self._is_over = True
            super().close()

    def _start_watch(self, plan: Plan) -> ProcessLoop | None:
        """Start it unless it runs already. Returns None if there is to be none."""
        with self._lock:
            if self._is_over or not self.settings.watch:
                return None
            if self.watch is None:
                limits = replace(_limits_of(self.settings, {}), has_barrier=False)
                self.watch = ProcessLoop(plan, self.settings, limits, self._runtime)
                self.watch.report_backend_start()
                self.watch.start()
                this_process.watch_began(self.settings, self.watch, has_barrier=False)
            return self.watch

    def _end_if_asked(self, error: HostsMissingError) -> None:
        settings = self.settings
        if settings.exit_after is not None:
            grace = settings.exit_after
        elif settings.stall_exit is not None:
            grace = max(0, settings.stall_exit - timeout_of(settings, {}))
        else:
            return
        remark = remarks.ending(grace, settings.ending_variables()[0])
        warn(remark.text, remark.kind, seconds=remark.seconds)
        if not self._backend_has_ended.wait(grace):
            this_process.time_is_up(Failure.of_bring_up(error, Phase.BACKEND))


def _tell_of_joining(plan: Plan, job: str) -> None:
    """``job`` is process 0's token, if a meeting has shown it."""
    supervisor.tell(channel.Joined(job, plan.hello.count, _who_in(plan)))


def _who_in(plan: Plan) -> Who:
    return who_is(plan.hello, plan.names)


def _limits_of(settings: Settings, arguments: Mapping[str, Any]) -> Limits:
    """The watch's limits, from the variables and the arguments of initialize()."""

    def given(name: str, default: float) -> float:
        value = float(arguments.get(name) or 0)
        return min(value, LONGEST_WAIT) if value > 0 else default

    # An older JAX has an interval and a number of heartbeats in place of their time-out.
    interval = given("service_heartbeat_interval_seconds", 10)
    heartbeat = given(
        "heartbeat_timeout_seconds", interval * given("service_max_missing_heartbeats", 10)
    )
    barrier = given("shutdown_timeout_seconds", 300)
    return Limits(settings.exit_after, settings.stall_warn, settings.stall_exit, heartbeat, barrier)
