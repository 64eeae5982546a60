"""What a process knows before it meets the others: who it is, where to go, and for how long."""

import functools
import os
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tpucluster._advice import Advice
from tpucluster._detect.cluster import Cluster
from tpucluster._detect.explicit import OVERRIDES
from tpucluster._detect.resolver import Resolver
from tpucluster._machine.processes import own_age
from tpucluster._rollcall.messages import Hello
from tpucluster._rollcall.naming import RankNames
from tpucluster._values.address import Address
from tpucluster._values.deadline import Deadline
from tpucluster._values.versions import LIBTPU_PACKAGES, installed_version


@dataclass(frozen=True)
class Plan:
    cluster: Cluster
    hello: Hello
    coordinator: Address
    bind: Address  # Where process 0 listens.
    deadline: Deadline
    advice: Advice

    @property
    def names(self) -> RankNames:
        return RankNames(self.cluster, self.coordinator.host)

    def __str__(self) -> str:
        sources = "; ".join(f"{name}: {self.cluster.sources[name]}" for name in OVERRIDES)
        place = f"process {self.hello.rank} of {self.hello.count}, coordinator {self.coordinator}"
        return f"{place} ({self.cluster.environment}; from {sources})"


def make_plan(
    resolver: Resolver, deadline: Deadline, arguments: Mapping[str, Any], **details: Any
) -> Plan:
    """``arguments`` are those of initialize(), and ``details`` go into the Hello."""
    cluster, coordinator = resolver.cluster(), resolver.coordinator.value
    hello = Hello(
        rank=cluster.process_id,
        count=cluster.num_processes,
        token=_token(os.getpid()),
        host=socket.gethostname(),
        pid=os.getpid(),
        age=int(own_age() * 1000),
        libtpu=installed_version(*LIBTPU_PACKAGES),
        **details,
    )
    bind = coordinator  # Before JAX had the argument, it listened there.
    if hello.rank == 0 and "coordinator_bind_address" in arguments:
        bind = resolver.explicit.bind_address(arguments["coordinator_bind_address"], bind.port)
    return Plan(cluster, hello, coordinator, bind, deadline, resolver.settings.advice)


@functools.cache
def _token(pid: int) -> str:
    """Keyed by pid, so that a forked child gets its own."""
    return os.urandom(8).hex()
