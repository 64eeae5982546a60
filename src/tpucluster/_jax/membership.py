"""This process's part in one job: the owner of every socket and thread, until ``shutdown()``."""

import contextlib
import functools
import os
from collections.abc import Callable
from dataclasses import replace

from tpucluster._detect.resolver import Resolver
from tpucluster._errors import Problem
from tpucluster._exit import report
from tpucluster._exit.act import this_process
from tpucluster._own_code import caller_location
from tpucluster._rollcall.channel import reserve_free_port
from tpucluster._rollcall.early_failure import tell_of_early_failure, trouble_of
from tpucluster._rollcall.job import JobMeeting
from tpucluster._rollcall.messages import JOB
from tpucluster._rollcall.plan import Plan
from tpucluster._settings import Settings
from tpucluster._watch import messages
from tpucluster._watch.hub_server import HubServer
from tpucluster._watch.timing import Limits
from tpucluster._watch.watcher import Watcher


class Membership:
    def __init__(self, settings: Settings, service_is_up: Callable[[], bool]) -> None:
        self._settings, self._service_is_up = settings, service_is_up
        self._pid = os.getpid()
        self._parts = contextlib.ExitStack()
        self._meeting: JobMeeting | None = None
        self._watcher: Watcher | None = None  # From the release on.

    @property
    def watcher(self) -> Watcher | None:
        return self._watcher if os.getpid() == self._pid else None  # A forked child has none.

    def on_free_port(self, plan: Plan) -> Plan:
        """For a job of one, so that several can share a host."""
        port = self._parts.enter_context(reserve_free_port()).getsockname()[1]
        coordinator, bind = plan.coordinator._replace(port=port), plan.bind._replace(port=port)
        cluster = replace(plan.cluster, coordinator_address=str(coordinator))
        return replace(plan, cluster=cluster, coordinator=coordinator, bind=bind)

    def join(
        self, plan: Plan, settings: Settings, limits: Limits, *, is_repeat: bool, may_rejoin: bool
    ) -> None:
        """Return when JAX may connect, with the watch running; or raise."""
        meeting = self._meeting = JobMeeting(plan, self._service_is_up)
        meeting.make_server = functools.partial(HubServer, names=plan.names, limits=limits)
        self._parts.callback(meeting.close)
        watcher = Watcher(meeting, settings, limits) if settings.watch else None
        if watcher is not None:
            watcher.start()
            self._parts.callback(this_process.watch_ended, watcher)
            self._parts.callback(watcher.stop)
        if plan.hello.count == 1:
            meeting.join_alone()
        else:
            meeting.join(is_repeat=is_repeat, may_rejoin=may_rejoin)
        if watcher is not None:
            self._watcher = watcher
            watcher.released()
            this_process.begin(settings, watcher)

    def connected(self) -> None:
        if self._meeting is not None:
            self._meeting.release_peers()
        if self._watcher is None or self._watcher.first is None:
            report.retract()

    def fail(self, error: BaseException, resolver: Resolver, *, may_tell: bool) -> None:
        """Every failure of a bring-up of ours comes through here."""
        if self._meeting is not None:
            self._meeting.tell_waiting_peers(trouble_of(error, 0, JOB, self._settings))
        if self._watcher is not None:
            where = caller_location()
            self._watcher.report_failure(messages.CONNECT, error, Problem.of(error), where)
            self._watcher.wait_for_first_failure()
        elif getattr(error, "_is_of_a_child", False):
            this_process.stop()  # It is not the job, and must not write its report.
        elif isinstance(error, Exception):
            report.publish(report.Report.of_error(error, report.BRING_UP), self._settings)
            # Once it has checked in, the roll call's own verdict is what the others hear.
            if may_tell and self._meeting is None:
                tell_of_early_failure(resolver, error, JOB)

    def close(self) -> None:
        if os.getpid() == self._pid:  # A forked child has none of it.
            self._parts.close()
