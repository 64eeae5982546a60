"""The thread and the sockets around the coordinator's state machine."""

import socket
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

from tpucluster._base.threads import HiddenThread
from tpucluster._bringup.rollcall.naming import RankNames
from tpucluster._bringup.rollcall.roster import Roster
from tpucluster._bringup.rollcall.server import RollCallLoop
from tpucluster._net import sockets, wire
from tpucluster._net.socket_loop import Link
from tpucluster._watch import messages
from tpucluster._watch.computations import Runtime
from tpucluster._watch.coordinator.machine import CoordinatorWatch
from tpucluster._watch.coordinator.members import Members
from tpucluster._watch.timing import Limits

_SIGTERM_SECONDS = 0.5


class CoordinatorLoop(RollCallLoop):
    """Process 0's roll call, which goes on to serve the watch over the same connections."""

    def __init__(
        self,
        names: RankNames,
        limits: Limits,
        runtime: Runtime,
        listeners: Iterable[socket.socket],
        roster: Roster,
        service_is_up: Callable[[], bool],
    ) -> None:
        super().__init__(listeners, roster, service_is_up)
        self.peers_have_gone = threading.Event()
        self._names = names
        self._limits = limits
        self._runtime = runtime
        self._watch: CoordinatorWatch | None = None
        self._has_asked_at_failure = False

    def look_for_sigterm(self, *, may_wait: bool = False) -> None:
        """Ask JAX's service whether any process has got SIGTERM, without being held up by it."""
        if self._watch is None or self._watch.sigterm_time:
            return
        answers: list[str] = []
        asker = HiddenThread(
            "sigterm", lambda: answers.append(self._runtime.sigterm_time(may_wait=may_wait))
        )
        asker.start()
        asker.join(_SIGTERM_SECONDS)
        self._watch.got_sigterm("".join(answers))

    def roll_call_ended(self) -> None:
        kept = {link: rank for link, rank in self.roster.kept.items() if link in self.links}
        if not kept:
            self.finish()
            return
        members = Members(self._names, self.roster.table.attendance, kept)
        self.keep_links_in_use()
        compared = self.roster.compared
        self._watch = CoordinatorWatch(members, self._limits, time.monotonic(), compared)
        for key in kept:
            link = self.links[key]
            link.decoder = wire.Decoder(messages.TYPES, messages.MAX_LINE)
            sockets.keep_alive(link.socket, self._limits.host_gone)

    def received(self, link: Link, message: Any) -> None:
        if self._watch is None:
            super().received(link, message)
        elif link in self._watch.members.links:
            self._watch.received(link, message, time.monotonic())

    def closed(self, link: Link) -> None:
        if self._watch is None:
            super().closed(link)
        else:
            self._watch.closed(link, time.monotonic(), timed_out=link.timed_out)

    def after_events(self) -> float:
        watch = self._watch
        if watch is None:
            return super().after_events()
        if watch.failures.is_settling and not self._has_asked_at_failure:
            self._has_asked_at_failure = True
            self.look_for_sigterm(may_wait=True)
        watch.advance(time.monotonic())
        self._send_all(watch.members)
        if len(self.links) <= 1:
            self.peers_have_gone.set()
        return watch.next_due

    def ended(self, *, broke_down: bool) -> None:
        super().ended(broke_down=broke_down)
        self.peers_have_gone.set()
        if self._watch is None:
            return
        if broke_down:  # Even then, nobody may take the close for process 0's death.
            self.carry_out((link, messages.Bye()) for link in list(self.links))
        else:
            self._watch.stop(time.monotonic())
            self._send_all(self._watch.members)

    def _send_all(self, members: Members) -> None:
        """Send until nothing is left. Sending may close a link, which gives more to say."""
        while members.outbox:
            outbox = members.outbox
            members.outbox = []
            self.carry_out(outbox)
