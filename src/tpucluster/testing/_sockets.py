"""Loopback ports and the threads that accept on them."""

import contextlib
import selectors
import socket
import threading
from collections.abc import Callable

LOOPBACK = "127.0.0.1"
JOIN_SECONDS = 5.0


def reserve_port() -> socket.socket:
    """Keeps a free port from everyone but a listener with SO_REUSEADDR; connections are refused."""
    reservation = socket.socket()
    reservation.bind((LOOPBACK, 0))
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return reservation


class Acceptor:
    """Listens on a reserved port until closed."""

    def __init__(self, port: int, on_connection: Callable[[socket.socket], None]) -> None:
        self._listener = socket.create_server((LOOPBACK, port))
        self._listener.setblocking(False)
        self._on_connection = on_connection
        self._stop_reader, self._stop_writer = socket.socketpair()
        self._thread = threading.Thread(target=self._run, name="tpucluster-emulator", daemon=True)
        self._thread.start()

    def close(self) -> None:
        with self._stop_writer, self._stop_reader, self._listener:
            self._stop_writer.send(b"!")
            self._thread.join(JOIN_SECONDS)

    def _run(self) -> None:
        with selectors.PollSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            selector.register(self._stop_reader, selectors.EVENT_READ)
            while all(key.fileobj is self._listener for key, _ in selector.select()):
                with contextlib.suppress(OSError):
                    self._on_connection(self._listener.accept()[0])
