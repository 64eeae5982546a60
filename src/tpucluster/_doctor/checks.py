"""The list of checks."""

from collections.abc import Callable
from functools import partial

from tpucluster._base.deadline import Deadline
from tpucluster._doctor.cluster_checks import (
    check_cluster,
    check_coordinator,
    check_metadata,
    check_port,
    check_proxy,
)
from tpucluster._doctor.host import HostFacts
from tpucluster._doctor.variable_checks import check_enable, check_variables
from tpucluster._host.finding import Finding, run_check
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
# The keys are the ids in --json, and so are public. Metadata comes early: its clock is running.
CHECKS: dict[str, Callable[[HostFacts], Finding]] = {
    "machine": lambda host: check_machine(host.settings),
    "metadata": check_metadata,
    "cluster": check_cluster,
    "variables": check_variables,
    "enable": check_enable,
    "jax": lambda host: check_jax(host.settings),
    "jaxlib": lambda host: check_jaxlib(host.settings),
    "libtpu": lambda host: check_libtpu(host.settings),
    "lock": lambda host: check_lock(host.settings),
    "chips": lambda host: check_chip_holders(host.settings),
    "proxy": check_proxy,
    "port": check_port,
    "coordinator": check_coordinator,
}


def examine(host: HostFacts) -> dict[str, Finding]:
    deadline = Deadline(_TOTAL_SECONDS)
    with host.resolver:
        return {name: run_check(partial(check, host), deadline) for name, check in CHECKS.items()}
