"""Process 0's sockets: one selector loop, on a thread of its own, that serves the roster.

Each turn reads whatever has arrived into the roster, lets it advance, and carries out its outbox.
Nothing blocks, so one slow or silent client cannot hold up the rest.
"""

import contextlib
import errno
import logging
import selectors
import socket
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import replace

from tpucluster._rollcall import wire
from tpucluster._rollcall.messages import TYPES, Busy, Hello, Message
from tpucluster._rollcall.roster import Phase, Roster

_log = logging.getLogger("tpucluster")

_TICK = 0.05
_SERVICE_POLL = 0.001
_ACCEPTS_PER_TURN = 128
# Connections that have not said hello yet. The oldest makes way; a real peer would dial again.
_MAX_UNIDENTIFIED = 1024
_STOP_SECONDS = 10.0


class _Link:
    __slots__ = ("address", "decoder", "socket")

    def __init__(self, connection: socket.socket, address: str) -> None:
        self.socket = connection
        self.address = address.removeprefix("::ffff:")
        self.decoder = wire.Decoder(TYPES, wire.MAX_PEER_LINE)


class Switchboard:
    """Owns ``listener``. It needs a thread because JAX keeps the caller's while peers wait."""

    def __init__(
        self, listener: socket.socket, roster: Roster, service_is_up: Callable[[], bool]
    ) -> None:
        self.roster = roster
        self.port_is_free = threading.Event()
        self._listener = listener
        self._service_is_up = service_is_up
        self._links: dict[Hashable, _Link] = {}
        self._unidentified: dict[_Link, None] = {}
        self._selector = selectors.DefaultSelector()
        self._wake_reader, self._wake_writer = socket.socketpair()
        self._abandon = self._stopping = False
        self._thread = threading.Thread(target=self._run, name="tpucluster-roll-call", daemon=True)
        self._thread.start()

    def abandon(self) -> None:
        """Go on as if a host without tpucluster had dialled."""
        self._abandon = True
        self._wake()

    def stop(self, *, service_started: bool) -> None:
        if service_started:
            self._service_is_up = lambda: True
        self._stopping = True
        self._wake()
        self._thread.join(_STOP_SECONDS)
        self._wake_writer.close()

    def _wake(self) -> None:
        with contextlib.suppress(OSError):
            self._wake_writer.send(b"!")

    def _run(self) -> None:
        try:
            self._listener.setblocking(False)
            self._selector.register(self._listener, selectors.EVENT_READ)
            self._selector.register(self._wake_reader, selectors.EVENT_READ)
            last_turn = False
            while not last_turn and self.roster.phase is not Phase.CLOSED:
                last_turn = self._stopping
                self._turn(0 if last_turn else _SERVICE_POLL if self._is_handing_over else _TICK)
        except Exception:
            # A fault of ours must not stop a pod that JAX could bring up.
            _log.exception("tpucluster: the roll call broke down")
            self.roster.met_jax()
        finally:
            self._listener.close()
            self._selector.close()
            self._wake_reader.close()
            for link in self._links.values():
                link.socket.close()
            self.port_is_free.set()

    @property
    def _is_handing_over(self) -> bool:
        return self.roster.phase is Phase.HANDING_OVER

    def _turn(self, seconds: float) -> None:
        for key, _ in self._selector.select(seconds):
            if key.fileobj is self._listener:
                self._accept()
            elif key.fileobj is self._wake_reader:
                self._wake_reader.recv(64)
            elif key.data in self._links:
                self._read(key.data)
        if self._abandon:
            self.roster.met_jax()
        self.roster.advance(time.monotonic())
        if self._is_handing_over and self._service_is_up():
            self.roster.service_started()
        self._flush()

    def _accept(self) -> None:
        for _ in range(_ACCEPTS_PER_TURN):
            try:
                connection, address = self._listener.accept()
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENFILE):
                    self._drop_oldest_unidentified()
                return
            connection.setblocking(False)
            with contextlib.suppress(OSError):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            link = _Link(connection, address[0])
            self._links[link] = link
            self._unidentified[link] = None
            self._selector.register(connection, selectors.EVENT_READ, link)
            self._read(link)
            if len(self._unidentified) > _MAX_UNIDENTIFIED:
                self._drop_oldest_unidentified()

    def _drop_oldest_unidentified(self) -> None:
        if self._unidentified:
            self._close(next(iter(self._unidentified)))
        else:
            time.sleep(_TICK)  # The listener stays readable, and the loop would spin.

    def _read(self, link: _Link) -> None:
        try:
            data = link.socket.recv(wire.MAX_PEER_LINE)
            messages = link.decoder.feed(data)
        except BlockingIOError:
            return
        except (OSError, wire.ProtocolError) as error:
            if isinstance(error, wire.Http2Error):
                self.roster.met_jax()
            elif isinstance(error, wire.OtherVersionError):
                self._send(
                    link, wire.encode(Busy())
                )  # It sees our version, and goes on as plain JAX.
            data = b""
        if not data:
            self._close(link)
            return
        for message in messages:
            if isinstance(message, Hello):
                message = replace(message, address=link.address)
            self._unidentified.pop(link, None)
            self.roster.received(link, message, time.monotonic())
            if link not in self.roster.links:
                return

    def _flush(self) -> None:
        # The port must be free before anyone hears a verdict: JAX, or a job, binds it next.
        if not self.roster.is_listening and not self.port_is_free.is_set():
            self._selector.unregister(self._listener)
            self._listener.close()
            while self._unidentified:
                self._drop_oldest_unidentified()
            self.port_is_free.set()
        outbox, self.roster.outbox = self.roster.outbox, []
        last: Message | None = None
        data = b""
        for key, message in outbox:
            if (link := self._links.get(key)) is None:
                continue
            if message is None:
                self._close(link)
                continue
            if message is not last:  # One message often goes to thousands.
                last, data = message, wire.encode(message)
            self._send(link, data)

    def _send(self, link: _Link, data: bytes) -> None:
        try:
            delivered = link.socket.send(data) == len(data)
        except OSError:
            delivered = False
        if not delivered:  # It is gone, or has stopped reading.
            self._close(link)

    def _close(self, link: _Link) -> None:
        if self._links.pop(link, None) is not None:
            self._unidentified.pop(link, None)
            self._selector.unregister(link.socket)
            link.socket.close()
            self.roster.closed(link)
