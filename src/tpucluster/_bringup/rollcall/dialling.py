"""Dialling process 0. A ``Peer`` runs on the calling thread, so that Ctrl-C works."""

import contextlib
import socket
import struct
import time
from collections.abc import Callable

from tpucluster._base.address import Address
from tpucluster._base.deadline import Deadline, jittered
from tpucluster._bringup.rollcall import messages, timing
from tpucluster._bringup.rollcall.messages import Destination
from tpucluster._bringup.rollcall.peer import Outcome, Peer, PeerPhase, Symptom
from tpucluster._net import dns, sockets, wire

_POLL = 0.25
_SEND_SECONDS = 5.0  # Only a long list of items can fill the buffers.
_TURN_WHILE_DIALLING = 0.1
_FIRST_CONNECT_SECONDS = 1.0
_LONGEST_CONNECT_SECONDS = 4.0
# A dial cut short by the deadline would mistake a live host for one that drops packets.
_SHORTEST_WAIT = 0.25


Kept = tuple[socket.socket, wire.Decoder]


def attend(peer: Peer, name: dns.Name, each_turn: Callable[[], None], kept: list[Kept]) -> Outcome:
    """Run ``peer`` to its end. ``each_turn`` is called after events, several times a second.

    The connection is added to ``kept`` if both ends agree to watch.
    """
    dialler = Dialler(name)
    next_turn = 0.0
    while peer.phase is not PeerPhase.DONE:
        deadline = Deadline(peer.deadline - time.monotonic())
        deadline.sleep(jittered(peer.pause))
        connection = dialler.dial(deadline)
        if isinstance(connection, Symptom):
            peer.disconnected(time.monotonic(), connection)
        else:
            with contextlib.ExitStack() as closing:
                decoder = _converse(peer, closing.enter_context(connection), each_turn)
                if peer.outcome == messages.Release(Destination.WATCH):
                    closing.pop_all()
                    kept.append((connection, decoder))
        # The first redials are milliseconds apart, and must not take the CPU from process 0.
        if peer.phase is PeerPhase.DIALLING and time.monotonic() >= next_turn:
            next_turn = time.monotonic() + _TURN_WHILE_DIALLING
            each_turn()
    return peer.outcome


def _converse(peer: Peer, connection: socket.socket, each_turn: Callable[[], None]) -> wire.Decoder:
    """Run ``peer`` until this connection is over, and return its decoder."""
    sockets.keep_alive(connection, timing.HOST_GONE)
    decoder = wire.Decoder(messages.TYPES, wire.MAX_COORDINATOR_LINE, last=messages.Release)
    peer.connected(time.monotonic())
    while peer.is_connected:
        # A verdict may have arrived ahead of a close, and the read below finds it.
        with contextlib.suppress(OSError):
            connection.settimeout(_SEND_SECONDS)
            while peer.outbox:
                connection.sendall(wire.encode(peer.outbox.pop(0)))
        connection.settimeout(_POLL)
        # Taken first, so that a stall in this process does not pass for silence in the other.
        before_read = time.monotonic()
        try:
            data = connection.recv(wire.MAX_COORDINATOR_LINE)
            if not data:
                raise ConnectionResetError
            for message in decoder.feed(data):
                if peer.is_connected:
                    peer.received(message, time.monotonic())
        except TimeoutError:
            pass
        except wire.Http2Error:
            peer.met_jax(time.monotonic())
        except wire.OtherVersionError:
            peer.met_jax(time.monotonic(), Symptom.OTHER_RELEASE)
        except (OSError, wire.ProtocolError):
            peer.disconnected(time.monotonic())
        peer.advance(before_read)
        if peer.is_connected:
            each_turn()
    return decoder


class Dialler:
    """Dials the endpoints of process 0's name, with those last that seem dead."""

    def __init__(self, name: dns.Name) -> None:
        self._name = name
        self._dead: dict[dns.Endpoint, float] = {}  # When each last failed; those go last.
        self._connect_seconds = _FIRST_CONNECT_SECONDS

    def dial(self, deadline: Deadline) -> socket.socket | Symptom:
        """A connection, or why there is none."""
        self._name.refresh(deadline)
        symptom = Symptom.DROPPED
        for endpoint in sorted(self._name.endpoints, key=lambda each: self._dead.get(each, 0)):
            try:
                return _connect(endpoint, deadline.allow(self._connect_seconds, _SHORTEST_WAIT))
            except ConnectionError:
                symptom = Symptom.REFUSED
            except OSError:  # Time-outs, "no route" and "unreachable".
                self._dead[endpoint] = time.monotonic()
                if deadline.expired():
                    break
        if symptom is Symptom.DROPPED:
            self._connect_seconds = min(2 * self._connect_seconds, _LONGEST_CONNECT_SECONDS)
        return symptom


def _connect(endpoint: dns.Endpoint, seconds: float) -> socket.socket:
    with sockets.opening(endpoint.family) as connection:
        connection.settimeout(seconds)
        connection.connect(endpoint.sockaddr)
        if connection.getsockname() == endpoint.sockaddr:
            # TCP let the socket dial itself, and it now holds the port that process 0 needs.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            raise ConnectionRefusedError
    return connection


def ask(address: Address, question: messages.Message, deadline: Deadline) -> object:
    """The first answer of the roll call there, on a connection of its own; or None."""
    connection = Dialler(dns.Name(address)).dial(deadline)
    if not isinstance(connection, socket.socket):
        return None
    decoder = wire.Decoder(messages.TYPES, wire.MAX_COORDINATOR_LINE)
    with connection, contextlib.suppress(OSError, wire.ProtocolError):
        connection.settimeout(max(deadline.remaining(), _SHORTEST_WAIT))
        connection.sendall(wire.encode(question))
        while not deadline.expired():
            data = connection.recv(wire.MAX_COORDINATOR_LINE)
            if not data:
                break
            if answers := decoder.feed(data):
                return answers[0]
    return None
