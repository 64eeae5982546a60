"""The list of checks, and running them so that no one of them can stop or stall the rest."""

import functools
from collections.abc import Callable

from tpucluster._doctor import detection
from tpucluster._doctor import host as host_checks
from tpucluster._doctor.finding import Finding, HostFacts
from tpucluster._errors import TpuClusterError
from tpucluster._settings import Settings
from tpucluster._threads import call_within
from tpucluster._values.deadline import Deadline

_TOTAL_SECONDS = 7.5
_ONE_CHECK_SECONDS = 5.5
_SHORTEST_SECONDS = 0.05
_TPU_CHECKS = ("machine", "lock", "chips", "jax", "jaxlib", "libtpu")

# The keys are the ids in --json, and so are public. Metadata comes early: its clock is running.
CHECKS: dict[str, Callable[[HostFacts], Finding]] = {
    "machine": host_checks.check_machine,
    "metadata": detection.check_metadata,
    "cluster": detection.check_cluster,
    "variables": detection.check_variables,
    "enable": detection.check_enable,
    "jax": host_checks.check_jax,
    "jaxlib": host_checks.check_jaxlib,
    "libtpu": host_checks.check_libtpu,
    "lock": host_checks.check_lock,
    "chips": host_checks.check_chip_holders,
    "proxy": detection.check_proxy,
    "port": detection.check_port,
    "coordinator": detection.check_coordinator,
}


def examine(host: HostFacts) -> dict[str, Finding]:
    deadline = Deadline(_TOTAL_SECONDS)
    with host.resolver:
        return {name: _run(check, host, deadline) for name, check in CHECKS.items()}


def examine_tpu(settings: Settings) -> dict[str, Finding]:
    """What is wrong on this host that would keep libtpu from starting. It asks no server."""
    host, deadline = HostFacts(settings), Deadline(_ONE_CHECK_SECONDS)
    findings = {name: _run(CHECKS[name], host, deadline) for name in _TPU_CHECKS}
    return {
        name: found
        for name, found in findings.items()
        if found.status == "fail" or (name, found.status) == ("libtpu", "warn")
    }


def _run(check: Callable[[HostFacts], Finding], host: HostFacts, deadline: Deadline) -> Finding:
    try:
        seconds = deadline.allow(_ONE_CHECK_SECONDS, at_least=_SHORTEST_SECONDS)
        return call_within(seconds, functools.partial(check, host))
    except TpuClusterError as error:
        return Finding.of(error)
    except TimeoutError:
        return Finding("unknown", "the check ran out of time", "Run the doctor again.")
    except Exception as error:
        message = f"the check crashed: {type(error).__name__}: {error}"
        return Finding("unknown", message, "Report this to tpucluster's maintainers.")
