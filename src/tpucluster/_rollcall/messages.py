"""The wire format: one JSON object a line. docs/architecture.md describes it."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from tpucluster._text import printable

T = TypeVar("T")

VERSION = 1  # Changes only when an older release could not take part.
MAX_PEER_LINE = 4 * 1024
MAX_COORDINATOR_LINE = 64 * 1024
MAX_RANGES = 2000
MAX_PROBLEMS = 8

JOB = "job"
DOCTOR = "doctor"

_HTTP2_PREFACE = b"PRI * HTTP/2.0"
_HTTP2_SETTINGS = b"\x04\0\0\0\0\0"  # A frame header after its length: type, flags and stream.


@dataclass(frozen=True, slots=True)
class Hello:
    """A process claims a rank."""

    rank: int
    count: int
    token: str  # Names the process; host names and pids repeat across containers.
    purpose: str = JOB
    host: str = ""
    pid: int = 0
    age: int = 0  # Of the process, in milliseconds.
    jax: str = ""
    jaxlib: str = ""
    libtpu: str = ""
    port_taken: bool = False  # A process 0 that could not bind is asking who holds its port.
    problems: tuple[str, ...] = ()  # The doctor's findings on that host.
    address: str = ""  # Where it dialled from; process 0 fills this in.


@dataclass(frozen=True, slots=True)
class Absent:
    """Who is missing. ``ranges`` are inclusive, and may cover less than ``total``."""

    ranges: tuple[tuple[int, int], ...] = ()
    total: int = 0
    gave_up: int = 0  # Came, but timed out; in ``ranges`` only when nobody else is missing.


@dataclass(frozen=True, slots=True)
class Welcome:
    libtpu: str = ""


@dataclass(frozen=True, slots=True)
class Ping:
    number: int
    absent: Absent


@dataclass(frozen=True, slots=True)
class Pong:
    number: int


@dataclass(frozen=True, slots=True)
class Leave:
    """A peer's time is up. It is answered with Release or TimedOut."""


@dataclass(frozen=True, slots=True)
class Release:
    plain: bool = False  # The roll call was abandoned, and JAX goes on alone.


@dataclass(frozen=True, slots=True)
class TimedOut:
    absent: Absent


@dataclass(frozen=True, slots=True)
class Conflict:
    reason: str
    first: Hello
    second: Hello


@dataclass(frozen=True, slots=True)
class Busy:
    """This roll call is not the caller's. A job dials again; the doctor stands down."""


Verdict = Release | TimedOut | Conflict | Busy
Message = Hello | Welcome | Ping | Pong | Leave | Verdict


class StrangerError(Exception):
    """The other end does not speak this protocol."""


class Http2Error(StrangerError):
    """The other end is JAX's own gRPC."""


class OtherVersionError(StrangerError):
    """The other end is a tpucluster with another version of the protocol."""


def encode(message: Message) -> bytes:
    def fields(value: Any) -> dict[str, Any]:
        return {name: getattr(value, name) for name in value.__slots__}

    body = {"tpucluster": VERSION, "type": type(message).__name__.lower(), **fields(message)}
    return json.dumps(body, default=fields, separators=(",", ":")).encode() + b"\n"


class Decoder:
    """Turns a connection's bytes into messages, and raises StrangerError on anything else."""

    __slots__ = ("_limit", "_pending")

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._pending = b""

    def feed(self, data: bytes) -> list[Message]:
        data = self._pending + data
        if data.startswith(_HTTP2_PREFACE) or (data[:1] == b"\0" and data[3:9] == _HTTP2_SETTINGS):
            raise Http2Error
        may_be_http2 = _HTTP2_PREFACE.startswith(data) or (data[:1] == b"\0" and len(data) < 9)
        if may_be_http2:
            self._pending = data
            return []
        *lines, self._pending = data.split(b"\n")
        if data[:1] != b"{" or max(map(len, [*lines, self._pending])) > self._limit:
            raise StrangerError
        return [message for message in map(_decode, lines) if message is not None]


def _decode(line: bytes) -> Message | None:
    """None for a type that a later release added."""
    try:
        body = json.loads(line.decode())
        if _field(body, "tpucluster", int) != VERSION:
            raise OtherVersionError
        reader = _READERS.get(_field(body, "type", str))
        return reader(body) if reader else None
    except (ValueError, RecursionError):
        raise StrangerError from None


def _field(body: object, name: str, kind: type[T], default: T | None = None) -> T:
    value = body.get(name, default) if isinstance(body, dict) else None
    if type(value) is not kind or (isinstance(value, int) and not 0 <= value < 1 << 53):
        raise ValueError(name)
    return value


def _hello(body: object) -> Hello:
    def text(name: str, default: str | None = "") -> str:
        return printable(_field(body, name, str, default), 100)

    problems = _field(body, "problems", list, [])[:MAX_PROBLEMS]
    hello = Hello(
        rank=_field(body, "rank", int),
        count=_field(body, "count", int),
        token=text("token", None),
        purpose=text("purpose", JOB),
        host=text("host"),
        pid=_field(body, "pid", int, 0),
        age=_field(body, "age", int, 0),
        jax=text("jax"),
        jaxlib=text("jaxlib"),
        libtpu=text("libtpu"),
        port_taken=_field(body, "port_taken", bool, False),
        problems=tuple(printable(item) for item in problems if isinstance(item, str)),
        address=text("address"),
    )
    if hello.rank >= hello.count:
        raise ValueError("rank")
    return hello


def _absent(body: object) -> Absent:
    absent = _field(body, "absent", dict)
    ranges: list[tuple[int, int]] = []
    for pair in _field(absent, "ranges", list)[:MAX_RANGES]:
        is_pair = isinstance(pair, list) and [type(end) for end in pair] == [int, int]
        if not is_pair or not (ranges[-1][1] if ranges else -1) < pair[0] <= pair[1]:
            raise ValueError("ranges")
        ranges.append((pair[0], pair[1]))
    return Absent(tuple(ranges), _field(absent, "total", int), _field(absent, "gave_up", int, 0))


_READERS: dict[str, Callable[[object], Message]] = {
    "hello": _hello,
    "welcome": lambda body: Welcome(printable(_field(body, "libtpu", str, ""), 100)),
    "ping": lambda body: Ping(_field(body, "number", int), _absent(body)),
    "pong": lambda body: Pong(_field(body, "number", int)),
    "leave": lambda body: Leave(),
    "release": lambda body: Release(_field(body, "plain", bool, False)),
    "timedout": lambda body: TimedOut(_absent(body)),
    "conflict": lambda body: Conflict(
        printable(_field(body, "reason", str), 100),
        _hello(_field(body, "first", dict)),
        _hello(_field(body, "second", dict)),
    ),
    "busy": lambda body: Busy(),
}
