"""A process that fails before it can check in tells the others why.

A peer tells process 0, which passes it on. Process 0 has nobody to dial, so it opens its port and
tells whoever dials. Either way the error is raised within two seconds, told or not.
"""

import contextlib
import os
import selectors
import socket

from tpucluster._detect.resolver import Resolver
from tpucluster._errors import Problem, TpuClusterError
from tpucluster._net import sockets, wire
from tpucluster._rollcall.channel import Dialler, listen
from tpucluster._rollcall.messages import FAILED, LONGEST_TEXT, Note, Trouble
from tpucluster._rollcall.plan import own_token, run_id
from tpucluster._settings import Settings
from tpucluster._values.address import Address, GrpcTarget
from tpucluster._values.deadline import Deadline
from tpucluster._values.text import fitted

_SECONDS = 2.0
_POLL = 0.1


def note_of(problem: Problem, kind: str, rank: int | None) -> Note:
    return Note(
        kind=kind,
        ranks=() if rank is None else (rank,),
        host=socket.gethostname(),
        pid=os.getpid(),
        text=fitted(problem.message, LONGEST_TEXT),
        fix=fitted(problem.fix, LONGEST_TEXT),
        retryable=problem.retryable,
    )


def trouble_of(error: BaseException, rank: int | None, purpose: str, settings: Settings) -> Trouble:
    problem = Problem.of(error)
    problem.cause = f"{type(error).__name__}: {problem.cause}"
    return Trouble(note_of(problem, FAILED, rank), own_token(), purpose, run_id(settings))


def tell_of_early_failure(resolver: Resolver, error: Exception, purpose: str) -> None:
    deadline = Deadline(_SECONDS)
    address, rank, count = _place_after_a_failure(resolver, _SECONDS / 2)
    if address is None or isinstance(address, GrpcTarget) or count == 1:
        return
    line = wire.encode(trouble_of(error, rank, purpose, resolver.settings))
    with contextlib.suppress(OSError, TpuClusterError):
        if rank == 0:
            bind = resolver.explicit.bind_address(address.port)
            if not isinstance(bind, GrpcTarget):
                _tell_callers(listen(bind, deadline, resolver.settings.advice), line, deadline)
        else:
            _tell_process_0(address, line, deadline)


def _tell_process_0(address: Address, line: bytes, deadline: Deadline) -> None:
    dialler = Dialler.after_look_up(address, deadline)
    while not deadline.expired():
        connection = dialler.dial(deadline)
        if isinstance(connection, socket.socket):
            with connection:
                connection.sendall(line)
            return
        deadline.sleep(_POLL)


def _tell_callers(listeners: list[socket.socket], line: bytes, deadline: Deadline) -> None:
    try:
        while listeners and not deadline.expired():
            for listener in _readable(listeners, deadline.remaining()):
                with contextlib.suppress(OSError), sockets.accept(listener)[0] as connection:
                    connection.settimeout(_POLL)
                    connection.recv(wire.MAX_PEER_LINE)  # Left unread, it would cause a reset.
                    connection.sendall(line)
    finally:
        for listener in listeners:
            sockets.stop_listening(listener)


def _readable(listeners: list[socket.socket], seconds: float) -> list[socket.socket]:
    with selectors.PollSelector() as selector:
        for listener in listeners:
            selector.register(listener, selectors.EVENT_READ, listener)
        return [key.data for key, _ in selector.select(seconds)]


def _place_after_a_failure(
    resolver: Resolver, seconds: float
) -> tuple[Address | None, int | None, int | None]:
    """The coordinator, rank and count, where they do not depend on what could not be had."""
    coordinator = rank = count = None
    resolver.limit_metadata(seconds)
    with contextlib.suppress(TpuClusterError):
        try:
            coordinator = resolver.coordinator.value
        except TpuClusterError:
            # Right for one slice, and for slice 0. On any other, nobody listens there.
            coordinator = Address(resolver.slice_list.hosts[0], resolver.explicit.port.value)
    with contextlib.suppress(TpuClusterError):
        rank = resolver.process_id.value
    with contextlib.suppress(TpuClusterError):
        count = resolver.num_processes.value
    resolver.close()
    return coordinator, rank, count
