"""Telling the other hosts why this process is not ready."""

import contextlib
import selectors
import socket
from collections.abc import Callable
from typing import TypeVar

from tpucluster._base.address import Address, GrpcTarget
from tpucluster._base.deadline import Deadline
from tpucluster._base.settings import Settings
from tpucluster._base.sourced import Sourced
from tpucluster._bringup.rollcall import dialling, ports
from tpucluster._bringup.rollcall.messages import NoteKind, Purpose, Trouble
from tpucluster._bringup.rollcall.plan import note_of, run_id, token_of
from tpucluster._detect.metadata import share_deadline
from tpucluster._detect.resolver import Resolver
from tpucluster._errors import Problem, TpuClusterError
from tpucluster._net import dns, sockets, wire

_TELL_SECONDS = 2.0
_POLL = 0.1
T = TypeVar("T")


def trouble_of(
    error: BaseException, rank: int | None, purpose: Purpose, settings: Settings
) -> Trouble:
    problem = Problem.of(error)
    problem.cause = f"{type(error).__name__}: {problem.cause}"
    note = note_of(problem, NoteKind.FAILED, rank)
    return Trouble(note, token_of(note.pid), purpose, run_id(settings))


def tell_of_early_failure(resolver: Resolver, error: Exception, purpose: Purpose) -> None:
    """Tell process 0 why this process failed before it could check in. That passes it on.

    Process 0 has nobody to dial, so it opens its port and tells whoever dials.
    """
    deadline = Deadline(_TELL_SECONDS)
    share_deadline(resolver.metadata, Deadline(_TELL_SECONDS / 2))
    with contextlib.suppress(OSError, TpuClusterError), contextlib.closing(resolver.metadata):
        address = _if_known(lambda: resolver.coordinator)
        if address is None:
            # Right for one slice, and for slice 0. On any other, nobody listens there.
            address = Address(resolver.slice_list.hosts[0], resolver.explicit.port.value)
        rank = _if_known(lambda: resolver.process_id)
        if isinstance(address, GrpcTarget) or _if_known(lambda: resolver.num_processes) == 1:
            return
        line = wire.encode(trouble_of(error, rank, purpose, resolver.settings))
        if rank != 0:
            _tell_process_0(address, line, deadline)
            return
        bind = resolver.explicit.bind_address(address.port)
        if not isinstance(bind, GrpcTarget):
            _tell_callers(ports.listen(bind, deadline, resolver.settings.advice), line, deadline)


def _if_known(find: Callable[[], Sourced[T]]) -> T | None:
    """The value, or None if it depends on what could not be had."""
    with contextlib.suppress(TpuClusterError):
        return find().value
    return None


def _tell_process_0(address: Address, line: bytes, deadline: Deadline) -> None:
    dialler = dialling.Dialler(dns.Name(address))
    while not deadline.expired():
        connection = dialler.dial(deadline)
        if isinstance(connection, socket.socket):
            with connection:
                connection.sendall(line)
            return
        deadline.sleep(_POLL)


def _tell_callers(listeners: list[socket.socket], line: bytes, deadline: Deadline) -> None:
    with selectors.PollSelector() as selector, contextlib.ExitStack() as closing:
        for listener in listeners:
            closing.callback(sockets.stop_listening, listener)
            selector.register(listener, selectors.EVENT_READ, listener)
        while listeners and not deadline.expired():
            for key, _ in selector.select(deadline.remaining()):
                with contextlib.suppress(OSError), sockets.accept(key.data)[0] as connection:
                    connection.settimeout(_POLL)
                    connection.recv(wire.MAX_PEER_LINE)  # Left unread, it would cause a reset.
                    connection.sendall(line)
