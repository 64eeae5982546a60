"""The thread and the sockets around the hub."""

import socket
import time
from collections.abc import Iterable
from typing import Any

from tpucluster._net import sockets, wire
from tpucluster._net.socket_loop import Link, SocketLoop
from tpucluster._supervisor import messages
from tpucluster._supervisor.hub import Hub

HOST_GONE = 260  # Far longer than JAX survives a cut link. A lost connection is not dialled again.


class HubLoop(SocketLoop):
    """Serves the hub until it is stopped."""

    def __init__(self, hub: Hub, listeners: Iterable[socket.socket]) -> None:
        super().__init__("supervisors' hub", listeners)
        self.keep_links_in_use()
        self.is_superseded = False
        self._hub = hub

    def move_to(self, listeners: list[socket.socket]) -> None:
        """Listen there instead. Call it on the loop's thread."""
        self.stop_listening()
        for listener in listeners:
            self.listen(listener)

    def accepted(self, connection: socket.socket, address: Any) -> Link:
        sockets.keep_alive(connection, HOST_GONE)
        return Link(connection, wire.Decoder(messages.TYPES, messages.MAX_LINE))

    def received(self, link: Link, message: Any) -> None:
        self._hub.received(link, message, time.monotonic())

    def closed(self, link: Link) -> None:
        self._hub.closed(link, time.monotonic(), timed_out=link.timed_out)

    def after_events(self) -> float:
        self._hub.advance(time.monotonic())
        if not self._hub.is_listening:
            self.stop_listening()
        self._send_all()
        return self._hub.next_due

    def ended(self, *, broke_down: bool) -> None:
        self.stop_listening()
        if broke_down:  # Even then, nobody may take the close for a lost host.
            self.carry_out((link, messages.Farewell()) for link in list(self.links))
        else:
            self._hub.stop(time.monotonic(), is_superseded=self.is_superseded)
            self._send_all()

    def _send_all(self) -> None:
        """Send until nothing is left. Sending may close a link, which gives more to say."""
        members = self._hub.members
        while members.outbox:
            outbox = members.outbox
            members.outbox = []
            self.carry_out(outbox)
