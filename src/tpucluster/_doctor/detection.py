"""Checks of the metadata server, the detected cluster, its coordinator and its variables."""

import contextlib
import re
import shlex
import sys
from collections.abc import Iterator

from tpucluster._detect.cluster import Cluster
from tpucluster._detect.libtpu_env import clash_with_libtpu
from tpucluster._detect.parsers import parse_bounds, parse_host_list
from tpucluster._detect.resolver import Resolver
from tpucluster._doctor.finding import NO_CLUSTER, NO_TPU, ONLY_FOR_GRPC, Finding, HostFacts
from tpucluster._errors import MetadataError, NotOnTpuError, TpuClusterError
from tpucluster._machine import paths
from tpucluster._machine.packages import installed_version, numbers
from tpucluster._machine.processes import listening_sockets
from tpucluster._metadata.client import read_instance_status
from tpucluster._net import dns
from tpucluster._net.proxy import proxy_bypass, proxy_in_the_way
from tpucluster._rollcall.channel import port_in_use_error
from tpucluster._settings import Sourced
from tpucluster._values.address import GrpcTarget
from tpucluster._values.text import counted, quoted

_DNS_SECONDS = 2.0
_FIRST_WITH_RANGES = (0, 12, 1)  # The oldest jaxlib that is known to read CIDR entries in no_proxy.


def check_metadata(host: HostFacts) -> Finding:
    if not host.resolver.on_tpu:
        return NO_TPU
    if host.settings.skips_metadata:
        return Finding("skip", "TPU_SKIP_MDS_QUERY is set")
    if isinstance(host.detection, MetadataError):
        return Finding.of(host.detection)
    if not host.resolver.has_asked_metadata:
        return Finding("skip", "detection did not need the metadata server")
    try:
        preempted = read_instance_status(host.resolver.metadata, "preempted") or ""
        event = read_instance_status(host.resolver.metadata, "maintenance-event") or "NONE"
    except MetadataError as error:
        return Finding.of(error, "warn")
    if preempted.upper() == "TRUE":
        return Finding(
            "fail", "this VM is being preempted", "Create the TPU again.", retryable=True
        )
    if event.upper() != "NONE":
        message = f"maintenance is under way: {quoted(event, 60)}"
        return Finding("warn", message, "Start the job once the host is back.")
    return Finding("ok", "reachable; no preemption or maintenance reported")


def check_cluster(host: HostFacts) -> Finding:
    cluster = host.detection
    if isinstance(cluster, NotOnTpuError):
        return NO_TPU
    if isinstance(cluster, MetadataError):
        return Finding("skip", "it needs the metadata server")
    if isinstance(cluster, TpuClusterError):
        return Finding.of(cluster)
    return Finding(
        "ok",
        f"{cluster.environment}: process {cluster.process_id} ({cluster.sources['process_id']}) "
        f"of {cluster.num_processes} ({cluster.sources['num_processes']})",
    )


def check_coordinator(host: HostFacts) -> Finding:
    if host.cluster is None or isinstance(host.coordinator, GrpcTarget):
        return ONLY_FOR_GRPC if host.cluster else NO_CLUSTER
    named = f"{host.coordinator} ({host.cluster.sources['coordinator_address']})"
    name = dns.Name(host.coordinator)
    if not name.look_up(_DNS_SECONDS):
        message = f"DNS did not answer for {named} within {_DNS_SECONDS:g} s"
        return Finding("unknown", message, host.settings.advice.make_name_resolve)
    if name.endpoints:
        return Finding("ok", f"{named} resolves")
    return Finding(
        "fail",
        f"{named} does not resolve in DNS",
        host.settings.advice.make_name_resolve,
        retryable=True,
    )


def check_port(host: HostFacts) -> Finding:
    if host.cluster is None or isinstance(host.coordinator, GrpcTarget):
        return ONLY_FOR_GRPC if host.cluster else NO_CLUSTER
    clash = clash_with_libtpu(host.coordinator, host.settings)
    if host.cluster.process_id != 0:
        return Finding.of(clash, "warn") if clash else Finding("skip", "only process 0 listens")
    if host.cluster.num_processes == 1 and host.resolver.explicit.leaves_port_open:
        return Finding("ok", "a job of one process takes a free port")
    port = host.coordinator.port or 0
    # Looked up, not bound: a job that is starting this moment must find the port free.
    if paths.read(paths.PROC / "net/tcp") is None:
        return Finding(
            "unknown", f"not allowed to look at port {port}", f"ss -tlnp sport = :{port}"
        )
    if listening_sockets(port):
        return Finding.of(port_in_use_error(port))
    return Finding.of(clash, "warn") if clash else Finding("ok", f"port {port} is free")


def check_proxy(host: HostFacts) -> Finding:
    if host.cluster is None or isinstance(host.coordinator, GrpcTarget):
        return ONLY_FOR_GRPC if host.cluster else NO_CLUSTER
    environ, name = host.settings.environ, host.coordinator.host
    reads_ranges = numbers(installed_version("jaxlib")) >= _FIRST_WITH_RANGES
    variable = proxy_in_the_way(environ, name, reads_ranges=reads_ranges)
    if variable is None:
        return Finding("ok", "no proxy in the way")
    fix = f"export no_grpc_proxy={shlex.quote(proxy_bypass(environ, name)['no_grpc_proxy'])}"
    # Never the variable's value, which may hold a password.
    message = f"{variable} would send JAX's connection through a proxy"
    if host.settings.flag("TPUCLUSTER_ROLL_CALL", default=True):
        return Finding("warn", f"{message}; the roll call bypasses it, JAX alone does not", fix)
    return Finding("fail", message, fix)


def check_variables(host: HostFacts) -> Finding:
    settings = host.settings
    settings.flag("TPUCLUSTER_ROLL_CALL", default=True)
    settings.seconds("TPUCLUSTER_TIMEOUT", default=300)
    settings.check()
    if settings.flag("TPUCLUSTER_DISABLE", default=False):
        return Finding(
            "warn", "TPUCLUSTER_DISABLE turns tpucluster off", "unset TPUCLUSTER_DISABLE"
        )
    cluster, resolver = host.cluster, host.resolver
    if cluster is None:
        return NO_CLUSTER
    problems = list(_port_problems(resolver))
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
        return Finding(
            "ok", "TPUCLUSTER_ENABLE is off, so only install() and `tpucluster run` hook JAX"
        )
    if host.settings.flag("TPUCLUSTER_DISABLE", default=False):
        message = "TPUCLUSTER_ENABLE is not in effect, because TPUCLUSTER_DISABLE wins"
        return Finding("warn", message, "unset TPUCLUSTER_DISABLE")
    # Only Python's start-up imports that module into the doctor.
    if getattr(sys.modules.get("tpucluster._jax.activation"), "is_enabled", False):
        return Finding(
            "ok", "TPUCLUSTER_ENABLE is in effect: every process that imports JAX is hooked"
        )
    return Finding(
        "warn",
        "TPUCLUSTER_ENABLE is not in effect, because this Python has not read tpucluster.pth",
        "Install tpucluster without --target, or start the job with `tpucluster run`.",
    )


def _port_problems(resolver: Resolver) -> Iterator[str]:
    port = resolver.explicit.port_variable
    if port and port.value != str(resolver.coordinator.value.port):
        yield f"{port.source} is {quoted(port.value)}, but JAX_COORDINATOR_ADDRESS has another"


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
            if (product := parse_bounds(bounds.value)) not in sizes:
                yield f"{listed}, but {bounds.source} {quoted(bounds.value)} makes {product}"
        except ValueError as error:
            yield f"{bounds.source} is {quoted(bounds.value)}: {error}"
    kind = None if own_bounds else _platform_value(resolver, "ACCELERATOR_TYPE")
    if kind and (expected := _hosts_of(kind.value)) and sizes.isdisjoint(expected):
        has = counted(max(expected), "host")
        yield f"{listed}, but a {quoted(kind.value)} ({kind.source}) has {has}"


def _platform_value(resolver: Resolver, key: str) -> Sourced[str] | None:
    if found := resolver.settings.first(f"TPU_{key}"):
        return found
    tpu_env = resolver.tpu_env if resolver.has_asked_metadata else {}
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
