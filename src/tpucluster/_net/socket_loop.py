"""Many connections, served by one selector loop on a thread of its own.

Each turn reads whatever has arrived, and then calls ``after_events``, where a subclass lets its
state machine advance and carries out what that asks. Nothing blocks, so one slow or silent client
cannot hold up the rest. Other threads share only what is posted, so the machine needs no lock.
"""

import abc
import collections
import contextlib
import errno
import itertools
import math
import selectors
import signal
import socket
import threading
import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from tpucluster._base.log import never_failing
from tpucluster._base.threads import HiddenThread
from tpucluster._net import sockets, wire

_ACCEPTS_PER_TURN = 128
# Connections that have not sent a message yet. The oldest makes way; a real peer would dial again.
_MAX_UNIDENTIFIED = 1024
_MAX_UNSENT = 16 << 20
_MAX_PIECES = 2048
_OUT_OF_FILES_PAUSE = 0.02
_TURN_SECONDS = 0.5
_STOP_SECONDS = 10.0
_IN_USE_SECONDS = 200.0  # Proxies close a connection that carries no bytes: Envoy after an hour.


class StillInUse(wire.Record):
    """It only makes a connection carry bytes. No decoder knows it, so it is dropped unanswered."""


@dataclass(slots=True, eq=False)
class Link:
    """One connection, and what is yet to be sent on it."""

    socket: socket.socket
    decoder: wire.Decoder | None  # None once what it sends is of no interest.
    address: str = ""
    unsent: bytes = b""
    pieces: list[bytes] = field(default_factory=list)  # Of batches, which other messages overtake.
    is_backed_up: bool = False
    timed_out: bool = False  # It ended in silence, and not because the other end closed it.


class SocketLoop(abc.ABC):
    """See the module's docstring. A subclass supplies the abstract methods."""

    def __init__(self, name: str, listeners: Iterable[socket.socket]) -> None:
        self.links: dict[Hashable, Link] = {}
        self._name = name
        self._listeners: list[socket.socket] = []
        self._unidentified: dict[Link, None] = {}
        self._posted: collections.deque[Callable[[], object]] = collections.deque()
        self._awaited: list[threading.Event] = []
        self._is_running = True
        self._next_bytes = math.inf
        with sockets.no_fork:
            sockets.fill_standard_descriptors()
            self._selector = sockets.track(selectors.DefaultSelector())
            self._wake_reader, self._wake_writer = map(sockets.track, socket.socketpair())
        self._wake_writer.setblocking(False)
        self._selector.register(self._wake_reader, selectors.EVENT_READ)
        for listener in listeners:
            self.listen(listener)
        self._thread = HiddenThread(name, self._run)

    @abc.abstractmethod
    def accepted(self, connection: socket.socket, address: Any) -> Link | None:
        """The link for a new connection, or None to refuse it."""

    @abc.abstractmethod
    def received(self, link: Link, message: Any) -> None: ...

    @abc.abstractmethod
    def closed(self, link: Link) -> None: ...

    @abc.abstractmethod
    def after_events(self) -> float:
        """Returns the time by which it must be called again; infinity for the next event."""

    def spoke_otherwise(self, link: Link, error: wire.ProtocolError) -> None:
        """The other end does not speak our protocol."""
        self.close(link)

    @abc.abstractmethod
    def ended(self, *, broke_down: bool) -> None:
        """The loop's last act, before the sockets close."""

    def start(self) -> None:
        self._thread.start()

    def post(self, action: Callable[[], object]) -> None:
        """From any thread: have the loop call ``action``."""
        self._posted.append(action)
        with contextlib.suppress(OSError):
            self._wake_writer.send(b"!")

    def post_and_wait(self, action: Callable[[], object]) -> None:
        """Post ``action``, and wait until whatever it has to say is sent."""
        is_done = threading.Event()
        self.post(action)
        self.post(lambda: self._awaited.append(is_done))
        is_done.wait(_TURN_SECONDS if self._thread.is_alive else 0)

    def stop(self) -> None:
        """From another thread: end the loop after one more turn, and wait for that."""
        self.post(self.finish)
        self._thread.join(_STOP_SECONDS)

    def finish(self) -> None:
        self._is_running = False

    def add(self, link: Link) -> None:
        link.socket.setblocking(False)
        self.links[link] = link
        self._selector.register(link.socket, selectors.EVENT_READ, link)

    def listen(self, listener: socket.socket) -> None:
        self._listeners.append(listener)
        self._selector.register(listener, selectors.EVENT_READ)

    def keep_links_in_use(self) -> None:
        """From now on, send a few bytes on every link every few minutes."""
        self._next_bytes = time.monotonic() + _IN_USE_SECONDS

    def identify(self, link: Link) -> None:
        """Keep the link from being dropped to make room, since it has said who it is."""
        self._unidentified.pop(link, None)

    def stop_listening(self) -> None:
        while self._listeners:
            self._selector.unregister(self._listeners[-1])
            sockets.stop_listening(self._listeners.pop())
        for link in list(self._unidentified):
            self.close(link)

    def carry_out(self, outbox: Iterable[tuple[Hashable, Any]]) -> None:
        """Send each (link, message), and one link's together. None closes the link."""
        last = None
        data = b""
        touched = dict[Link, bool]()
        for key, message in outbox:
            link = self.links.get(key)
            if link is None or touched.get(link):
                continue
            touched[link] = message is None
            if isinstance(message, wire.Batch):
                link.pieces += message.pieces
            elif message is not None:
                if message is not last:  # One often goes to thousands.
                    last = message
                    data = wire.encode(message)
                link.unsent += data
        for link, is_closing in touched.items():
            self.send(link)
            if is_closing:
                self.close(link)

    def send(self, link: Link, data: bytes = b"") -> None:
        """Send what the socket takes. A batch goes a piece a turn, so a failure can overtake it."""
        link.unsent = link.unsent + data or (link.pieces.pop(0) if link.pieces else b"")
        try:
            link.unsent = link.unsent[link.socket.send(link.unsent) :]
        except BlockingIOError:
            pass
        except OSError as error:
            link.timed_out |= not isinstance(error, ConnectionError)
            # The next read finds its last words, and the end.
            link.unsent = b""
            link.pieces = []
        is_backed_up = bool(link.unsent or link.pieces)
        if len(link.unsent) > _MAX_UNSENT or len(link.pieces) > _MAX_PIECES:
            self.close(link)
        elif is_backed_up != link.is_backed_up:
            link.is_backed_up = is_backed_up
            events = selectors.EVENT_READ | (selectors.EVENT_WRITE if is_backed_up else 0)
            self._selector.modify(link.socket, events, link)

    def close(self, link: Link) -> None:
        if self.links.pop(link, None) is not None:
            self.identify(link)
            self._selector.unregister(link.socket)
            link.socket.close()
            self.closed(link)

    def _run(self) -> None:
        # A thread that starts another can take a signal, and the main thread would then sleep on.
        crashes = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}  # For faulthandler.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - crashes)
        with never_failing(self._name):
            try:
                self._serve()
            finally:
                self._close_sockets()

    def _serve(self) -> None:
        due = 0.0
        try:
            while self._is_running:
                self._read_events(None if due == math.inf else max(0, due - time.monotonic()))
                if time.monotonic() >= self._next_bytes:
                    self.keep_links_in_use()
                    self.carry_out(zip(list(self.links), itertools.repeat(StillInUse())))
                due = min(self.after_events(), self._next_bytes)
                while self._awaited:
                    self._awaited.pop().set()
        except Exception:
            self.ended(broke_down=True)
            raise
        self.ended(broke_down=False)

    def _close_sockets(self) -> None:
        for listener in self._listeners:
            sockets.stop_listening(listener)
        for link in self.links.values():
            link.socket.close()
        for part in (self._selector, self._wake_reader, self._wake_writer):
            part.close()

    def _read_events(self, seconds: float | None) -> None:
        for key, events in self._selector.select(seconds):
            if key.fileobj is self._wake_reader:
                self._wake_reader.recv(4096)
            elif isinstance(key.fileobj, socket.socket) and key.data is None:
                self._accept(key.fileobj)
            elif key.data in self.links and events & selectors.EVENT_READ:
                self._read(key.data)
            elif key.data in self.links:
                self.send(key.data)
        while self._posted:
            self._posted.popleft()()

    def _accept(self, listener: socket.socket) -> None:
        for _ in range(_ACCEPTS_PER_TURN):
            try:
                connection, address = sockets.accept(listener)
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENFILE):
                    self._make_room()
                return
            link = self.accepted(connection, address)
            if link is None:
                connection.close()
                continue
            self.add(link)
            self._unidentified[link] = None
            self._read(link)
            if len(self._unidentified) > _MAX_UNIDENTIFIED:
                self._make_room()

    def _make_room(self) -> None:
        if self._unidentified:
            self.close(next(iter(self._unidentified)))
        else:
            time.sleep(_OUT_OF_FILES_PAUSE)  # The listener stays readable, and the loop would spin.

    def _read(self, link: Link) -> None:
        try:
            data = link.socket.recv(wire.MAX_COORDINATOR_LINE)
            if not data:
                raise ConnectionResetError
            messages = link.decoder.feed(data) if link.decoder else []
        except BlockingIOError:
            return
        except OSError as error:
            link.timed_out |= not isinstance(error, ConnectionError)
            self.close(link)
        except wire.ProtocolError as error:
            self.spoke_otherwise(link, error)
        else:
            for message in messages:
                if link in self.links:
                    self.identify(link)
                    self.received(link, message)
