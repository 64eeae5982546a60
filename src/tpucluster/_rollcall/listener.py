"""Taking the coordinator's port as JAX's gRPC would, or finding out who has it."""

import contextlib
import errno
import socket
import time
from dataclasses import replace

from tpucluster._advice import Advice
from tpucluster._errors import ConfigurationError, PortInUseError
from tpucluster._machine.processes import Process, listening_sockets, port_holder
from tpucluster._net import dns, sockets
from tpucluster._rollcall import timing
from tpucluster._rollcall.channel import attend
from tpucluster._rollcall.messages import Busy, Conflict
from tpucluster._rollcall.peer import Outcome, Visitor
from tpucluster._rollcall.plan import Plan
from tpucluster._values.address import Address
from tpucluster._values.deadline import Deadline

# gRPC takes either to mean both families.
_WILDCARDS = {"::": socket.AF_INET6, "0.0.0.0": socket.AF_INET}

_GRACE = 3.0  # For an earlier process 0 that is just exiting.
_RETRY = 0.05
_ANSWER_SECONDS = 1.0
_BACKLOG = 65535  # The kernel lowers it to net.core.somaxconn.


def take_port(plan: Plan, deadline: Deadline) -> list[socket.socket] | Conflict:
    """The listeners, or the verdict of an earlier run's roll call that holds the port."""
    grace = Deadline(deadline.allow(_GRACE))
    longest = Deadline(deadline.allow(timing.LINGER + _GRACE))
    should_ask = plan.hello.count > 1  # A job of one has no peers to lose to that roll call.
    while not (listeners := listen(plan.bind, deadline, plan.advice)):
        if should_ask:
            # At once: an earlier run that is still waiting must not go ahead with our peers.
            answer = _ask_holder(plan, deadline)
            if isinstance(answer, Conflict):
                return answer
            if should_ask := isinstance(answer, Busy):  # A roll call that is on its way out.
                grace = Deadline(longest.allow(_GRACE))
        if grace.expired():
            raise port_in_use_error(plan.bind.port or 0)
        grace.sleep(_RETRY)
    return listeners


def check_port(plan: Plan) -> None:
    """For a job of one: raise unless JAX can have the port to itself."""
    listeners = take_port(plan, Deadline(plan.seconds))
    assert not isinstance(listeners, Conflict)  # It did not ask.
    for listener in listeners:
        sockets.stop_listening(listener)


def _ask_holder(plan: Plan, deadline: Deadline) -> Outcome:
    now = time.monotonic()
    visitor = Visitor(
        replace(plan.hello_now(), port_taken=True), now, deadline.allow(_ANSWER_SECONDS)
    )
    local = Address("127.0.0.1", plan.bind.port) if plan.bind.host in _WILDCARDS else plan.bind
    return attend(visitor, dns.wait_for_name(local, deadline, plan.advice), lambda: None)


def listen(bind: Address, deadline: Deadline, advice: Advice) -> list[socket.socket]:
    """A listener for each of the address's endpoints; none when the port is taken."""
    endpoints = [dns.Endpoint(family, (host, bind.port)) for host, family in _WILDCARDS.items()]
    if bind.host not in _WILDCARDS:
        endpoints = dns.wait_for_name(bind, deadline, advice).endpoints
    listeners: list[socket.socket] = []
    cause = ""
    for endpoint in endpoints:
        try:
            listeners.append(_listen_beside_reservation(endpoint))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                for listener in listeners:
                    sockets.stop_listening(listener)
                return []
            cause = error.strerror or str(error)
        if listeners and bind.host in _WILDCARDS:
            break
    if listeners:
        return listeners
    raise ConfigurationError(
        f"Process 0 cannot listen on {bind}: {cause}.",
        fix="Use a port above 1023 and, in coordinator_bind_address or "
        "JAX_COORDINATOR_BIND_ADDRESS, an address of this host.",
    )


def reserve_free_port() -> socket.socket:
    """Keeps a free port from other jobs, while letting JAX listen on it."""
    reservation = sockets.new(socket.AF_INET)
    reservation.bind(("", 0))
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return reservation


def _listen_beside_reservation(endpoint: dns.Endpoint) -> socket.socket:
    """Share the port only if nobody listens on it: a launcher may have bound it just to keep it."""
    try:
        return _listen(endpoint, share=False)
    except OSError as error:
        if error.errno != errno.EADDRINUSE or listening_sockets(endpoint.sockaddr[1]):
            raise
    return _listen(endpoint, share=True)


def _listen(endpoint: dns.Endpoint, *, share: bool) -> socket.socket:
    with contextlib.ExitStack() as on_failure:
        listener = on_failure.enter_context(sockets.new(endpoint.family))
        # Without SO_REUSEADDR our open connections would block JAX's bind.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, share)
        if endpoint.family == socket.AF_INET6:
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        listener.bind(endpoint.sockaddr)
        listener.listen(_BACKLOG)
        listener.setblocking(False)
        on_failure.pop_all()
    return listener


def port_in_use_error(port: int, suspect: Process | None = None) -> PortInUseError:
    holder = port_holder(port) or suspect
    another_port = "or set JAX_COORDINATOR_PORT to a free port on every host."
    if holder is None:
        cause = "a process that is not visible from here"
        fix = f"Find it on the host (`sudo ss -tanp 'sport = :{port}'`) and stop it, {another_port}"
    else:
        cause = str(holder)
        fix = f"If that is an earlier run, stop it (`{holder.kill_command()}`), {another_port}"
    return PortInUseError(
        f"The coordinator's port {port} is already in use by {cause}.",
        fix=fix,
        port=port,
        pid=holder.pid if holder else None,
    )
