"""This process's part in one job: the owner of every socket and thread, until ``shutdown()``."""

import contextlib
import functools
import os
from dataclasses import replace

from tpucluster._detect.resolver import Resolver
from tpucluster._errors import Problem
from tpucluster._exit import report
from tpucluster._exit.machine import Ending
from tpucluster._exit.shell import this_process
from tpucluster._log import log
from tpucluster._rollcall.channel import reserve_free_port
from tpucluster._rollcall.early_failure import tell_of_early_failure, trouble_of
from tpucluster._rollcall.job import JobMeeting
from tpucluster._rollcall.meeting import Meeting
from tpucluster._rollcall.messages import JOB
from tpucluster._rollcall.plan import Plan
from tpucluster._rollcall.roster import Roster
from tpucluster._settings import Settings
from tpucluster._stacks import caller_location
from tpucluster._watch import messages
from tpucluster._watch.loops import CoordinatorLoop, ProcessLoop
from tpucluster._watch.movement import Runtime
from tpucluster._watch.timing import Limits


class Membership:
    def __init__(self, settings: Settings, runtime: Runtime) -> None:
        self._settings, self._runtime = settings, runtime
        self._pid = os.getpid()
        self._parts = contextlib.ExitStack()
        self._meeting: Meeting | None = None
        self._watch: ProcessLoop | None = None  # From the release on.

    @property
    def watch(self) -> ProcessLoop | None:
        return self._watch if os.getpid() == self._pid else None  # A forked child has none.

    def on_free_port(self, plan: Plan) -> Plan:
        """For a job of one, so that several can share a host."""
        port = self._parts.enter_context(reserve_free_port()).getsockname()[1]
        coordinator, bind = plan.coordinator._replace(port=port), plan.bind._replace(port=port)
        cluster = replace(plan.cluster, coordinator_address=str(coordinator))
        return replace(plan, cluster=cluster, coordinator=coordinator, bind=bind)

    def join(self, meeting: JobMeeting, settings: Settings, limits: Limits) -> None:
        """Return when JAX may connect, with the watch running; or raise."""
        plan, self._meeting, watch = meeting.plan, meeting, None
        self._parts.callback(meeting.close)
        if settings.watch and not self._runtime.start() and limits.stall_exit is not None:
            log.warning(
                "tpucluster: TPUCLUSTER_STALL_EXIT does nothing, because this JAX hides its work."
            )
            limits = replace(limits, stall_exit=None)
        meeting.make_server = functools.partial(CoordinatorLoop, names=plan.names, limits=limits)
        if settings.watch:
            watch = ProcessLoop(plan, settings, limits, self._runtime)
            watch.on_leave, meeting.on_news = self.close, watch.heard_in_roll_call
            watch.start()
            self._parts.callback(this_process.watch_ended, watch)
            self._parts.callback(watch.stop)
        meeting.join()
        if watch is not None:
            self._watch = watch
            this_process.begin(settings, watch)
            peers_have_gone = meeting.server.peers_have_gone if meeting.server else None
            watch.released(meeting.take_connection(), meeting.peer.welcome, peers_have_gone)

    def connected(self) -> None:
        if self._meeting is not None:  # Whether or not its thread has seen JAX's service yet.
            self._meeting.tell_roster(Roster.service_started)
        this_process.connected()

    def fail(self, error: BaseException, resolver: Resolver, *, may_tell: bool) -> None:
        """Every failure of a bring-up of ours comes through here."""
        if self._meeting is not None:
            trouble = trouble_of(error, 0, JOB, self._settings)
            self._meeting.tell_roster(lambda roster: roster.own_failure(trouble))
        if self._watch is not None:
            ending = Ending(type(error).__name__, Problem.of(error), caller_location())
            self._watch.report_failure(ending, messages.CONNECT)
        elif getattr(error, "_is_of_a_child", False):
            this_process.stop()  # It is not the job, and must not write its report.
        elif isinstance(error, Exception):
            this_process.failed(report.Report.of_error(error, report.BRING_UP), self._settings)
            # Once it has checked in, the roll call's own verdict is what the others hear.
            if may_tell and self._meeting is None:
                tell_of_early_failure(resolver, error, JOB)

    def close(self) -> None:
        if os.getpid() == self._pid:  # A forked child has none of it.
            self._parts.close()
