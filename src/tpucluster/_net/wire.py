"""Messages as bytes: one JSON object a line, whose fields are those of a dataclass.

A message is decoded by following its class's annotations, so declaring the class is all that a new
message needs. Nothing from the other end is trusted: numbers are bounded, and text and lists are
cut to a length, which ``Annotated[..., length]`` sets.
"""

import dataclasses
import enum
import functools
import json
import re
import typing
from collections.abc import Callable, Iterable
from typing import Any

from tpucluster._base.text import printable

VERSION = 3  # Hosts that differ in it go on with JAX alone.
MAX_PEER_LINE = 4 * 1024
MAX_COORDINATOR_LINE = 64 * 1024

_DEFAULT_LENGTH = 100
_HTTP2_PREFACE = b"PRI * HTTP/2.0"
_HTTP2_SETTINGS = b"\x04\0\0\0\0\0"  # A frame header after its length: type, flags and stream.


class ProtocolError(Exception):
    """The other end does not speak this protocol."""


class Http2Error(ProtocolError):
    """The other end is JAX's own gRPC."""


class OtherVersionError(ProtocolError):
    """The other end is a tpucluster with another version of the protocol."""


if typing.TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:
    dataclass_transform = lambda **_: lambda cls: cls  # noqa: E731


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
class Record:
    """A message, or a part of one. Each subclass is a frozen dataclass."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True)(cls)


def encode(message: Any) -> bytes:
    """The line for that message."""

    def fields(value: Any) -> dict[str, Any]:
        return {name: getattr(value, name) for name, _ in _fields_of(value.__class__)}

    body = {"tpucluster": VERSION, "type": _type_of(type(message)), **fields(message)}
    return json.dumps(body, default=fields, separators=(",", ":")).encode() + b"\n"


@dataclasses.dataclass
class Batch:
    """Messages that may go to thousands of processes, and so are encoded once."""

    messages: tuple[Any, ...]

    @functools.cached_property
    def pieces(self) -> list[bytes]:
        """Each ends with the line that takes it past 16 kB."""
        return re.findall(rb"(?s).{0,16000}.*?\n", b"".join(map(encode, self.messages)))


def by_type(classes: Iterable[type]) -> dict[str, type]:
    """The messages that a Decoder knows. Their readers are made now, while nobody is waiting."""
    known = {_type_of(cls): cls for cls in classes}
    for cls in known.values():
        _reader(cls)
    return known


@dataclasses.dataclass(slots=True)
class Decoder:
    """Turns a connection's bytes into messages, and raises ProtocolError on anything else."""

    classes: dict[str, type]
    limit: int
    last: type | tuple[()] = ()  # What follows a message of this class is left for the next feed.
    _pending: bytes = b""

    def switch_to(self, classes: dict[str, type]) -> None:
        """Read whatever follows as messages of another protocol."""
        self.classes = classes
        self.last = ()

    def feed(self, data: bytes) -> list[Any]:
        """The messages that ``data`` completes."""
        self._pending += data
        data = self._pending
        if data.startswith(_HTTP2_PREFACE) or (data[:1] == b"\0" and data[3:9] == _HTTP2_SETTINGS):
            raise Http2Error
        if _HTTP2_PREFACE.startswith(data) or (data[:1] == b"\0" and len(data) < 9):
            return []  # It may yet turn out to be HTTP/2.
        *lines, self._pending = data.split(b"\n")
        if data[:1] != b"{" or max(map(len, [*lines, self._pending])) > self.limit:
            raise ProtocolError
        messages = []
        for number, message in enumerate(map(self._decode, lines), start=1):
            if message is not None:
                messages.append(message)
            if isinstance(message, self.last):
                self._pending = b"\n".join([*lines[number:], self._pending])
                break
        return messages

    def _decode(self, line: bytes) -> Any:
        """None for a type that is not among ``classes``."""
        try:
            body = json.loads(line.decode())
            if _reader(int)(body["tpucluster"]) != VERSION:
                raise OtherVersionError
            cls = self.classes.get(_reader(str)(body["type"]))
            return cls and _reader(cls)(body)
        except (KeyError, TypeError, ValueError, RecursionError):
            raise ProtocolError from None


def _type_of(cls: type) -> str:
    return cls.__name__.lower()


@functools.cache
def _fields_of(cls: Any) -> list[tuple[str, Any]]:
    """Each field's name and type."""
    return [(field.name, field.type) for field in dataclasses.fields(cls)]


@functools.cache
def _reader(kind: Any, length: int = _DEFAULT_LENGTH) -> Callable[[Any], Any]:
    """A function from a JSON value to a ``kind``, which raises ValueError for any other."""
    origin = typing.get_origin(kind)
    parts = typing.get_args(kind)
    if origin is typing.Annotated:
        return _reader(*parts)
    if type(None) in parts:
        read_some = _reader(parts[0])
        if dataclasses.is_dataclass(parts[0]):
            read_some = _remembering_the_last(read_some)
        return lambda value: None if value is None else read_some(value)
    if kind is str:
        return lambda value: printable(_checked(value, str), length)
    if isinstance(kind, enum.EnumMeta):
        return lambda value: kind(_checked(value, str))
    if kind is float:
        return lambda value: _checked(value, int if type(value) is int else float)
    if kind in (int, bool):
        return lambda value: _checked(value, kind)
    if origin is tuple and parts[-1] is ...:
        read_item = _reader(parts[0])
        return lambda value: tuple(map(read_item, _checked(value, list)[:length]))
    if origin is tuple:
        readers = [_reader(part) for part in parts]
        return lambda value: tuple(
            read(item) for read, item in zip(readers, _checked(value, list), strict=True)
        )
    fields = [(name, _reader(type_)) for name, type_ in _fields_of(kind)]

    def read_object(value: Any) -> Any:
        body = _checked(value, dict)
        return kind(**{name: read(body[name]) for name, read in fields if name in body})

    return read_object


def _remembering_the_last(read: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Skip ``read`` for a repeated value. Most of a pod sends the same stacks."""
    last: tuple[Any, Any] = (None, None)

    def read_unless_same(value: Any) -> Any:
        nonlocal last
        last_value, result = last
        if last_value != value:
            result = read(value)
            last = (value, result)
        return result

    return read_unless_same


def _checked(value: Any, kind: type) -> Any:
    is_out_of_range = isinstance(value, int | float) and not 0 <= value < 1 << 53
    if type(value) is not kind or is_out_of_range:
        raise ValueError(value)
    return value
