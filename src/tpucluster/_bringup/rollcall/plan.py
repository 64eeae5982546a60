"""What a process knows before it meets the others: who it is, where to go, and for how long."""

import functools
import os
import re
import socket
import time
from dataclasses import dataclass, field, replace
from typing import Any

from tpucluster._base.address import Address, GrpcTarget, is_ip
from tpucluster._base.advice import Advice, run_alone
from tpucluster._base.log import never_failing
from tpucluster._base.settings import Settings
from tpucluster._base.text import fitted
from tpucluster._bringup.rollcall.messages import LONGEST_TEXT, Hello, Note, NoteKind
from tpucluster._bringup.rollcall.naming import RankNames
from tpucluster._compare.fingerprint import HostIdentity
from tpucluster._compare.inventory import Inventory, own_folders
from tpucluster._detect.cluster import Cluster
from tpucluster._detect.explicit import OVERRIDES
from tpucluster._detect.resolver import Resolver
from tpucluster._errors import Problem
from tpucluster._host.packages import LIBTPU_PACKAGES, installed_version
from tpucluster._host.processes import own_age
from tpucluster._host.tpu import libtpu_log_folder
from tpucluster._net.local_names import digest

_SHARE_OF_HOST = ("TPU_PROCESS_PORT", "TPU_VISIBLE_CHIPS", "TPU_VISIBLE_DEVICES")


@dataclass(frozen=True)
class Plan:
    """One process's way into a meeting."""

    cluster: Cluster
    hello: Hello
    coordinator: Address
    bind: Address  # Where process 0 listens.
    seconds: float  # For each stage.
    advice: Advice
    run_alone: str = ""  # The advice for that, if variables can make it so.
    inventory: Inventory | None = None  # What it runs, if that is to be compared.
    made_at: float = field(default_factory=time.monotonic)

    @property
    def is_direct(self) -> bool:
        """Whether its addresses are plain TCP ones, which a roll call can use."""
        return not any(isinstance(each, GrpcTarget) for each in (self.coordinator, self.bind))

    def on_port(self, port: int) -> "Plan":
        coordinator = self.coordinator._replace(port=port)
        cluster = replace(self.cluster, coordinator_address=str(coordinator))
        bind = self.bind._replace(port=port)
        return replace(self, cluster=cluster, coordinator=coordinator, bind=bind)

    def hello_now(self) -> Hello:
        return self.hello.aged(time.monotonic() - self.made_at)

    @property
    def names(self) -> RankNames:
        return RankNames(self.cluster, self.coordinator.host)

    def __str__(self) -> str:
        sources = "; ".join(f"{name}: {self.cluster.sources[name]}" for name in OVERRIDES)
        place = f"process {self.hello.rank} of {self.hello.count}, coordinator {self.coordinator}"
        return f"{place} ({self.cluster.environment}; from {sources})"


def make_plan(resolver: Resolver, seconds: float, **details: Any) -> Plan:
    """Resolve the cluster and plan the meeting. ``details`` go into the Hello."""
    cluster = resolver.cluster()
    coordinator = resolver.coordinator.value
    libtpu = installed_version(*LIBTPU_PACKAGES)
    place = cluster.process_id_in_slice
    hello = Hello(
        rank=cluster.process_id,
        count=cluster.num_processes,
        token=token_of(os.getpid()),
        host=socket.gethostname(),
        pid=os.getpid(),
        age=int(own_age() * 1000),
        libtpu=libtpu,
        rank_source=fitted(cluster.sources["process_id"], 100),
        run=run_id(resolver.settings),
        attempt=resolver.settings.restart_count,
        listed="" if place is None else cluster.hosts[place],
        ends_stalls=bool(resolver.settings.ending_variables("TPUCLUSTER_STALL_EXIT")),
        libtpu_logs=fitted(libtpu_log_folder(resolver.settings), 200) if resolver.on_tpu else "",
        **details,
    )
    bind = coordinator
    arguments = resolver.explicit.all_arguments
    # Before JAX had the argument, it listened at the coordinator's address.
    is_too_old = "process_id" in arguments and "coordinator_bind_address" not in arguments
    if hello.rank == 0 and not is_too_old:
        bind = resolver.explicit.bind_address(coordinator.port)
    is_given = resolver.explicit.arguments or resolver.explicit.own_override
    has_slices = (cluster.num_slices or 1) > 1
    alone = "" if is_given else run_alone(resolver.settings.environ, has_slices=has_slices)
    return Plan(cluster, hello, coordinator, bind, seconds, resolver.advice, alone)


def with_inventory(plan: Plan, settings: Settings) -> Plan:
    """The plan of a process that is compared with the others, unless that is off."""
    if plan.hello.count > 1 and settings.compare != "off":
        with never_failing("comparison"):
            inventory = Inventory(settings, identity_of(plan))
            hello = replace(plan.hello, digests=inventory.contents.digests)
            return replace(plan, hello=hello, inventory=inventory)
    return plan


def identity_of(plan: Plan) -> HostIdentity:
    """The numbers and the names by which a value may differ on this host, and still agree."""
    cluster = plan.cluster
    numbers = {"rank": cluster.process_id}
    if (cluster.num_slices or 1) > 1:
        numbers |= {"worker": cluster.process_id_in_slice or 0, "slice": cluster.slice_id or 0}
    host = plan.hello.host
    listed = plan.hello.listed
    hosts = [host, host.partition(".")[0], listed]
    if not is_ip(listed):
        hosts.append(listed.partition(".")[0])
    names = dict.fromkeys(own_folders(), "folder") | dict.fromkeys(hosts, "host")
    sizes = {
        "rank": cluster.num_processes,
        "worker": len(cluster.hosts),
        "slice": cluster.num_slices,
    }
    return HostIdentity(numbers, names, tuple(role for role in numbers if sizes[role] == 2))


def job_key(resolver: Resolver) -> str:
    """A digest that is the same on all of a job's hosts, and differs for a job that shares them.

    Such jobs must give libtpu different ports, and each takes chips of its own.
    """
    settings = resolver.settings
    hosts, source, _ = resolver.slice_list
    if resolver.num_slices.value > 1:  # Each slice has a list of its own.
        names = ["MEGASCALE_COORDINATOR_ADDRESS", "MEGASCALE_PORT"]
        found = map(resolver.megascale, names)
        return digest(repr([each and each.value.partition(":")[2] for each in found]))
    parts = [settings.text("TPU_MESH_CONTROLLER_PORT")]
    if source.startswith("TPU_PROCESS_ADDRESSES"):
        parts += re.findall(r":(\d+)\s*(?:,|$)", resolver.search.listed_text, re.MULTILINE)
    if len(set(hosts)) == len(hosts) and len(parts) == 1:  # Else these differ within the job.
        parts += map(settings.text, _SHARE_OF_HOST)
    return digest(repr(parts))


def run_id(settings: Settings) -> str:
    """TPUCLUSTER_RUN_ID, in a form that the wire neither cuts nor changes."""
    text = settings.run_id
    return text if fitted(text, 100) == text else f"{fitted(text, 80)} {digest(text)}"


@functools.cache
def token_of(pid: int) -> str:
    """A random name for this process. It is keyed by pid, so that a forked child gets its own."""
    return os.urandom(8).hex()


def note_of(problem: Problem, kind: NoteKind, rank: int | None) -> Note:
    return Note(
        kind=kind,
        ranks=() if rank is None else (rank,),
        host=socket.gethostname(),
        pid=os.getpid(),
        text=fitted(problem.message, LONGEST_TEXT),
        fix=fitted(problem.fix, LONGEST_TEXT),
        retryable=problem.retryable,
    )
