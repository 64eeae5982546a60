"""Name look-ups that end on time."""

import socket
from typing import Any, NamedTuple

from tpucluster._advice import Advice
from tpucluster._errors import CoordinatorUnresolvedError, TpuClusterError
from tpucluster._values.address import Address, is_ip
from tpucluster._values.deadline import Deadline, Progress, call_within, jittered

RETRY_SECONDS = 0.5
# Longer than the resolver's own 5 s, after which it turns to its next name server.
LOOKUP_SECONDS = 12.0


class Endpoint(NamedTuple):
    family: socket.AddressFamily
    sockaddr: Any


def look_up(address: Address, seconds: float) -> list[Endpoint]:
    """Where ``address`` leads; empty when it has no record or DNS does not answer in time."""

    def ask() -> list[Endpoint]:
        records = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
        return list(dict.fromkeys(Endpoint(record[0], record[4]) for record in records))

    try:
        return ask() if is_ip(address.host) else call_within(seconds, ask)
    except OSError:
        return []


def wait_for_name(address: Address, deadline: Deadline, advice: Advice) -> list[Endpoint]:
    """Wait until the coordinator's name resolves: a pod has no record at first."""
    progress = Progress()
    while not (found := look_up(address, deadline.allow(LOOKUP_SECONDS, at_least=0.25))):
        if deadline.expired():
            raise unresolved_error(address, deadline.seconds, advice)
        progress.report(lambda: f"process 0's name {address.host} has no DNS record yet")
        deadline.sleep(jittered(RETRY_SECONDS))
    return found


def unresolved_error(address: Address, seconds: float, advice: Advice) -> TpuClusterError:
    return CoordinatorUnresolvedError(
        f"Failed to recognize coordinator address {address}: "
        f"process 0's name did not resolve in DNS within {seconds:.4g} s.",
        advice.make_name_resolve,
        address=str(address),
        reason="dns",
        missing_ranks=(0,),
        missing_hosts=(address.host,),
    )
