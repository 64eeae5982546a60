"""The roll call's sockets: dialling process 0, taking its port as gRPC would, and serving it.

A ``Peer`` runs on the calling thread, so that Ctrl-C works. The ``Roster`` has a thread of its own.
"""

import contextlib
import errno
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from tpucluster._advice import Advice
from tpucluster._errors import ConfigurationError, PortInUseError
from tpucluster._machine.processes import describe, holders_of, listening_sockets
from tpucluster._net import dns, sockets, wire
from tpucluster._net.loop import Link, SocketLoop
from tpucluster._rollcall import messages, timing
from tpucluster._rollcall.messages import TYPES, Busy, Conflict, Hello, Verdict
from tpucluster._rollcall.peer import Outcome, Peer, PeerPhase
from tpucluster._rollcall.plan import Plan
from tpucluster._rollcall.roster import Roster, RosterPhase
from tpucluster._values.address import Address
from tpucluster._values.deadline import Deadline, jittered

_POLL = 0.25
_TURN_WHILE_DIALLING = 0.1
_FIRST_CONNECT_SECONDS = 1.0
_LONGEST_CONNECT_SECONDS = 4.0
# A dial cut short by the deadline would mistake a live host for one that drops packets.
_SHORTEST_WAIT = 0.25


Kept = tuple[socket.socket, wire.Decoder]
# gRPC takes either to mean both families.
_WILDCARDS = {"::": socket.AF_INET6, "0.0.0.0": socket.AF_INET}

_GRACE = 3.0  # For an earlier process 0 that is just exiting.
_RETRY = 0.05
_HOLDER_SECONDS = 2.25  # For whoever has the port to say what it is.
_BACKLOG = 65535  # The kernel lowers it to net.core.somaxconn.
_TICK = 0.05
_SERVICE_POLL = 0.001
# HTTP/2 frames: our settings and an acknowledgement of theirs; and GOAWAY, having handled nothing.
_HANDSHAKE = b"\0\0\0\x04\0\0\0\0\0" + b"\0\0\0\x04\x01\0\0\0\0"
_DIAL_AGAIN = b"\0\0\x08\x07\0\0\0\0\0" + bytes(8)


def attend(peer: Peer, name: dns.Name, each_turn: Callable[[], None], kept: list[Kept]) -> Outcome:
    """Run ``peer`` to its end. ``each_turn`` is called after events, several times a second.

    The connection is added to ``kept`` if both ends agree to watch.
    """
    dialler, next_turn = Dialler(name), 0.0
    while peer.phase is not PeerPhase.DONE:
        deadline = Deadline(peer.deadline - time.monotonic())
        deadline.sleep(jittered(peer.pause))
        connection = dialler.dial(deadline)
        if isinstance(connection, str):
            peer.disconnected(time.monotonic(), connection)
        else:
            with contextlib.ExitStack() as closing:
                decoder = _converse(peer, closing.enter_context(connection), each_turn)
                if peer.outcome == messages.Release(watch=True):
                    closing.pop_all()
                    kept.append((connection, decoder))
        # The first redials are milliseconds apart, and must not take the CPU from process 0.
        if peer.phase is PeerPhase.DIALLING and time.monotonic() >= next_turn:
            next_turn = time.monotonic() + _TURN_WHILE_DIALLING
            each_turn()
    return peer.outcome


def _converse(peer: Peer, connection: socket.socket, each_turn: Callable[[], None]) -> wire.Decoder:
    connection.settimeout(_POLL)
    sockets.keep_alive(connection, timing.HOST_GONE)
    decoder = wire.Decoder(messages.TYPES, wire.MAX_COORDINATOR_LINE, last=messages.Release)
    peer.connected(time.monotonic())
    while peer.is_connected:
        # A verdict may have arrived ahead of a close, and the read below finds it.
        with contextlib.suppress(OSError):
            while peer.outbox:
                connection.sendall(wire.encode(peer.outbox.pop(0)))
        # Taken first, so that a stall in this process does not pass for silence in the other.
        before_read = time.monotonic()
        try:
            if not (data := connection.recv(wire.MAX_COORDINATOR_LINE)):
                raise ConnectionResetError
            for message in decoder.feed(data):
                if peer.is_connected:
                    peer.received(message, time.monotonic())
        except TimeoutError:
            pass
        except wire.Http2Error:
            peer.met_jax(time.monotonic())
        except wire.OtherVersionError:
            peer.met_jax(time.monotonic(), "other-release")
        except (OSError, wire.ProtocolError):
            peer.disconnected(time.monotonic())
        peer.advance(before_read)
        if peer.is_connected:
            each_turn()
    return decoder


class Dialler:
    def __init__(self, name: dns.Name) -> None:
        self._name = name
        self._dead: dict[dns.Endpoint, float] = {}  # When each last failed; those go last.
        self._connect_seconds = _FIRST_CONNECT_SECONDS

    def dial(self, deadline: Deadline) -> socket.socket | str:
        """A connection, or why there is none: "refused" or "dropped"."""
        self._name.refresh(deadline)
        reason = "dropped"
        for endpoint in sorted(self._name.endpoints, key=lambda each: self._dead.get(each, 0)):
            try:
                return _connect(endpoint, deadline.allow(self._connect_seconds, _SHORTEST_WAIT))
            except ConnectionError:
                reason = "refused"
            except OSError:  # Time-outs, "no route" and "unreachable".
                self._dead[endpoint] = time.monotonic()
                if deadline.expired():
                    break
        if reason == "dropped":
            self._connect_seconds = min(2 * self._connect_seconds, _LONGEST_CONNECT_SECONDS)
        return reason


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
        while not deadline.expired() and (data := connection.recv(wire.MAX_COORDINATOR_LINE)):
            if answers := decoder.feed(data):
                return answers[0]
    return None


def take_port(plan: Plan, deadline: Deadline) -> list[socket.socket] | Conflict:
    """The listeners, or the verdict of an earlier run's roll call that holds the port."""
    grace = Deadline(deadline.allow(_GRACE))
    longest = Deadline(deadline.allow(timing.LINGER + _GRACE))
    should_ask = plan.hello.count > 1  # A job of one has no peers to lose to that roll call.
    while not (listeners := listen(plan.bind, deadline, plan.advice)):
        if should_ask:
            # At once: an earlier run that is still waiting must not go ahead with our peers.
            answer = _ask_holder(plan, deadline)
            if isinstance(answer, Conflict):
                return answer
            if should_ask := isinstance(answer, Busy):  # A roll call that is on its way out.
                grace = Deadline(longest.allow(_GRACE))
        if grace.expired():
            raise port_in_use_error(plan.bind.port or 0)
        grace.sleep(_RETRY)
    return listeners


def take_port_as_guest(
    plan: Plan, deadline: Deadline, each_turn: Callable[[], None]
) -> list[socket.socket]:
    """The listeners. A guest waits for the port only while another job's like meeting has it."""
    while not (listeners := listen(plan.bind, deadline, plan.advice)):
        is_other_job = plan.hello.job and _ask_holder(plan, deadline) == Busy(is_other_job=True)
        if deadline.expired() or not is_other_job:
            # That meeting may have ended just before it could answer.
            listeners = listen(plan.bind, deadline, plan.advice)
            break
        each_turn()
        deadline.sleep(_POLL)
    if not listeners:
        raise port_in_use_error(plan.bind.port or 0)
    return listeners


def check_port(plan: Plan) -> None:
    """For a job of one: raise unless JAX can have the port to itself."""
    listeners = take_port(plan, Deadline(plan.seconds))
    assert not isinstance(listeners, Conflict)  # It did not ask.
    for listener in listeners:
        sockets.stop_listening(listener)


def _ask_holder(plan: Plan, deadline: Deadline) -> object:
    hello = replace(plan.hello_now(), port_taken=True)
    local = Address("127.0.0.1", plan.bind.port) if plan.bind.host in _WILDCARDS else plan.bind
    answer = ask(local, hello, Deadline(deadline.allow(_HOLDER_SECONDS, timing.PROMPT_ANSWER)))
    if isinstance(answer, Conflict) and answer.first.run != hello.run:
        return None  # That launch is the newer, and keeps the port.
    return answer


def listen(bind: Address, deadline: Deadline, advice: Advice) -> list[socket.socket]:
    """A listener for each of the address's endpoints; none when the port is taken."""
    endpoints = [dns.Endpoint(family, (host, bind.port)) for host, family in _WILDCARDS.items()]
    if bind.host not in _WILDCARDS:
        endpoints = dns.wait_for_name(bind, deadline, advice).endpoints
    listeners: list[socket.socket] = []
    cause = ""
    for endpoint in endpoints:
        try:
            listeners.append(_listen(endpoint))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                for listener in listeners:
                    sockets.stop_listening(listener)
                return []
            cause = error.strerror or str(error)
        if listeners and bind.host in _WILDCARDS:
            break
    if listeners:
        return listeners
    raise ConfigurationError(
        f"Process 0 cannot listen on {bind}: {cause}.",
        fix="Use a port above 1023 and, in coordinator_bind_address or "
        "JAX_COORDINATOR_BIND_ADDRESS, an address of this host.",
    )


def _listen(endpoint: dns.Endpoint, *, share: bool = False) -> socket.socket:
    try:
        with sockets.opening(endpoint.family) as listener:
            # Without SO_REUSEADDR our open connections would block JAX's bind.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, share)
            if endpoint.family == socket.AF_INET6:
                listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            listener.bind(endpoint.sockaddr)
            listener.listen(_BACKLOG)
    except OSError as error:
        if share or error.errno != errno.EADDRINUSE or listening_sockets(endpoint.sockaddr[1]):
            raise
        return _listen(endpoint, share=True)  # A launcher may have bound it just to keep it.
    return listener


def port_in_use_error(port: int, suspect_pid: int = 0) -> PortInUseError:
    holders = holders_of(listeners).visible if (listeners := listening_sockets(port)) else []
    holder = holders[0] if holders else describe(suspect_pid)
    cause = f"The coordinator's port {port} is already in use by {holder}."
    stop = f"Find it on the host (`sudo ss -tanp 'sport = :{port}'`) and stop it"
    if holder.pid:
        stop = f"If that is an earlier run, stop it (`{holder.kill_command()}`)"
    fix = f"{stop}, or set JAX_COORDINATOR_PORT to a free port on every host."
    return PortInUseError(cause, fix=fix, port=port, pid=holder.pid or None)


class RollCallLoop(SocketLoop):
    """Other threads post to the roster, and learn of its work by the future and the event.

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
        roster, now = self.roster, time.monotonic()
        roster.advance(now)
        has_handed_over = roster.phase is RosterPhase.HANDING_OVER and self.port_is_free.is_set()
        if has_handed_over and self._service_is_up():
            roster.service_started()
        self._post_decision()
        # The port must be free before anyone hears a verdict: JAX, or a job, binds it next.
        if not roster.is_listening:
            self.stop_listening()
            self.port_is_free.set()
        outbox, roster.outbox = roster.outbox, []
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
