"""One host's part in a roll call: every host checks in, and process 0 also serves."""

import functools
import os
import socket
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from tpucluster._address import Address
from tpucluster._deadline import Deadline
from tpucluster._detect.cluster import Cluster
from tpucluster._machine.processes import has_younger_twin, own_age
from tpucluster._rollcall import timing
from tpucluster._rollcall.file_limit import make_room_for
from tpucluster._rollcall.listener import take_port
from tpucluster._rollcall.messages import Conflict, Hello, Release, TimedOut, Verdict
from tpucluster._rollcall.peer import Outcome, Peer, Status
from tpucluster._rollcall.roster import Roster
from tpucluster._rollcall.server import Server


@dataclass(frozen=True)
class Plan:
    cluster: Cluster
    hello: Hello
    coordinator: Address
    bind: Address
    deadline: Deadline
    in_kubernetes: bool


def introduce(cluster: Cluster, **details: Any) -> Hello:
    """This process's Hello."""
    return Hello(
        rank=cluster.process_id,
        count=cluster.num_processes,
        token=_token(os.getpid()),
        host=socket.gethostname(),
        pid=os.getpid(),
        age=int(own_age() * 1000),
        **details,
    )


@functools.cache
def _token(pid: int) -> str:
    """Keyed by pid, so that a forked child gets its own."""
    return os.urandom(8).hex()


class Meeting:
    """Leave the ``with`` block only after starting JAX: process 0's peers wait until then."""

    def __init__(
        self,
        plan: Plan,
        service_is_up: Callable[[], bool] = lambda: True,
        report: Callable[[Status], None] = lambda _: None,
    ) -> None:
        self._plan = plan
        self._service_is_up = service_is_up
        self._peer = Peer(plan.hello, plan.coordinator, plan.deadline, report)
        self._server: Server | None = None

    def __enter__(self) -> "Meeting":
        return self

    def __exit__(self, error_type: object, *details: object) -> None:
        if self._server is not None:
            self._server.stop(service_started=error_type is None)

    @property
    def attendance(self) -> dict[int, Hello]:
        """On process 0, everyone who checked in."""
        return dict(self._server.roster.attendance) if self._server else {}

    @property
    def coordinator_libtpu(self) -> str | None:
        return self._peer.welcome.libtpu if self._peer.welcome else None

    def wait(self, doubt_jax: float = 0.0) -> Outcome:
        plan = self._plan
        if plan.hello.rank != 0:
            return self._peer.check_in(doubt_jax=doubt_jax)
        make_room_for(plan.hello.count)
        listener = take_port(plan.bind, plan.hello, plan.deadline, plan.in_kubernetes)
        if isinstance(listener, Conflict):
            return listener
        roster = Roster(plan.hello, time.monotonic(), plan.deadline.end, self._sees_twin)
        server = self._server = Server(listener, roster, self._service_is_up)

        def local_verdict() -> Verdict | None:
            # A time-out would blame rank 0, when the news is why it could not reach itself.
            return None if isinstance(roster.verdict, TimedOut) else roster.verdict

        # Dialling our own address proves that JAX's client can, and finds any other process 0.
        outcome = self._peer.check_in(local_verdict)
        if isinstance(outcome, Release):
            server.abandon()  # Unless it has finished already.
        if isinstance(outcome, Release) or roster.verdict or plan.deadline.expired():
            server.port_is_free.wait(timing.LINGER + 1)
        return outcome

    def _sees_twin(self, present: Collection[Hello]) -> bool:
        host = self._plan.hello.host
        return has_younger_twin({hello.pid for hello in present if hello.host == host})
