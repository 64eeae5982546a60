"""One process's attendance at a roll call, with the sockets and the thread that it takes.

Every process checks in as a peer. Process 0 first takes the port and serves the roster from a
thread, since JAX keeps the calling thread while the peers wait for their release. It then dials
its own address, which proves that JAX's client can, and finds any other process 0.

The stages are the coordinator's name, finding process 0, and waiting for the rest. Each has the
whole time-out, so a pod whose hosts start far apart still comes up.
"""

import socket
import time
from collections.abc import Callable
from dataclasses import replace

from tpucluster._errors import TpuClusterError
from tpucluster._log import log
from tpucluster._net import dns
from tpucluster._net.sockets import make_room_for
from tpucluster._rollcall import explain, timing
from tpucluster._rollcall.channel import Kept, attend, listen, port_in_use_error, take_port
from tpucluster._rollcall.messages import (
    Conflict,
    Hello,
    Note,
    Release,
    TimedOut,
    Verdict,
)
from tpucluster._rollcall.peer import Guest, Outcome, Peer, Status, Unreachable
from tpucluster._rollcall.plan import Plan
from tpucluster._rollcall.roster import GuestRoster, Roster
from tpucluster._rollcall.server import RollCallLoop
from tpucluster._values.deadline import Deadline, Progress

_LARGE_POD = 64  # Above this, only process 0 reports a short wait.


class Meeting:
    """Close it only after starting JAX: process 0's peers wait until then."""

    peer_class = Peer
    roster_class = Roster

    def __init__(self, plan: Plan, service_is_up: Callable[[], bool] = lambda: True) -> None:
        self.plan = plan
        self.peer = self.peer_class(plan.hello, plan.made_at, plan.seconds)
        self.server: RollCallLoop | None = None
        self.make_server: Callable[..., RollCallLoop] = RollCallLoop
        self.on_news: Callable[[Status | None], None] = lambda _: None
        self._kept: list[Kept] = []
        self._service_is_up = service_is_up
        is_quiet = plan.hello.rank != 0 and plan.hello.count > _LARGE_POD
        self.progress = Progress(first=30.0) if is_quiet else Progress()
        self._has_described = False
        self._logged: set[Note] = set()

    @property
    def decision(self) -> tuple[Verdict | None, dict[int, Hello]]:
        """On process 0, the roster's verdict and everyone who checked in."""
        return (
            self.server.decision.result()
            if self.server and self.server.decision.done()
            else (None, {})
        )

    def wait(self) -> Outcome:
        plan = self.plan
        name = dns.wait_for_name(plan.coordinator, self.next_stage(), plan.advice, self.each_turn)
        if plan.hello.rank == 0:
            may_watch = make_room_for(plan.hello.count) and plan.hello.watch
            listeners = self.take_port()
            if isinstance(listeners, Conflict):
                return listeners
            own = replace(plan.hello_now(), watch=may_watch)
            roster = self.roster_class(own, time.monotonic(), self.next_stage().end)
            self.server = self.make_server(listeners, roster, self._service_is_up)
            self.server.start()
        self.peer.deadline = self.next_stage().end
        outcome = attend(self.peer, name, self.each_turn, self._kept.append)
        if self.server is not None:
            has_verdict = self.server.decision.done()
            if isinstance(outcome, Release) and not has_verdict:
                self.tell_roster(lambda roster: roster.met_jax())  # Our own address led to JAX.
            if has_verdict or not isinstance(outcome, Conflict):  # It is about to free the port.
                self.server.port_is_free.wait(timing.LINGER + 1)
        return outcome

    def error_for(self, outcome: TimedOut | Conflict | Unreachable) -> TpuClusterError:
        # Another host's time-out may have ended the wait before ours.
        waited = min(time.monotonic() - self.peer.welcomed_at, self.plan.seconds)
        return explain.failure(self.plan, outcome, waited)

    def tell_roster(self, event: Callable[[Roster], None]) -> None:
        if self.server is not None:
            self.server.tell_roster(event)

    def take_connection(self) -> Kept | None:
        """The connection to process 0, if it was kept for the watch. The taker closes it."""
        return self._kept.pop() if self._kept else None

    def close(self) -> None:
        if kept := self.take_connection():
            kept[0].close()
        if self.server is not None:
            self.server.stop()

    def next_stage(self) -> Deadline:
        return Deadline(self.plan.seconds)

    def take_port(self) -> list[socket.socket] | Conflict:
        return take_port(self.plan, self.next_stage())

    def each_turn(self) -> None:
        peer, verdict = self.peer, self.decision[0]
        self.on_news(status := peer.status)
        for note in peer.notes:
            if note not in self._logged:
                self._logged.add(note)
                log.warning("tpucluster: %s", explain.describe_note(self.plan, note))
        if peer.final_ping is not None:
            self.answer_final_ping(peer.final_ping.youngest / 1000)
        # A time-out would blame rank 0, when the news is why it could not reach itself.
        if verdict and not peer.is_connected and not isinstance(verdict, TimedOut):
            peer.finish(verdict)
        elif status is not None:
            self.report_wait(status)

    def report_wait(self, status: Status) -> None:
        self.progress.report(lambda: self.describe_wait(status))

    def describe_wait(self, status: Status) -> str:
        """The first time, with what to do about it."""
        text, fix = explain.describe_wait(self.plan, status), explain.ways_out(self.plan, status)
        is_first, self._has_described = not self._has_described, True
        return f"{text}. {fix}" if fix and is_first else text

    def answer_final_ping(self, youngest_age: float) -> None:
        self.peer.confirm()


class GuestMeeting(Meeting):
    """Borrows the coordinator's port while no job is using it, and never waits for the port."""

    peer_class = Guest
    roster_class = GuestRoster

    def next_stage(self) -> Deadline:
        return Deadline(self.plan.made_at + self.plan.seconds - time.monotonic())

    def take_port(self) -> list[socket.socket]:
        if not (listeners := listen(self.plan.bind, self.next_stage(), self.plan.advice)):
            raise port_in_use_error(self.plan.bind.port or 0)
        for listener in listeners:
            # Set after binding, it shares the port only with a later comer, which is JAX.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        return listeners
