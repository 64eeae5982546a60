"""This process's link to `tpucluster run`. Without a supervisor it does nothing."""

import contextlib
import os
import socket
import threading

from tpucluster._base.interpreter import is_multiprocessing_child
from tpucluster._base.log import never_failing
from tpucluster._base.switches import SUPERVISOR
from tpucluster._base.threads import HiddenThread, why_no_threads
from tpucluster._host import own_code
from tpucluster._net import local_names, wire
from tpucluster._watch import running_threads
from tpucluster._watch.exit import channel

_SEND_SECONDS = 0.5


class SupervisorLink:
    """Any thread may call it. A supervisor that has gone, or does not read, is given up."""

    def __init__(self) -> None:
        self._name = os.environ.get(SUPERVISOR, "").partition(":")[0]
        self._lock = threading.RLock()
        self._connection: socket.socket | None = None
        self._locator: socket.socket | None = None

    @property
    def is_there(self) -> bool:
        return bool(self._name)

    def tell(self, message: channel.Message) -> bool:
        """Returns whether a supervisor has it."""
        if not self._name:
            return False
        with self._lock:
            self._connection = self._connection or self.connect()
            if self._connection is None:
                return False
            try:
                self._connection.sendall(wire.encode(message), socket.MSG_NOSIGNAL)
            except OSError:
                self._name = ""
            return self.is_there

    def start_locating(self) -> None:
        """Until ``stop_locating``, a sleeping thread says where the main one is when asked."""
        may_start = not is_multiprocessing_child() and not why_no_threads()
        connection = self.connect() if may_start else None
        if connection is not None:
            self._locator = connection
            HiddenThread("locator", lambda: _answer_where(connection)).start()

    def stop_locating(self) -> None:
        if self._locator is not None:
            with contextlib.suppress(OSError):
                self._locator.shutdown(socket.SHUT_RDWR)

    def in_forked_child(self) -> None:
        """Start afresh. The fork has closed the sockets."""
        self._lock = threading.RLock()
        self._connection = None
        self._locator = None

    def connect(self) -> socket.socket | None:
        """A new connection."""
        connection = local_names.connect(self._name) if self._name else None
        if connection is not None:
            connection.settimeout(_SEND_SECONDS)
        return connection


def _answer_where(connection: socket.socket) -> None:
    with never_failing("link to the supervisor"), connection, contextlib.suppress(OSError):
        connection.sendall(wire.encode(channel.ImportedJax()), socket.MSG_NOSIGNAL)
        connection.settimeout(None)
        while connection.recv(wire.MAX_PEER_LINE):  # It is only ever asked one thing.
            places = [
                thread.places for thread in running_threads.program_threads() if thread.is_main
            ]
            answer = channel.Located(own_code.location(places[0]) if places else "")
            connection.sendall(wire.encode(answer), socket.MSG_NOSIGNAL)


supervisor = SupervisorLink()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=supervisor.in_forked_child)
