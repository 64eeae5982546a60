"""The list of checks, and running them so that no one of them can stop or stall the rest."""

from collections.abc import Callable
from dataclasses import replace

from tpucluster._base.deadline import Deadline
from tpucluster._base.settings import Settings
from tpucluster._base.threads import call_within
from tpucluster._doctor.cluster_checks import (
    check_cluster,
    check_coordinator,
    check_metadata,
    check_port,
    check_proxy,
)
from tpucluster._doctor.host import HostFacts
from tpucluster._doctor.variable_checks import check_enable, check_variables
from tpucluster._errors import TpuClusterError
from tpucluster._failure import runtime_errors
from tpucluster._host.finding import Finding
from tpucluster._host.package_checks import (
    check_jax,
    check_jaxlib,
    check_libtpu,
)
from tpucluster._host.tpu_checks import (
    check_chip_holders,
    check_lock,
    check_machine,
)

_TOTAL_SECONDS = 7.5
_ONE_CHECK_SECONDS = 5.5
_SHORTEST_SECONDS = 0.05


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
