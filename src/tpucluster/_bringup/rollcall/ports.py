"""Taking the coordinator's port as gRPC would, and naming whoever else has it."""

import errno
import socket
from collections.abc import Callable
from dataclasses import replace

from tpucluster._base.address import Address
from tpucluster._base.advice import Advice
from tpucluster._base.deadline import Deadline
from tpucluster._bringup.rollcall import timing
from tpucluster._bringup.rollcall.dialling import ask
from tpucluster._bringup.rollcall.messages import Busy, Conflict
from tpucluster._bringup.rollcall.plan import Plan
from tpucluster._errors import ConfigurationError, PortInUseError
from tpucluster._host.processes import describe, holders_of
from tpucluster._host.tcp import listening_sockets
from tpucluster._net import dns, sockets

_OTHER_JOB_POLL = 0.25
# gRPC takes either to mean both families.
_WILDCARDS = {"::": socket.AF_INET6, "0.0.0.0": socket.AF_INET}
_GRACE = 3.0  # For an earlier process 0 that is just exiting.
_RETRY = 0.05
_HOLDER_SECONDS = 2.25  # For whoever has the port to say what it is.
_BACKLOG = 65535  # The kernel lowers it to net.core.somaxconn.


def take_port(plan: Plan, deadline: Deadline) -> list[socket.socket] | Conflict:
    """The listeners, or the verdict of an earlier run's roll call that holds the port."""
    grace = Deadline(deadline.allow(_GRACE))
    longest = Deadline(deadline.allow(timing.LINGER + _GRACE))
    should_ask = plan.hello.count > 1  # A job of one has no peers to lose to that roll call.
    listeners = listen(plan.bind, deadline, plan.advice)
    while not listeners:
        if should_ask:
            # At once: an earlier run that is still waiting must not go ahead with our peers.
            answer = _ask_holder(plan, deadline)
            if isinstance(answer, Conflict):
                return answer
            should_ask = isinstance(answer, Busy)  # A roll call that is on its way out.
            if should_ask:
                grace = Deadline(longest.allow(_GRACE))
        grace.sleep(_RETRY)
        listeners = listen(plan.bind, deadline, plan.advice)
        if not listeners and grace.expired():
            raise port_in_use_error(plan.bind.port or 0)
    return listeners


def take_free_port(
    plan: Plan, deadline: Deadline, each_turn: Callable[[], None]
) -> list[socket.socket]:
    """The listeners. It waits for the port only while another job's like meeting has it."""
    listeners = listen(plan.bind, deadline, plan.advice)
    may_wait = bool(plan.hello.job)
    while not listeners and may_wait and not deadline.expired():
        # If it does not answer, it may just have ended, and so there is one more try.
        may_wait = _ask_holder(plan, deadline) == Busy(is_other_job=True)
        each_turn()
        deadline.sleep(_OTHER_JOB_POLL if may_wait else 0)
        listeners = listen(plan.bind, deadline, plan.advice)
    if not listeners:
        raise port_in_use_error(plan.bind.port or 0)
    return listeners


def check_port(plan: Plan) -> None:
    """For a job of one: raise unless JAX can have the port to itself."""
    listeners = take_port(plan, Deadline(plan.seconds))
    assert not isinstance(listeners, Conflict)  # It did not ask.
    for listener in listeners:
        sockets.stop_listening(listener)


def _ask_holder(plan: Plan, deadline: Deadline) -> object:
    hello = replace(plan.hello_now(), port_taken=True)
    local = Address("127.0.0.1", plan.bind.port) if plan.bind.host in _WILDCARDS else plan.bind
    answer = ask(local, hello, Deadline(deadline.allow(_HOLDER_SECONDS, timing.PROMPT_ANSWER)))
    if isinstance(answer, Conflict) and answer.first.run != hello.run:
        return None  # That launch is the newer, and keeps the port.
    return answer


def listen(bind: Address, deadline: Deadline, advice: Advice) -> list[socket.socket]:
    """A listener for each of the address's endpoints; none when the port is taken."""
    endpoints = [dns.Endpoint(family, (host, bind.port)) for host, family in _WILDCARDS.items()]
    if bind.host not in _WILDCARDS:
        endpoints = dns.wait_for_name(bind, deadline, advice).endpoints
    listeners: list[socket.socket] = []
    cause = ""
    for endpoint in endpoints:
        try:
            listeners.append(_listen(endpoint))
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


def _listen(endpoint: dns.Endpoint, *, share: bool = False) -> socket.socket:
    try:
        with sockets.opening(endpoint.family) as listener:
            # Without SO_REUSEADDR our open connections would block JAX's bind.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, share)
            if endpoint.family == socket.AF_INET6:
                listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            listener.bind(endpoint.sockaddr)
            listener.listen(_BACKLOG)
    except OSError as error:
        if share or error.errno != errno.EADDRINUSE or listening_sockets(endpoint.sockaddr[1]):
            raise
        return _listen(endpoint, share=True)  # A launcher may have bound it just to keep it.
    return listener


def port_in_use_error(port: int, suspect_pid: int = 0) -> PortInUseError:
    listeners = listening_sockets(port)
    holders = holders_of(listeners).visible if listeners else []
    holder = holders[0] if holders else describe(suspect_pid)
    cause = f"The coordinator's port {port} is already in use by {holder}."
    stop = f"Find it on the host (`sudo ss -tanp 'sport = :{port}'`) and stop it"
    if holder.pid:
        stop = f"If that is an earlier run, stop it (`{holder.kill_command()}`)"
    fix = f"{stop}, or set JAX_COORDINATOR_PORT to a free port on every host."
    return PortInUseError(cause, fix=fix, port=port, pid=holder.pid or None)
