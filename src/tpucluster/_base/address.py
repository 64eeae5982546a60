"""A host with an optional port, parsed from text."""

import ipaddress
import re
from typing import NamedTuple

_LABEL = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,62}")
_NUMBER = re.compile(r"[0-9]+|0[xX][0-9a-fA-F]+")
_IPV6_CHARACTERS = re.compile(r"[0-9a-fA-F:.]{2,45}(%[A-Za-z0-9_.-]{1,15})?")
_IPV4_CHARACTERS = re.compile(r"[0-9.]{7,15}")
_GRPC_SPELLING = re.compile(r"^(dns:///|(dns|ipv4|ipv6):(?=.+:))")  # Of a plain host:port.
_ONLY_FOR_GRPC = re.compile(
    r"(unix|unix-abstract|vsock|xds|google-c2p):(?![0-9]+$).|dns://[^/]|ipv[46]:.+,"
)


class Address(NamedTuple):
    """A host and a port, which may not be known yet."""

    host: str  # An IPv6 address has no brackets here.
    port: int | None = None

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port is None else f"{host}:{self.port}"


class GrpcTarget(Address):
    """An address that only gRPC understands, such as ``unix:/path``. ``host`` is all of it."""

    def __str__(self) -> str:
        return self.host


def parse_target(text: str) -> Address:
    """Read whatever JAX can hand to gRPC."""
    if _ONLY_FOR_GRPC.match(text) and text.isprintable():
        return GrpcTarget(text)
    return parse_address(_GRPC_SPELLING.sub("", text))


def parse_address(text: str) -> Address:
    """Read ``host``, ``host:port``, a bare IPv6 address, ``[ipv6]`` or ``[ipv6]:port``."""
    if _is_ipv6(text):
        return Address(text)
    if bracketed := re.fullmatch(r"\[([^\]]*)\](?::(.*))?", text):
        host, port = bracketed.groups()
        valid = _is_ipv6(host)
    else:
        host, colon, tail = text.partition(":")
        port = tail if colon else None
        valid = is_ip(host) or _is_name(host)
    if not valid:
        raise ValueError("it is not a host name or an IP address")
    return Address(host, None if port is None else parse_port(port))


def parse_port(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", text) or not 1 <= int(text) <= 65535:
        raise ValueError("a port is a number from 1 to 65535")
    return int(text)


def is_ip(host: str) -> bool:
    if ":" not in host and not _IPV4_CHARACTERS.fullmatch(host):
        return False  # Far quicker than the exception below, which counts in a long list.
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _is_ipv6(host: str) -> bool:
    return ":" in host and bool(_IPV6_CHARACTERS.fullmatch(host)) and is_ip(host)


def _is_name(host: str) -> bool:
    if len(host) > 254:
        return False
    labels = host.removesuffix(".").split(".")
    # The system resolver would read "10.0.1" or "503" as some unintended IPv4 address.
    return all(map(_LABEL.fullmatch, labels)) and not _NUMBER.fullmatch(labels[-1])
