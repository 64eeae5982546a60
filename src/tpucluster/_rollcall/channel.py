"""A peer's connection to process 0, and why there is none."""

import collections
import socket
import struct
import time

from tpucluster import _dns
from tpucluster._address import Address
from tpucluster._deadline import Deadline
from tpucluster._rollcall.messages import MAX_COORDINATOR_LINE, Decoder, Message, encode

_FIRST_CONNECT_SECONDS = 1.0
_LONGEST_CONNECT_SECONDS = 4.0
# A restarted pod comes back at another address.
_NAME_LIFETIME = 1.0
# A dial cut short by the deadline would mistake a live host for one that drops packets.
_SHORTEST_WAIT = 0.25


class UnreachableError(Exception):
    def __init__(self, reason: str) -> None:
        self.reason = reason


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = connection
        self._decoder = Decoder(MAX_COORDINATOR_LINE)
        self._inbox: collections.deque[Message] = collections.deque()

    def close(self) -> None:
        self._socket.close()

    def send(self, message: Message) -> None:
        self._socket.settimeout(_SHORTEST_WAIT)
        try:
            self._socket.sendall(encode(message))
        except OSError:
            # A verdict may have arrived ahead of the close; receive() finds it, or the failure.
            return

    def receive(self, seconds: float) -> Message | None:
        """The next message, or None if none comes in time. Raises OSError or StrangerError."""
        if not self._inbox:
            self._socket.settimeout(max(seconds, 0.001))
            try:
                data = self._socket.recv(MAX_COORDINATOR_LINE)
            except TimeoutError:
                return None
            if not data:
                raise ConnectionResetError
            self._inbox.extend(self._decoder.feed(data))
        return self._inbox.popleft() if self._inbox else None


class Dialler:
    def __init__(self, address: Address, deadline: Deadline) -> None:
        self._address = address
        self._deadline = deadline
        self._endpoints: list[_dns.Endpoint] = []
        self._looked_up = 0.0
        self._connect_seconds = _FIRST_CONNECT_SECONDS

    def dial(self) -> Channel:
        """Raises UnreachableError: "dns", "refused" or "dropped"."""
        refused = False
        for endpoint in self._current_endpoints():
            try:
                return Channel(self._connect(endpoint))
            except ConnectionError:
                refused = True
            except OSError:
                # Time-outs, "no route" and "unreachable". A dead address goes to the back.
                self._endpoints.remove(endpoint)
                self._endpoints.append(endpoint)
                if self._deadline.expired():
                    break
        if not refused:
            self._connect_seconds = min(2 * self._connect_seconds, _LONGEST_CONNECT_SECONDS)
        raise UnreachableError("refused" if refused else "dropped")

    def _current_endpoints(self) -> list[_dns.Endpoint]:
        is_stale = time.monotonic() - self._looked_up > _NAME_LIFETIME
        if not self._endpoints or (is_stale and not self._deadline.expired()):
            seconds = self._deadline.allow(_dns.LOOKUP_SECONDS, at_least=_SHORTEST_WAIT)
            found = _dns.look_up(self._address, seconds)
            self._looked_up = time.monotonic()
            was_cut_short = not found and self._deadline.expired()
            if set(found) != set(self._endpoints) and not was_cut_short:
                self._endpoints = found
        if not self._endpoints:
            raise UnreachableError("dns")
        return list(self._endpoints)

    def _connect(self, endpoint: _dns.Endpoint) -> socket.socket:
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
