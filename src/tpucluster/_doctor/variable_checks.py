"""Checks that the variables are well formed, in effect and in agreement."""

import contextlib
import re
import sys
from collections.abc import Iterator

from tpucluster._base import variables
from tpucluster._base.sourced import Sourced
from tpucluster._base.text import counted, quoted
from tpucluster._detect.cluster import Cluster
from tpucluster._detect.metadata import has_made_requests
from tpucluster._detect.parsers import parse_bounds, parse_host_list
from tpucluster._detect.resolver import Resolver
from tpucluster._doctor.host import HostFacts
from tpucluster._host.finding import NO_CLUSTER, Finding

_ENABLE = "unset TPUCLUSTER_DISABLE"


def check_variables(host: HostFacts) -> Finding:
    settings = host.settings
    variables.require_well_formed(settings)
    if misspelt := dict(variables.misspelt(settings)):
        message = " ".join(map(str, misspelt.values()))
        return Finding("warn", message, "Correct the name, or unset the variable.")
    if settings.flag("TPUCLUSTER_DISABLE", default=False):
        return Finding("warn", "TPUCLUSTER_DISABLE turns tpucluster off", _ENABLE)
    cluster = host.cluster
    resolver = host.resolver
    if cluster is None:
        return NO_CLUSTER
    problems = []
    port = resolver.explicit.port_variable
    if port and port.value != str(host.coordinator.port):
        given = f"{port.source} is {quoted(port.value)}"
        problems.append(f"{given}, but JAX_COORDINATOR_ADDRESS has another")
    if cluster.hosts:
        problems += resolver.search.passed_over
        problems += [*_rank_problems(cluster, resolver), *_size_problems(cluster, resolver)]
    if not problems:
        return Finding("ok", "no contradictions")
    fix = "Correct or unset whichever is wrong; one may be left over from another TPU."
    return Finding("warn", "; ".join(problems), fix)


def check_enable(host: HostFacts) -> Finding:
    """Whether a plain `python train.py` is hooked here."""
    if not host.settings.flag("TPUCLUSTER_ENABLE", default=False):
        return Finding("ok", "TPUCLUSTER_ENABLE is off: only install() and `run` hook JAX")
    if host.settings.flag("TPUCLUSTER_DISABLE", default=False):
        message = "TPUCLUSTER_ENABLE is not in effect, because TPUCLUSTER_DISABLE wins"
        return Finding("warn", message, _ENABLE)
    # Only Python's start-up imports that module into the doctor.
    if getattr(sys.modules.get("tpucluster._startup.activation"), "is_enabled", False):
        return Finding("ok", "TPUCLUSTER_ENABLE is in effect: every import of JAX is hooked")
    return Finding(
        "warn",
        "TPUCLUSTER_ENABLE is not in effect, because this Python has not read tpucluster.pth",
        "Install tpucluster without --target, or start the job with `tpucluster run`.",
    )


def _rank_problems(cluster: Cluster, resolver: Resolver) -> Iterator[str]:
    rank = cluster.process_id_in_slice
    shares_hosts = len(set(cluster.hosts)) < len(cluster.hosts)
    if rank is None or shares_hosts or resolver.slice_list.rank_variables == ():
        return
    for name in ("TPU_WORKER_ID", "CLOUD_TPU_TASK_ID"):
        value = resolver.settings.text(name)
        if value and value.lstrip("+0") != str(rank).lstrip("0"):
            yield f"{name} is {quoted(value)}, but {resolver.rank_in_slice.source} is {rank}"


def _size_problems(cluster: Cluster, resolver: Resolver) -> Iterator[str]:
    hosts, source, rank_variables = resolver.slice_list
    listed = f"{source} lists {counted(len(hosts), 'process')}"
    slices = cluster.num_slices or 1
    if cluster.num_processes != len(hosts) * slices:
        given = f"{cluster.sources['num_processes']} is {cluster.num_processes}"
        yield f"{given}, but {listed} for {counted(slices, 'slice')}"
    if rank_variables == ():
        return  # Running one process alone on a pod is deliberate.
    sizes = {len(hosts), len(set(hosts))}
    with contextlib.suppress(ValueError):
        names = set(parse_host_list(resolver.settings.text("TPU_WORKER_HOSTNAMES")))
        if names != {"localhost"} and len(names) not in sizes:
            yield f"{listed}, but TPU_WORKER_HOSTNAMES has {counted(len(names), 'host')}"
    own_bounds = resolver.settings.first("TPU_PROCESS_BOUNDS")
    if bounds := own_bounds or _platform_value(resolver, "HOST_BOUNDS"):
        try:
            product = parse_bounds(bounds.value)
            if product not in sizes:
                yield f"{listed}, but {bounds.source} {quoted(bounds.value)} makes {product}"
        except ValueError as error:
            yield f"{bounds.source} is {quoted(bounds.value)}: {error}"
    kind = None if own_bounds else _platform_value(resolver, "ACCELERATOR_TYPE")
    expected = _hosts_of(kind.value) if kind else set()
    if kind and expected and sizes.isdisjoint(expected):
        has = counted(max(expected), "host")
        yield f"{listed}, but a {quoted(kind.value)} ({kind.source}) has {has}"


def _platform_value(resolver: Resolver, key: str) -> Sourced[str] | None:
    if found := resolver.settings.first(f"TPU_{key}"):
        return found
    tpu_env = resolver.tpu_env if has_made_requests(resolver.metadata) else {}
    value = tpu_env.get(key) or tpu_env.get(f"TPU_{key}")
    return Sourced(value, f"{key} in metadata tpu-env") if value else None


def _hosts_of(accelerator_type: str) -> set[int]:
    """The numbers of hosts that this type can have; empty for a type that we do not know."""
    parts = re.fullmatch(r"(\w+)-([0-9]{1,6})", accelerator_type.lower())
    family, size = (parts[1], int(parts[2])) if parts else ("", 0)
    if family in ("v2", "v3", "v4", "v5p", "tpu7x"):
        return {max(1, size // 8)}
    if family in ("v5litepod", "v6e"):
        return {1, 2} if size == 8 else {max(1, size // 4)}
    return set()
