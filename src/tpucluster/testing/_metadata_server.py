"""A real HTTP server that answers, and fails, like GCE's metadata server."""

import contextlib
import http.client
import itertools
import math
import random
import re
import socket
import struct
import threading
import time
import urllib.parse
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass

from tpucluster._base.sourced import bad_argument
from tpucluster._net.sockets import reserve_port
from tpucluster.testing._layout import LOOPBACK

KINDS = ("refuse", "reset", "silent", "drip", "truncate", "slow")
_INSTANCE = "/computeMetadata/v1/instance/"
_IDLE_SECONDS = 600.0
_JOIN_SECONDS = 5.0


@dataclass(frozen=True)
class Fault:
    """How a server misbehaves, on the requests that meet all its limits; with none, for ever.

    Attributes:
        kind: ``refuse``, ``reset``, ``silent``, ``drip`` (a byte a second), ``truncate``, ``slow``,
            or an HTTP status. The kernel refuses a connection before there is a request to look
            at, so ``refuse`` with ``count``, ``rate`` or ``key`` resets instead.
        seconds: How long it lasts.
        count: How many requests it hits.
        rate: The share of requests that it hits, drawn with ``seed``.
        key: The one attribute that it hits.
        after: How many requests are answered before it begins.
        delay: The seconds that a ``slow`` reply takes.
    """

    kind: str | int
    _: KW_ONLY
    seconds: float | None = None
    count: int | None = None
    rate: float | None = None
    key: str | None = None
    after: int = 0
    delay: float = 3.0
    seed: int = 0

    def __post_init__(self) -> None:
        if self.kind not in KINDS and not re.fullmatch(r"[2-5][0-9][0-9]", str(self.kind)):
            fix = f"Give one of {', '.join(KINDS)}, or an HTTP status such as 503."
            raise bad_argument("The fault's kind", self.kind, fix)
        for name in ("seconds", "count", "rate", "after", "delay"):
            value = getattr(self, name)
            if value is not None:
                check_number(f"The fault's {name}", value, 0, 1 if name == "rate" else 1e6)


def check_number(
    name: str, value: object, lowest: float, highest: float, *, whole: bool = False
) -> None:
    number = value if isinstance(value, int if whole else (int, float)) else math.nan
    if not lowest <= number <= highest:
        kind = "whole number" if whole else "number"
        raise bad_argument(name, value, f"Give a {kind} from {lowest:g} to {highest:.0f}.")


@dataclass(frozen=True, kw_only=True)
class Request:
    """One line of the request log. A refused connection never gets as far as a request."""

    key: str  # The attribute's name, or else the path under instance/.
    connection: int  # Requests on one connection share this number.
    outcome: str  # The HTTP status, or the fault's kind.


class Acceptor:
    """Listens on a reserved port until closed."""

    def __init__(self, port: int, on_connection: Callable[[socket.socket], None]) -> None:
        self._listener = socket.create_server((LOOPBACK, port))
        self._on_connection = on_connection
        self._is_closing = False
        self._thread = threading.Thread(target=self._run, name="tpucluster-emulator", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._is_closing = True
        with self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)  # It ends the wait in accept().
            self._thread.join(_JOIN_SECONDS)

    def _run(self) -> None:
        while not self._is_closing:
            with contextlib.suppress(OSError):
                self._on_connection(self._listener.accept()[0])


class FaultRun:
    """One fault from the moment that it is set: whether it is in force, and what it has hit."""

    def __init__(self, fault: Fault | None) -> None:
        self.fault = fault
        self._seen = 0
        self._hits = 0
        self._began: float | None = None
        self._random = random.Random(fault.seed if fault else 0)

    @property
    def in_force(self) -> Fault | None:
        fault = self.fault
        if fault is None or self._began is None:
            return None
        is_over = fault.seconds is not None and time.monotonic() - self._began >= fault.seconds
        return None if is_over else fault

    @property
    def refuses_connections(self) -> bool:
        fault = self.in_force
        if fault is None or fault.kind != "refuse":
            return False
        return fault.count is None and fault.rate is None and fault.key is None

    def begin_if_due(self) -> bool:
        """Start its clock once enough requests have been answered. Returns whether it did."""
        if self.fault is None or self._began is not None or self._seen < self.fault.after:
            return False
        self._began = time.monotonic()
        return True

    def meet(self, key: str) -> Fault | None:
        """Count a request for ``key``, and return the fault if that hits it."""
        if self.fault is None or self.fault.key not in (None, key):
            return None
        self._seen += 1
        fault = self.in_force
        if fault is None or (fault.count is not None and self._hits >= fault.count):
            return None
        if fault.rate is not None and self._random.random() >= fault.rate:
            return None
        self._hits += 1
        return fault


class MetadataServer:
    """Serves ``attributes`` on loopback inside a ``with`` block; any other key is 404.

    Point GCE_METADATA_IP at ``address``. ``attributes`` and ``instance`` may be changed while it
    runs, and ``requests`` is its log.
    """

    def __init__(
        self, attributes: Mapping[str, str | bytes] | None = None, *, fault: Fault | None = None
    ) -> None:
        self.attributes: dict[str, str | bytes] = dict(attributes or {})
        self.instance = {"preempted": "FALSE", "maintenance-event": "NONE"}
        self.requests: list[Request] = []
        self.address = ""
        self._run = FaultRun(fault)
        self._lock = threading.RLock()
        self._closing = threading.Event()
        self._acceptor: Acceptor | None = None
        self._timers: list[threading.Timer] = []
        self._handlers: list[tuple[threading.Thread, socket.socket]] = []
        self._numbers = itertools.count(1)

    def __enter__(self) -> "MetadataServer":
        self._closing.clear()
        self._reservation = reserve_port()
        self.address = f"{LOOPBACK}:{self._port}"
        self.set_fault(self._run.fault)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._closing.set()
        self._update_listening()
        for timer in self._timers:
            timer.cancel()
            timer.join(_JOIN_SECONDS)
        for thread, connection in self._handlers:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            thread.join(_JOIN_SECONDS)
        self._reservation.close()

    @property
    def _port(self) -> int:
        return int(self._reservation.getsockname()[1])

    def set_fault(self, fault: Fault | None) -> None:
        """Replace the fault, and start its clock and its counts afresh."""
        with self._lock:
            self._run = FaultRun(fault)
            self._begin_if_due()

    def _begin_if_due(self) -> None:
        fault = self._run.fault
        has_begun = self._run.begin_if_due()
        if has_begun and fault and fault.kind == "refuse" and fault.seconds is not None:
            timer = threading.Timer(fault.seconds + 0.001, self._update_listening)
            timer.daemon = True
            timer.start()
            self._timers.append(timer)
        self._update_listening()

    def _update_listening(self) -> None:
        with self._lock:
            refuses = self._closing.is_set() or self._run.refuses_connections
            if refuses and self._acceptor is not None:
                self._acceptor.close()
                self._acceptor = None
            elif not refuses and self._acceptor is None:
                self._acceptor = Acceptor(self._port, self._start_handler)

    def _fault_for(self, key: str) -> Fault | None:
        with self._lock:
            if self._run.fault is None:
                return None
            fault = self._run.meet(key)
            self._begin_if_due()
            return fault

    def _start_handler(self, connection: socket.socket) -> None:
        connection.settimeout(_IDLE_SECONDS)
        arguments = (connection, next(self._numbers))
        thread = threading.Thread(target=self._handle, args=arguments, daemon=True)
        thread.start()
        self._handlers = [entry for entry in self._handlers if entry[0].is_alive()]
        self._handlers.append((thread, connection))

    def _handle(self, connection: socket.socket, number: int) -> None:
        ended = contextlib.suppress(OSError, http.client.HTTPException)
        with connection, connection.makefile("rb") as stream, ended:
            for line in iter(lambda: stream.readline(1 << 16), b""):
                words = line.decode("latin-1").split()
                if len(words) != 3:
                    return
                headers = http.client.parse_headers(stream)
                path = urllib.parse.unquote(words[1]).removeprefix(_INSTANCE)
                key = path.removeprefix("attributes/")
                status, body = self._look_up(path, headers.get("Metadata-Flavor"))
                fault = self._fault_for(key)
                outcome = str(fault.kind if fault else status)
                self.requests.append(Request(key=key, connection=number, outcome=outcome))
                if not self._respond(connection, _reply(status, body), fault):
                    return

    def _look_up(self, path: str, flavor: str | None) -> tuple[int, bytes | None]:
        if flavor != "Google":
            return 403, None
        key = path.removeprefix("attributes/")
        value = self.attributes.get(key) if key != path else self.instance.get(path)
        if value is None:
            return 404, None
        return 200, value.encode() if isinstance(value, str) else value

    def _respond(self, connection: socket.socket, reply: bytes, fault: Fault | None) -> bool:
        """Send the reply as the fault has it, and return whether the connection stays open."""
        kind = str(fault.kind) if fault else ""
        body_start = reply.index(b"\r\n\r\n") + 4
        if kind in ("refuse", "reset"):
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            return False
        if kind == "silent":
            connection.recv(1)
            return False
        if kind == "truncate":
            connection.sendall(reply[: min((body_start + len(reply)) // 2, len(reply) - 1)])
            return False
        if kind == "drip":
            for position in range(len(reply)):
                connection.sendall(reply[position : position + 1])
                if self._closing.wait(1.0):
                    return False
            return True
        if fault and kind == "slow":
            self._closing.wait(fault.delay)
        connection.sendall(_reply(int(kind), None) if kind.isdigit() else reply)
        return True


def _reply(status: int, body: bytes | None) -> bytes:
    reason = http.client.responses.get(status, "Error")
    if body is None:
        body = f"<!DOCTYPE html>\n<html><title>Error {status} ({reason})</title></html>\n".encode()
    head = (
        f"HTTP/1.1 {status} {reason}\r\nMetadata-Flavor: Google\r\n"
        f"Content-Type: application/text\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    return head.encode() + body
