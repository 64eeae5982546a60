"""Taking the coordinator's port, or finding out who has it."""

import errno
import os
import socket
import time
from dataclasses import replace

from tpucluster._errors import ConfigurationError, PortInUseError
from tpucluster._machine import dns
from tpucluster._machine.ports import port_holder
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


def take_port(plan: Plan) -> socket.socket | Conflict:
    """A listener, or the verdict of an earlier run's roll call that holds the port."""
    grace = Deadline(plan.deadline.allow(_GRACE))
    longest = Deadline(plan.deadline.allow(timing.LINGER + _GRACE))
    answer: Outcome = Busy()
    while (listener := listen(plan)) is None:
        if isinstance(answer, Busy):
            # At once: an earlier run that is still waiting must not go ahead with our peers.
            answer = _ask_holder(plan)
        if isinstance(answer, Conflict):
            return answer
        if isinstance(answer, Busy):  # A roll call that is on its way out.
            grace = Deadline(longest.allow(_GRACE))
        if grace.expired():
            raise port_in_use_error(plan.bind.port or 0)
        grace.sleep(_RETRY)
    return listener


def _ask_holder(plan: Plan) -> Outcome:
    now, hello = time.monotonic(), replace(plan.hello, port_taken=True)
    visitor = Visitor(hello, now, now + plan.deadline.allow(_ANSWER_SECONDS))
    local = Address("127.0.0.1", plan.bind.port) if plan.bind.host in _WILDCARDS else plan.bind
    return attend(visitor, local, lambda: None)


def listen(plan: Plan) -> socket.socket | None:
    """Listen on the first endpoint that this machine supports; None when the port is taken."""
    bind, cause = plan.bind, ""
    endpoints = [dns.Endpoint(family, (host, bind.port)) for host, family in _WILDCARDS.items()]
    if bind.host not in _WILDCARDS:
        endpoints = dns.wait_for_name(bind, plan.deadline, plan.advice)
    for endpoint in endpoints:
        try:
            return _listen(endpoint)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return None
            cause = os.strerror(error.errno or 0)
    raise ConfigurationError(
        f"Process 0 cannot listen on {bind}: {cause}.",
        "Use a port above 1023 and, in coordinator_bind_address or JAX_COORDINATOR_BIND_ADDRESS, "
        "an address of this host.",
    )


def _listen(endpoint: dns.Endpoint) -> socket.socket:
    # This sets SO_REUSEADDR, without which our open connections would block JAX's bind. With
    # SO_REUSEPORT we would bind beside an earlier run's coordinator, and not notice it.
    both = endpoint.family == socket.AF_INET6
    return socket.create_server(
        endpoint.sockaddr,
        family=endpoint.family,
        backlog=_BACKLOG,
        dualstack_ipv6=both and socket.has_dualstack_ipv6(),
    )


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
