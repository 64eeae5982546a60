"""Checks of the metadata server, the cluster and the way to the coordinator."""

import shlex

from tpucluster._base.address import GrpcTarget
from tpucluster._base.text import quoted
from tpucluster._bringup.rollcall.ports import port_in_use_error
from tpucluster._detect.metadata import has_made_requests, read_instance_status
from tpucluster._doctor.host import HostFacts
from tpucluster._errors import MetadataError, NotOnTpuError, TpuClusterError
from tpucluster._host import paths, tcp
from tpucluster._host.finding import NO_CLUSTER, NO_TPU, ONLY_FOR_GRPC, Finding
from tpucluster._host.packages import installed_version, numbers
from tpucluster._host.tpu import clash_with_libtpu
from tpucluster._net import dns
from tpucluster._net.proxy import proxy_bypass, proxy_in_the_way

_DNS_SECONDS = 2.0
_FIRST_WITH_RANGES = (0, 12, 1)  # The oldest jaxlib that is known to read CIDR entries in no_proxy.


def check_metadata(host: HostFacts) -> Finding:
    if not host.resolver.on_tpu:
        return NO_TPU
    if host.settings.skips_metadata:
        return Finding("skip", "TPU_SKIP_MDS_QUERY is set")
    if isinstance(host.detection, MetadataError):
        return Finding.of(host.detection)
    if not has_made_requests(host.resolver.metadata):
        return Finding("skip", "detection did not need the metadata server")
    try:
        preempted = read_instance_status(host.resolver.metadata, "preempted") or ""
        event = read_instance_status(host.resolver.metadata, "maintenance-event") or "NONE"
    except MetadataError as error:
        return Finding.of(error, "warn")
    if preempted.upper() == "TRUE":
        fix = "Create the TPU again."
        return Finding("fail", "this VM is being preempted", fix, retryable=True)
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
    fix = host.settings.advice.make_name_resolve
    if not name.look_up(_DNS_SECONDS):
        message = f"DNS did not answer for {named} within {_DNS_SECONDS:g} s"
        return Finding("unknown", message, fix)
    if name.endpoints:
        return Finding("ok", f"{named} resolves")
    return Finding("fail", f"{named} does not resolve in DNS", fix, retryable=True)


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
        fix = f"ss -tlnp sport = :{port}"
        return Finding("unknown", f"not allowed to look at port {port}", fix)
    if tcp.listening_sockets(port):
        return Finding.of(port_in_use_error(port))
    return Finding.of(clash, "warn") if clash else Finding("ok", f"port {port} is free")


def check_proxy(host: HostFacts) -> Finding:
    if host.cluster is None or isinstance(host.coordinator, GrpcTarget):
        return ONLY_FOR_GRPC if host.cluster else NO_CLUSTER
    environ = host.settings.environ
    name = host.coordinator.host
    reads_ranges = numbers(installed_version("jaxlib")) >= _FIRST_WITH_RANGES
    variable = proxy_in_the_way(environ, name, reads_ranges=reads_ranges)
    if variable is None:
        return Finding("ok", "no proxy in the way")
    fix = f"export no_grpc_proxy={shlex.quote(proxy_bypass(environ, name)['no_grpc_proxy'])}"
    # Never the variable's value, which may hold a password.
    message = f"{variable} would send JAX's connection through a proxy"
    if host.settings.roll_call:
        return Finding("warn", f"{message}; the roll call bypasses it, JAX alone does not", fix)
    return Finding("fail", message, fix)
