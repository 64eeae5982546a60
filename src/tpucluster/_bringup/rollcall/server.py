"""The thread and the sockets around process 0's roster."""

import socket
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from tpucluster._bringup.rollcall import timing
from tpucluster._bringup.rollcall.messages import TYPES, Busy, Hello, Verdict
from tpucluster._bringup.rollcall.roster import Roster, RosterPhase
from tpucluster._net import sockets, wire
from tpucluster._net.socket_loop import Link, SocketLoop

_TICK = 0.05
_SERVICE_POLL = 0.001
# HTTP/2 frames: our settings and an acknowledgement of theirs; and GOAWAY, having handled nothing.
_HANDSHAKE = b"\0\0\0\x04\0\0\0\0\0" + b"\0\0\0\x04\x01\0\0\0\0"
_DIAL_AGAIN = b"\0\0\x08\x07\0\0\0\0\0" + bytes(8)


class RollCallLoop(SocketLoop):
    """Serves the roster. Other threads post to it, and learn of its work by a future and an event.

    A client that speaks HTTP/2 is JAX without tpucluster. Hanging up on it would double its gRPC
    backoff. So its handshake is finished, and it is asked to dial again once JAX's service listens.
    """

    def __init__(
        self, listeners: Iterable[socket.socket], roster: Roster, service_is_up: Callable[[], bool]
    ) -> None:
        super().__init__("coordinator", listeners)
        self.roster = roster
        self.decision: Future[tuple[Verdict, dict[int, Hello]]] = Future()  # And who checked in.
        self.port_is_free = threading.Event()
        self._service_is_up = service_is_up
        self._grpc_clients: list[Link] = []

    def accepted(self, connection: socket.socket, address: Any) -> Link:
        sockets.keep_alive(connection, timing.HOST_GONE)
        decoder = wire.Decoder(TYPES, wire.MAX_PEER_LINE)
        return Link(connection, decoder, address[0].removeprefix("::ffff:"))

    def received(self, link: Link, message: Any) -> None:
        if isinstance(message, Hello):
            message = replace(message, address=link.address)
        if link.decoder is not None:
            self.roster.received(link, message, time.monotonic())
        if link not in self.roster.links and link not in self.roster.kept:
            link.decoder = None  # It is about to be closed.

    def closed(self, link: Link) -> None:
        self.roster.closed(link)

    def spoke_otherwise(self, link: Link, error: wire.ProtocolError) -> None:
        if isinstance(error, wire.Http2Error):
            self.roster.met_jax()
            if self.roster.phase is RosterPhase.HANDING_OVER:
                link.decoder = None
                self.identify(link)
                self.send(link, _HANDSHAKE)
                self._grpc_clients.append(link)
                return
        elif isinstance(error, wire.OtherVersionError):
            self.roster.met_other_release(link.address)
            self.send(link, wire.encode(Busy()))  # It sees our version, and goes on with JAX alone.
        self.close(link)

    def after_events(self) -> float:
        roster = self.roster
        now = time.monotonic()
        roster.advance(now)
        has_handed_over = roster.phase is RosterPhase.HANDING_OVER and self.port_is_free.is_set()
        if has_handed_over and self._service_is_up():
            roster.service_started()
        self._post_decision()
        # The port must be free before anyone hears a verdict: JAX, or a job, binds it next.
        if not roster.is_listening:
            self.stop_listening()
            self.port_is_free.set()
        outbox = roster.outbox
        roster.outbox = []
        self.carry_out(outbox)
        if roster.phase is RosterPhase.CLOSED:
            self.roll_call_ended()
            return 0
        return now + (_SERVICE_POLL if roster.phase is RosterPhase.HANDING_OVER else _TICK)

    def roll_call_ended(self) -> None:
        self.finish()

    def ended(self, *, broke_down: bool) -> None:
        self.stop_listening()
        if broke_down:
            self.roster.met_jax()  # JAX may still bring this pod up.
        self._post_decision()
        self.port_is_free.set()
        for link in self._grpc_clients:
            if link in self.links:
                self.send(link, _DIAL_AGAIN)

    def _post_decision(self) -> None:
        if self.roster.verdict is not None and not self.decision.done():
            self.decision.set_result((self.roster.verdict, dict(self.roster.table.attendance)))
