"""One process's part in a roll call, and the owner of its sockets and threads.

Every process checks in as a peer. Process 0 first takes the port and serves the roster from a
thread, since JAX keeps the calling thread while the peers wait for their release. It then dials
its own address, which proves that JAX's client can, and finds any other process 0.
"""

import logging
import socket
import time
from collections.abc import Callable, Collection

from tpucluster._machine.file_limit import make_room_for
from tpucluster._machine.processes import has_younger_copy
from tpucluster._rollcall import explain, timing
from tpucluster._rollcall.channel import attend
from tpucluster._rollcall.listener import take_port
from tpucluster._rollcall.messages import Busy, Conflict, Hello, Release, TimedOut
from tpucluster._rollcall.peer import Outcome, Peer, Unreachable
from tpucluster._rollcall.plan import Plan
from tpucluster._rollcall.roster import Roster
from tpucluster._rollcall.switchboard import Switchboard
from tpucluster._values.deadline import Progress

_log = logging.getLogger("tpucluster")

_LARGE_POD = 64  # Above this, only process 0 reports a short wait.


class Meeting:
    """Leave the ``with`` block only after starting JAX: process 0's peers wait until then."""

    peer_class = Peer
    roster_class = Roster

    def __init__(self, plan: Plan, service_is_up: Callable[[], bool] = lambda: True) -> None:
        self._plan = plan
        self._service_is_up = service_is_up
        self._peer = self.peer_class(plan.hello, time.monotonic(), plan.deadline.end)
        self._board: Switchboard | None = None
        is_quiet = plan.hello.rank != 0 and plan.hello.count > _LARGE_POD
        self._progress = Progress(first=30.0) if is_quiet else Progress()

    def __enter__(self) -> "Meeting":
        return self

    def __exit__(self, error_type: object, *details: object) -> None:
        self.close(service_started=error_type is None)

    @property
    def attendance(self) -> dict[int, Hello]:
        """On process 0, everyone who checked in."""
        return dict(self._board.roster.seats.attendance) if self._board else {}

    def join(self, *, is_repeat: bool = False) -> None:
        """Return when JAX may start, or raise."""
        if is_repeat and self._plan.hello.rank != 0:
            self._peer.old_service_until = time.monotonic() + timing.OLD_SERVICE
        outcome = self.wait()
        assert not isinstance(outcome, Busy)  # A job dials again instead.
        if not isinstance(outcome, Release):
            raise explain.failure(self._plan, outcome)
        libtpus = {rank: hello.libtpu for rank, hello in self.attendance.items()}
        if self._peer.welcome is not None:
            libtpus.setdefault(0, self._peer.welcome.libtpu)
        for problem in explain.reservations(self._plan, outcome, libtpus):
            _log.warning("tpucluster: %s", problem)

    def wait(self) -> Outcome:
        plan = self._plan
        if plan.hello.rank != 0:
            return attend(self._peer, plan.coordinator, self._each_turn)
        make_room_for(plan.hello.count)
        listener = self._take_port()
        if isinstance(listener, Conflict):
            return listener
        roster = self.roster_class(plan.hello, time.monotonic(), plan.deadline.end, self._sees_copy)
        board = self._board = Switchboard(listener, roster, self._service_is_up)
        outcome = attend(self._peer, plan.coordinator, self._each_turn)
        if isinstance(outcome, Release):
            board.abandon()  # Unless it has finished already.
        if isinstance(outcome, Release) or roster.verdict or plan.deadline.expired():
            board.port_is_free.wait(timing.LINGER + 1)
        return outcome

    def close(self, *, service_started: bool) -> None:
        if self._board is not None:
            self._board.stop(service_started=service_started)

    def _take_port(self) -> socket.socket | Conflict:
        return take_port(self._plan)

    def _each_turn(self) -> None:
        status, verdict = self._peer.status, self._board and self._board.roster.verdict
        # A time-out would blame rank 0, when the news is why it could not reach itself.
        if verdict and isinstance(status, Unreachable) and not isinstance(verdict, TimedOut):
            self._peer.finish(verdict)
        elif status is not None:
            self._progress.report(lambda: explain.describe_wait(self._plan, status))

    def _sees_copy(self, present: Collection[Hello]) -> bool:
        return has_younger_copy({h.pid for h in present if h.host == self._plan.hello.host})
