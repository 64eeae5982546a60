"""The checks, and running them so that no one of them can stop or stall the rest."""

import contextlib
import importlib.metadata
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tpucluster import _variables
from tpucluster._advice import own_command
from tpucluster._detect.cluster import Cluster
from tpucluster._detect.libtpu_env import clash_with_libtpu
from tpucluster._detect.parsers import parse_bounds, parse_host_list
from tpucluster._detect.resolver import Resolver
from tpucluster._doctor.finding import NO_CLUSTER, NO_TPU, ONLY_FOR_GRPC, Finding
from tpucluster._doctor.host import HostFacts
from tpucluster._errors import MetadataError, NotOnTpuError, TpuClusterError
from tpucluster._machine import paths, processes, runtime_errors, tpu
from tpucluster._machine.packages import LIBTPU_PACKAGES, installed_version, numbers, same_release
from tpucluster._metadata import has_made_requests, read_instance_status
from tpucluster._net import dns
from tpucluster._net.proxy import proxy_bypass, proxy_in_the_way
from tpucluster._rollcall.ports import port_in_use_error
from tpucluster._settings import Settings
from tpucluster._threads import call_within
from tpucluster._values.address import GrpcTarget
from tpucluster._values.deadline import Deadline
from tpucluster._values.sourced import Sourced
from tpucluster._values.text import counted, quoted

_MOST_HOLDERS_NAMED = 4
_OLDEST_JAX = "0.4.23"
_ENABLE = "unset TPUCLUSTER_DISABLE"
_DNS_SECONDS = 2.0
_FIRST_WITH_RANGES = (0, 12, 1)  # The oldest jaxlib that is known to read CIDR entries in no_proxy.
_TOTAL_SECONDS = 7.5
_ONE_CHECK_SECONDS = 5.5
_SHORTEST_SECONDS = 0.05


def check_machine(host: HostFacts) -> Finding:
    if not host.chips:
        if host.resolver.on_tpu and not tpu.legacy_node(host.settings):
            message = "no TPU chips on the PCI bus, but JAX_FORCE_TPU_INIT is set"
            return Finding("warn", message, "unset JAX_FORCE_TPU_INIT")
        return Finding.of(tpu.no_tpu(host.settings))
    chips = f"TPU VM with {counted(len(host.chips), f'{host.chips[0].name} chip')}"
    nodes = tpu.device_nodes()
    if not nodes:
        runtime = host.chips[0].runtime
        image = f"--version={runtime}" if runtime else "Google's OS image for this TPU"
        return Finding(
            "fail",
            f"{chips}, but no /dev/accel* or /dev/vfio/N device nodes",
            "Pass them to the container: docker run --privileged, or on GKE request "
            f"google.com/tpu. Outside one, create the VM with {image}, which has the driver.",
        )
    if locked := [str(node) for node in nodes if not os.access(node, os.R_OK | os.W_OK)]:
        fix = shlex.join(["sudo", "chmod", "a+rw", *locked])
        return Finding("fail", f"{chips}, but this user may not open {locked[0]}", fix)
    return Finding("ok", f"{chips} and {counted(len(nodes), 'device node')}")


def check_lock(host: HostFacts) -> Finding:
    path = shlex.quote(str(paths.LIBTPU_LOCK))
    try:
        file = os.stat(paths.LIBTPU_LOCK)
    except FileNotFoundError:
        return Finding("ok", "no libtpu lock file") if host.resolver.on_tpu else NO_TPU
    except OSError:
        file = None
    if file is None or paths.read(paths.PROC / "locks") is None:
        return Finding("unknown", f"not allowed to look at who holds {path}", f"sudo lsof {path}")
    holder, matters = tpu.lock_holder(), tpu.libtpu_takes_lock(host.settings)
    unused = "" if matters else " (with these variables, libtpu takes no lock)"
    if holder is not None and holder.pid == os.getpid():
        return Finding("ok", f"this process holds {path}")
    if holder is not None:
        held = tpu.held_lock(holder)
        return Finding("fail" if matters else "warn", held.cause + unused, held.fix, retryable=True)
    if (may_reopen := tpu.may_reopen_lock(file)) and file.st_uid == os.geteuid():
        return Finding("ok", f"{path} is stale but yours, which is harmless")
    stale = f"{path} is stale, and belongs to user {processes.user_name(file.st_uid)}"
    if matters and not may_reopen:
        message = f'{stale}: nothing runs, yet libtpu will say "already in use"'
        return Finding("fail", message, f"sudo rm {path}")
    message = f"{stale}: it blocks users who cannot open it{unused}"
    return Finding("warn", message, f"sudo rm {path}")


def check_chip_holders(host: HostFacts) -> Finding:
    nodes = [str(node) for node in tpu.device_nodes()]
    if not nodes or not host.chips:
        return Finding("skip", "no device nodes")
    holders = processes.holders_of(nodes)
    if others := [process for process in holders.visible if process.pid != os.getpid()]:
        named = others[:_MOST_HOLDERS_NAMED]
        rest = len(others) - len(named)
        more = f" and {rest} more" if rest else ""
        return Finding(
            "fail",
            f"the chips are in use by {', '.join(map(str, named))}{more}",
            own_command("stop") if rest else "; ".join(map(processes.Process.kill_command, named)),
            retryable=True,
        )
    lsof, hidden = shlex.join(["sudo", "lsof", *nodes]), counted(holders.hidden, "process")
    if holders.hidden:
        return Finding("unknown", f"no visible holder, but not allowed to look at {hidden}", lsof)
    if reason := processes.why_some_are_unlisted():
        fix = f"Run this as root on the host, or there: {lsof}"
        return Finding("unknown", f"no visible holder, but {reason}", fix)
    return Finding("ok", "no process has the chips open")


def check_jax(host: HostFacts) -> Finding:
    version = installed_version("jax")
    if not version:
        return Finding("fail", "jax is not installed", _pip("jax[tpu]"))
    oldest = max([_OLDEST_JAX, *(chip.first_jax for chip in host.chips)], key=numbers)
    if numbers(version) < numbers(oldest):
        user = f"{host.chips[0].name} chips" if oldest != _OLDEST_JAX else "tpucluster"
        message = f"jax {version} is too old for {user}: {oldest} is the first that works"
        return Finding("fail", message, _pip("--upgrade", "jax[tpu]"))
    return Finding("ok", f"jax {version}")


def check_jaxlib(host: HostFacts) -> Finding:
    jax, version = installed_version("jax"), installed_version("jaxlib")
    if not jax:
        return Finding("skip", "jax is not installed")
    if not version:
        return Finding("fail", "jaxlib is not installed", _reinstall(jax))
    pin = _pin_of("jaxlib")
    fits = pin.specifier.contains(version, prereleases=True) if pin else same_release(jax, version)
    if not fits:
        wanted = f"{pin.name}{pin.specifier}" if pin else "the same release"
        return Finding("fail", f"jaxlib {version}, but jax {jax} needs {wanted}", _reinstall(jax))
    return Finding("ok", f"jaxlib {version}")


def check_libtpu(host: HostFacts) -> Finding:
    jax = installed_version("jax")
    pin = _pin_of(*LIBTPU_PACKAGES) if jax else None
    version = installed_version(*([pin.name] if pin else []), *LIBTPU_PACKAGES)
    if not version and (custom := host.settings.text("TPU_LIBRARY_PATH")):
        message = f"no libtpu package, and TPU_LIBRARY_PATH ({custom}) has no version to check"
        return Finding("unknown", message, _reinstall(jax))
    if not version and not host.chips:
        return Finding("skip", "libtpu is not installed, and there are no chips to need it")
    if not version:
        return Finding("fail", "libtpu is not installed", _reinstall(jax))
    if pin and not pin.specifier.contains(version, prereleases=True):
        # A newer libtpu often works; an older one lacks what jaxlib calls.
        pinned = max(numbers(each.version) for each in pin.specifier)
        is_newer = installed_version(pin.name) and numbers(version) > pinned
        message = f"libtpu {version}, but jax {jax} pins {pin.name}{pin.specifier}"
        return Finding("warn" if is_newer else "fail", message, _reinstall(jax))
    return Finding("ok", f"libtpu {version}")


def _pin_of(*packages: str) -> Requirement | None:
    """What the installed jax, with its tpu extra, asks of the first of these that it names."""
    pins = {
        canonicalize_name(pin.name): pin
        for pin in map(Requirement, importlib.metadata.requires("jax") or [])
        if pin.specifier and (pin.marker is None or pin.marker.evaluate({"extra": "tpu"}))
    }
    return next(filter(None, map(pins.get, map(canonicalize_name, packages))), None)


def _reinstall(jax: str) -> str:
    if not jax:
        return _pip("jax[tpu]")
    command = _pip(f"jax[tpu]=={jax}")
    if _pin_of("libtpu-nightly"):
        command += "  # with the -f link for libtpu-nightly from that JAX's install guide"
    return command


def _pip(*arguments: str) -> str:
    return shlex.join([sys.executable, "-m", "pip", "install", *arguments])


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
    name, fix = dns.Name(host.coordinator), host.settings.advice.make_name_resolve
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
    if processes.listening_sockets(port):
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
    if host.settings.roll_call:
        return Finding("warn", f"{message}; the roll call bypasses it, JAX alone does not", fix)
    return Finding("fail", message, fix)


def check_variables(host: HostFacts) -> Finding:
    settings = host.settings
    _variables.require_well_formed(settings)
    if misspelt := dict(_variables.misspelt(settings)):
        message = " ".join(map(str, misspelt.values()))
        return Finding("warn", message, "Correct the name, or unset the variable.")
    if settings.flag("TPUCLUSTER_DISABLE", default=False):
        return Finding("warn", "TPUCLUSTER_DISABLE turns tpucluster off", _ENABLE)
    cluster, resolver = host.cluster, host.resolver
    if cluster is None:
        return NO_CLUSTER
    problems, port = [], resolver.explicit.port_variable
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
    if getattr(sys.modules.get("tpucluster._jax.activation"), "is_enabled", False):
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


# The keys are the ids in --json, and so are public. Metadata comes early: its clock is running.
CHECKS: dict[str, Callable[[HostFacts], Finding]] = {
    "machine": check_machine,
    "metadata": check_metadata,
    "cluster": check_cluster,
    "variables": check_variables,
    "enable": check_enable,
    "jax": check_jax,
    "jaxlib": check_jaxlib,
    "libtpu": check_libtpu,
    "lock": check_lock,
    "chips": check_chip_holders,
    "proxy": check_proxy,
    "port": check_port,
    "coordinator": check_coordinator,
}


def examine(host: HostFacts) -> dict[str, Finding]:
    deadline = Deadline(_TOTAL_SECONDS)
    with host.resolver:
        return {name: _run(check, host, deadline) for name, check in CHECKS.items()}


def examine_tpu(settings: Settings, error: str) -> list[Finding]:
    """What on this host can explain that error of libtpu's start."""
    host = HostFacts(settings)
    deadline = Deadline(_ONE_CHECK_SECONDS)
    findings = {name: _run(CHECKS[name], host, deadline) for name in ("machine", "lock", "chips")}
    faults = [found for found in findings.values() if found.status == "fail"]
    if runtime_errors.points_at_versions(error):
        versions = (_run(CHECKS[name], host, deadline) for name in ("jax", "jaxlib", "libtpu"))
        faults += [found for found in versions if found.status in ("warn", "fail")]
    has_unseen_holder = findings["chips"].status == "unknown" and not faults
    if has_unseen_holder and runtime_errors.says_chips_are_busy(error):
        return [replace(findings["chips"], retryable=True)]
    return faults


def _run(check: Callable[[HostFacts], Finding], host: HostFacts, deadline: Deadline) -> Finding:
    try:
        seconds = deadline.allow(_ONE_CHECK_SECONDS, at_least=_SHORTEST_SECONDS)
        return call_within(seconds, lambda: check(host))
    except TpuClusterError as error:
        return Finding.of(error)
    except TimeoutError:
        return Finding("unknown", "the check ran out of time", "Run the doctor again.")
    except Exception as error:
        message = f"the check crashed: {type(error).__name__}: {error}"
        return Finding("unknown", message, "Report this to tpucluster's maintainers.")
