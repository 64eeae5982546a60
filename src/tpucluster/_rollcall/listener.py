"""Taking the coordinator's port, or finding out who has it."""

import contextlib
import errno
import socket
from dataclasses import replace

from tpucluster import _dns
from tpucluster._address import Address, parse_address
from tpucluster._deadline import Deadline
from tpucluster._errors import ConfigurationError, PortInUseError
from tpucluster._machine.ports import port_holder
from tpucluster._rollcall import timing
from tpucluster._rollcall.messages import DOCTOR, Busy, Conflict, Hello
from tpucluster._rollcall.peer import Peer
from tpucluster._settings import Settings, Sourced, convert

_WILDCARDS = ("::", "0.0.0.0")  # gRPC takes either to mean both families.

_GRACE = 3.0  # For an earlier process 0 that is just exiting.
_RETRY = 0.05
_CLAIM_SECONDS = 1.0
_BACKLOG = 65535  # The kernel lowers it to net.core.somaxconn.


def choose_bind(coordinator: Address, settings: Settings, argument: object = None) -> Address:
    text = settings.first("JAX_COORDINATOR_BIND_ADDRESS")
    if argument:
        text = Sourced(str(argument), "argument coordinator_bind_address")
    if text is None:
        return Address("::", coordinator.port)
    bind = convert(text, parse_address, "Give an address of this host, as host:port.").value
    return Address(bind.host, bind.port or coordinator.port)


def take_port(
    bind: Address, hello: Hello, deadline: Deadline, in_kubernetes: bool
) -> socket.socket | Conflict:
    """A listener, or the verdict of an earlier run's roll call that holds the port."""
    if bind.host in _WILDCARDS:
        local = Address("127.0.0.1", bind.port)
        endpoints = [
            _dns.Endpoint(socket.AF_INET6, ("::", bind.port)),
            _dns.Endpoint(socket.AF_INET, ("0.0.0.0", bind.port)),
        ]
    else:
        local, endpoints = bind, _dns.wait_for_name(bind, deadline, in_kubernetes)
    grace = Deadline(deadline.allow(_GRACE if hello.purpose != DOCTOR else 0))
    longest = Deadline(deadline.allow(timing.LINGER + _GRACE))
    ask = hello.purpose != DOCTOR
    while (listener := _try_listen(bind, endpoints)) is None:
        if ask:
            # At once: an earlier run that is still waiting must not go ahead with our peers.
            claim_time = Deadline(deadline.allow(_CLAIM_SECONDS))
            answer = Peer(replace(hello, port_taken=True), local, claim_time).visit()
            if isinstance(answer, Conflict):
                return answer
            ask = isinstance(answer, Busy)  # A roll call that is on its way out.
            if ask:
                grace = Deadline(longest.allow(_GRACE))
        if grace.expired():
            raise port_in_use_error(bind.port or 0)
        grace.sleep(_RETRY)
    if hello.purpose == DOCTOR:
        # Set after binding, it shares the port only with a later comer: JAX without a roll call.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    return listener


def _try_listen(bind: Address, endpoints: list[_dns.Endpoint]) -> socket.socket | None:
    """Listen on the first endpoint that this machine supports; None when the port is taken."""
    cause = ""
    for endpoint in endpoints:
        try:
            return _listen(endpoint)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return None
            cause = error.strerror or str(error)
    raise ConfigurationError(
        f"Process 0 cannot listen on {bind}: {cause}.",
        "Use a port above 1023 and, in coordinator_bind_address or JAX_COORDINATOR_BIND_ADDRESS, "
        "an address of this host.",
    )


def _listen(endpoint: _dns.Endpoint) -> socket.socket:
    with contextlib.ExitStack() as on_failure:
        listener = on_failure.enter_context(socket.socket(endpoint.family, socket.SOCK_STREAM))
        # Without SO_REUSEADDR our open connections would block JAX's bind. With SO_REUSEPORT we
        # would bind beside an earlier run's coordinator, and not notice it.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if endpoint.family == socket.AF_INET6:
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        listener.bind(endpoint.sockaddr)
        listener.listen(_BACKLOG)
        on_failure.pop_all()
    return listener


def port_in_use_error(port: int) -> PortInUseError:
    holder = port_holder(port)
    another_port = "or set JAX_COORDINATOR_PORT to a free port on every host."
    if holder is None:
        cause = "a process that is not visible from here"
        fix = f"Find it (sudo ss -tanp 'sport = :{port}') and stop it, {another_port}"
    else:
        cause = str(holder)
        fix = f"If that is an earlier run, stop it ({holder.kill_command()}), {another_port}"
    return PortInUseError(
        f"The coordinator's port {port} is already in use by {cause}.",
        fix,
        port=port,
        pid=holder.pid if holder else None,
    )
