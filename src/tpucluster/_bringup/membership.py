"""This process's part in one job, from its roll call until shutdown()."""

import contextlib
from dataclasses import replace

from tpucluster._base.settings import Settings
from tpucluster._bringup import progress, slices
from tpucluster._bringup.rollcall.meeting import JobMeeting, Meeting
from tpucluster._bringup.rollcall.messages import Purpose
from tpucluster._bringup.rollcall.plan import Plan
from tpucluster._bringup.rollcall.roster import Roster
from tpucluster._bringup.rollcall.troubles import tell_of_early_failure, trouble_of
from tpucluster._detect.cluster import Cluster
from tpucluster._detect.resolver import Resolver
from tpucluster._failure import report
from tpucluster._host.own_code import caller_location
from tpucluster._net import sockets
from tpucluster._watch.computations import Runtime
from tpucluster._watch.exit.describe import describe
from tpucluster._watch.exit.shell import this_process
from tpucluster._watch.messages import Kind
from tpucluster._watch.process.driver import ProcessLoop
from tpucluster._watch.timing import Limits


class Membership:
    """This process's part in one job. It owns every socket and thread."""

    def __init__(self, settings: Settings, runtime: Runtime) -> None:
        self.watch: ProcessLoop | None = None  # From the release on.
        self.is_in_job = True
        self._settings = settings
        self._runtime = runtime
        self._parts = contextlib.ExitStack()
        self._meeting: Meeting | None = None
        self._cluster: Cluster | None = None  # From the connect until the first backend starts.

    def on_free_port(self, plan: Plan) -> Plan:
        """The plan with a port of its own, so that several jobs of one can share a host."""
        port = self._parts.enter_context(sockets.reserve_port("")).getsockname()[1]
        coordinator = plan.coordinator._replace(port=port)
        bind = plan.bind._replace(port=port)
        cluster = replace(plan.cluster, coordinator_address=str(coordinator))
        return replace(plan, cluster=cluster, coordinator=coordinator, bind=bind)

    def join(self, meeting: JobMeeting, settings: Settings, limits: Limits) -> None:
        """Return when JAX may connect, with the watch running; or raise."""
        self._meeting = meeting
        self._parts.callback(meeting.close)
        if not settings.watch:
            meeting.join()
            _tell_of_joining(meeting.plan, meeting.job)
            return
        watch = ProcessLoop(meeting.plan, settings, limits, self._runtime)
        watch.attend(meeting)
        watch.start()
        try:
            meeting.join()
        except BaseException:
            watch.stop()
            raise
        _tell_of_joining(meeting.plan, meeting.job)
        self.watch = watch
        this_process.watch_began(settings, watch, has_barrier=True)
        watch.released(meeting)

    def connected(self, plan: Plan) -> None:
        self._cluster = plan.cluster
        if self._meeting is None:
            _tell_of_joining(plan, "")
        else:  # Whether or not its thread has seen JAX's service yet.
            self._meeting.tell_roster(Roster.service_started)
        this_process.connected(lambda: self._runtime.sigterm_time(may_wait=True))

    def backend_is_starting(self) -> None:
        if self._cluster is not None:
            slices.warn_if_set_since_initialize(self._cluster, self._settings)
        self._cluster = None

    def tpu_has_started(self) -> None:
        if self.watch is not None and self.is_in_job:
            self._parts.callback(slices.look_out_after_backend_start())

    def fail(self, error: BaseException, resolver: Resolver, *, may_tell: bool) -> None:
        """Tell whoever should know. Every failure of a bring-up of ours comes through here."""
        if self._meeting is not None:
            trouble = trouble_of(error, 0, Purpose.JOB, self._settings)
            self._meeting.tell_roster(lambda roster: roster.own_failure(trouble))
        if getattr(error, "_gave_way", False):
            progress.gave_way()
        if self.watch is not None:
            ending = describe(error, this_process.retry_on)
            ending = replace(ending, location=caller_location(), status=None)
            self.watch.report_failure(ending, Kind.CONNECT)
        elif getattr(error, "_is_of_a_child", False):
            this_process.stop()  # It is not the job, and must not write its report.
        elif isinstance(error, Exception):
            failure = report.Report.of_error(error, report.BRING_UP)
            this_process.bring_up_failed(failure, self._settings)
            # Once it has checked in, the roll call's own verdict is what the others hear.
            if may_tell and self._meeting is None:
                tell_of_early_failure(resolver, error, Purpose.JOB)

    def leave_job(self) -> None:
        """JAX has shut down. The watch may go on, to judge this process's own stall."""
        self.is_in_job = False
        if self.watch is None:
            this_process.left_job(None)
        else:
            self.watch.leave_job()
        self._parts.close()

    def close(self) -> None:
        if self.watch is not None:
            self.watch.stop()
        self._parts.close()


def _tell_of_joining(plan: Plan, job: str) -> None:
    port = plan.bind.port if plan.hello.rank == 0 else 0
    progress.joined(job, plan.hello.count, port or 0)
