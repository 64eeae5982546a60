"""Names in Linux's abstract socket namespace, by which processes on one host find each other.

Only one socket can have a name, and the kernel frees it when its process ends, however it ends.
There is no file to go stale and no port. Anyone may connect, so both ends ask the kernel who the
other is.
"""

import contextlib
import hashlib
import os
import socket
import struct
from typing import NamedTuple

from tpucluster._host import paths
from tpucluster._net import sockets

_PREFIX = "tpucluster/"


class Caller(NamedTuple):
    """The process at the other end of a local connection."""

    pid: int  # 0 when it is in another container.
    uid: int

    @property
    def is_trusted(self) -> bool:
        return self.uid in (0, os.geteuid())

    @property
    def would_trust_us(self) -> bool:
        return os.geteuid() in (0, self.uid)


def digest(text: str) -> str:
    """A stand-in of fixed length, since a name has room for 107 bytes."""
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:16]


def listen(name: str) -> socket.socket:
    """Take the name. Raises OSError, with EADDRINUSE if it is taken."""
    with sockets.opening(socket.AF_UNIX) as listener:
        listener.bind(f"\0{_PREFIX}{name}")
        listener.listen(128)
    return listener


def connect(name: str) -> socket.socket | None:
    """A non-blocking connection, which succeeds even if the listener's process is frozen."""
    with contextlib.suppress(OSError), sockets.opening(socket.AF_UNIX) as connection:
        connection.connect(f"\0{_PREFIX}{name}")
        return connection
    return None


def other_end(connection: socket.socket) -> Caller:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    pid, uid, _ = struct.unpack("iII", credentials)
    return Caller(0 if pid == os.getpid() else pid, uid)  # An older gVisor gives our own.


def holder_of(name: str) -> Caller | None:
    """Whoever listens on the name. None if nobody does."""
    if connection := connect(name):
        with connection, contextlib.suppress(OSError):
            return other_end(connection)
    return None


def in_use(start: str) -> dict[str, str]:
    """The names with this start, by their sockets as the links in /proc/PID/fd name them."""
    rows = map(str.split, (paths.read(paths.PROC / "net/unix") or "").splitlines())
    return {
        f"socket:[{row[6]}]": row[7].removeprefix(f"@{_PREFIX}")
        for row in rows
        if len(row) == 8 and row[7].startswith(f"@{_PREFIX}{start}")
    }
