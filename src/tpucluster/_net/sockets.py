"""Sockets that belong to this process alone.

A forked child inherits every descriptor. It would keep the coordinator's port from JAX, and keep a
dead parent's connections open. So each of our sockets is tracked, and a child closes them all. A
socket is made and tracked under ``no_fork``, which a fork on another thread waits for.
"""

import contextlib
import os
import socket
import threading
import weakref
from collections.abc import Iterator
from typing import Any, TypeVar

T = TypeVar("T")

_TCP_USER_TIMEOUT = 18  # Linux's number. Some of conda's Pythons lack the name.
_LONGEST_SILENCE = 1_000_000  # The option is milliseconds in a C int.

no_fork = threading.RLock()
_tracked: "weakref.WeakSet[Any]" = weakref.WeakSet()


def track(closable: T) -> T:
    """Have a forked child close it."""
    with no_fork:
        _tracked.add(closable)
    return closable


def fill_standard_descriptors() -> None:
    """Open /dev/null for a closed standard stream, whose number a socket would otherwise take."""
    with contextlib.suppress(OSError):
        descriptor = os.open(os.devnull, os.O_RDWR)
        while descriptor <= 2:
            os.set_inheritable(descriptor, True)
            descriptor = os.open(os.devnull, os.O_RDWR)
        os.close(descriptor)


@contextlib.contextmanager
def opening(family: socket.AddressFamily) -> Iterator[socket.socket]:
    """A new socket that does not block. It stays open unless the ``with`` block fails."""
    with no_fork:
        fill_standard_descriptors()
        made = track(socket.socket(family, socket.SOCK_STREAM))
    try:
        made.setblocking(False)
        yield made
    except BaseException:
        made.close()
        raise


def reserve_port(host: str = "127.0.0.1") -> socket.socket:
    """Keeps a free port from all but a listener with SO_REUSEADDR, such as JAX's."""
    with opening(socket.AF_INET) as reservation:
        reservation.bind((host, 0))
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return reservation


def accept(listener: socket.socket) -> tuple[socket.socket, Any]:
    """Accept a connection. ``listener`` must not block, or a fork would wait for a caller."""
    with no_fork:
        connection, address = listener.accept()
        return track(connection), address


def stop_listening(listener: socket.socket) -> None:
    # Unlike close(), this also reaches a child that has not closed its copy yet.
    with contextlib.suppress(OSError):
        listener.shutdown(socket.SHUT_RDWR)
    listener.close()


def keep_alive(connection: socket.socket, seconds: int) -> None:
    """Have the kernel end the connection when the other host has been gone for ``seconds``.

    The other kernel answers the probes, so a process that is merely busy stays connected.
    """
    with contextlib.suppress(OSError, AttributeError):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, min(seconds // 2, 30))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, min(seconds // 10, 10))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 127)
        milliseconds = min(seconds, _LONGEST_SILENCE) * 1000
        connection.setsockopt(socket.IPPROTO_TCP, _TCP_USER_TIMEOUT, milliseconds)


def _close_in_child() -> None:
    for closable in list(_tracked):
        with contextlib.suppress(OSError):
            if isinstance(closable, socket.socket):
                os.close(closable.detach())  # close() would wait for files made from it.
            else:
                closable.close()
    no_fork.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=_close_in_child
    )
