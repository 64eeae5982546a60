"""This process's part in one job: the owner of every socket and thread, until ``shutdown()``."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import replace

from tpucluster._detect.resolver import Resolver
from tpucluster._rollcall.excuse import send_excuse
from tpucluster._rollcall.job import JobMeeting
from tpucluster._rollcall.listener import reserve_free_port
from tpucluster._rollcall.messages import JOB
from tpucluster._rollcall.plan import Plan


class Membership:
    def __init__(self, service_is_up: Callable[[], bool]) -> None:
        self._service_is_up = service_is_up
        self._pid = os.getpid()
        self._parts = contextlib.ExitStack()
        self._meeting: JobMeeting | None = None

    def on_free_port(self, plan: Plan) -> Plan:
        """For a job of one, so that several can share a host."""
        port = self._parts.enter_context(reserve_free_port()).getsockname()[1]
        coordinator = plan.coordinator._replace(port=port)
        cluster = replace(plan.cluster, coordinator_address=str(coordinator))
        return replace(
            plan, cluster=cluster, coordinator=coordinator, bind=plan.bind._replace(port=port)
        )

    def join(self, plan: Plan, *, is_repeat: bool, may_rejoin: bool) -> None:
        """Return when JAX may connect, or raise."""
        meeting = self._meeting = JobMeeting(plan, self._service_is_up)
        self._parts.callback(meeting.close)
        if plan.hello.count == 1:
            meeting.join_alone()
        else:
            meeting.join(is_repeat=is_repeat, may_rejoin=may_rejoin)

    def connected(self) -> None:
        if self._meeting is not None:
            self._meeting.release_peers()

    def fail(self, error: BaseException, resolver: Resolver, *, may_tell: bool) -> None:
        """Every failure of a bring-up comes through here."""
        try:
            # Once it has checked in, the roll call's own verdict is what the others hear.
            if may_tell and self._meeting is None and isinstance(error, Exception):
                send_excuse(resolver, error, JOB)
        finally:
            self.close()

    def close(self) -> None:
        if os.getpid() == self._pid:  # A forked child has none of it.
            self._parts.close()
