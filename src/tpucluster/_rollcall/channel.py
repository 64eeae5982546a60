"""The sockets and the clock around a ``Peer``, on the calling thread so that Ctrl-C works."""

import contextlib
import socket
import struct
import time
from collections.abc import Callable

from tpucluster._machine import dns
from tpucluster._rollcall import messages, wire
from tpucluster._rollcall.peer import Outcome, Peer, Phase
from tpucluster._values.address import Address
from tpucluster._values.deadline import Deadline, jittered

_POLL = 0.25
_FIRST_CONNECT_SECONDS = 1.0
_LONGEST_CONNECT_SECONDS = 4.0
# A restarted pod comes back at another address.
_NAME_LIFETIME = 1.0
# A dial cut short by the deadline would mistake a live host for one that drops packets.
_SHORTEST_WAIT = 0.25


def attend(peer: Peer, address: Address, each_turn: Callable[[], None]) -> Outcome:
    """Run ``peer`` to its end."""
    deadline = Deadline(peer.deadline - time.monotonic())
    dialler = _Dialler(address, deadline)
    while peer.phase is not Phase.DONE:
        deadline.sleep(jittered(peer.pause))
        connection = dialler.dial()
        if isinstance(connection, str):
            peer.disconnected(time.monotonic(), connection)
        else:
            with connection:
                _converse(peer, connection, each_turn)
        if peer.phase is Phase.DIALLING:
            each_turn()
    return peer.outcome


def _converse(peer: Peer, connection: socket.socket, each_turn: Callable[[], None]) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.settimeout(_POLL)
    decoder = wire.Decoder(messages.TYPES, wire.MAX_COORDINATOR_LINE)
    peer.connected(time.monotonic())
    while peer.is_connected:
        # A verdict may have arrived ahead of a close, and the read below finds it.
        with contextlib.suppress(OSError):
            while peer.outbox:
                connection.sendall(wire.encode(peer.outbox.pop(0)))
        try:
            if not (data := connection.recv(wire.MAX_COORDINATOR_LINE)):
                raise ConnectionResetError
            for message in decoder.feed(data):
                peer.received(message, time.monotonic())
        except TimeoutError:
            each_turn()
        except (wire.Http2Error, wire.OtherVersionError):
            peer.met_jax(time.monotonic())
        except (OSError, wire.ProtocolError):
            peer.disconnected(time.monotonic())
        peer.advance(time.monotonic())


class _Dialler:
    def __init__(self, address: Address, deadline: Deadline) -> None:
        self._address = address
        self._deadline = deadline
        self._endpoints: list[dns.Endpoint] = []
        self._looked_up = 0.0
        self._connect_seconds = _FIRST_CONNECT_SECONDS

    def dial(self) -> socket.socket | str:
        """A connection, or why there is none: "dns", "refused" or "dropped"."""
        refused = False
        for endpoint in self._current_endpoints():
            try:
                return self._connect(endpoint)
            except ConnectionError:
                refused = True
            except OSError:
                # Time-outs, "no route" and "unreachable". A dead address goes to the back.
                self._endpoints.remove(endpoint)
                self._endpoints.append(endpoint)
                if self._deadline.expired():
                    break
        if self._endpoints and not refused:
            self._connect_seconds = min(2 * self._connect_seconds, _LONGEST_CONNECT_SECONDS)
        return "refused" if refused else "dropped" if self._endpoints else "dns"

    def _current_endpoints(self) -> list[dns.Endpoint]:
        is_stale = time.monotonic() - self._looked_up > _NAME_LIFETIME
        if not self._endpoints or (is_stale and not self._deadline.expired()):
            seconds = self._deadline.allow(dns.LOOKUP_SECONDS, at_least=_SHORTEST_WAIT)
            found = dns.look_up(self._address, seconds)
            self._looked_up = time.monotonic()
            was_cut_short = not found and self._deadline.expired()
            if set(found) != set(self._endpoints) and not was_cut_short:
                self._endpoints = found
        return list(self._endpoints)

    def _connect(self, endpoint: dns.Endpoint) -> socket.socket:
        connection = socket.socket(endpoint.family, socket.SOCK_STREAM)
        try:
            connection.settimeout(self._deadline.allow(self._connect_seconds, _SHORTEST_WAIT))
            connection.connect(endpoint.sockaddr)
            if connection.getsockname() == endpoint.sockaddr:
                # TCP let the socket dial itself, and it now holds the port that process 0 needs.
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                raise ConnectionRefusedError
        except BaseException:
            connection.close()
            raise
        return connection
