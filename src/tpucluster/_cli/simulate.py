"""tpucluster simulate: an emulated pod, with a fault of your choice."""

import argparse
import collections
import re
from typing import Any

from tpucluster._base.text import aligned, counted, printable, quoted
from tpucluster._cli.job_faults import (
    JOB_FAULTS,
    show_job_fault,
)
from tpucluster._errors import ConfigurationError, Problem
from tpucluster._host.packages import installed_version
from tpucluster.testing import Fault, HostResult, Pod, PodResult
from tpucluster.testing._host import trouble_of
from tpucluster.testing._metadata_server import check_number

_POD_FAULTS = ("missing", "late", "duplicate", "port-taken")
_SYMPTOMS = {
    "refuse": "refuse connections",
    "reset": "reset connections",
    "silent": "never answer",
    "drip": "send a byte a second",
    "truncate": "cut replies short",
    "slow": "take 3 s to answer",
}
_MOST_PROCESSES = 64  # Each takes about 150 MiB.
_TAIL_LINES = 6
_CPP_STACK = re.compile(r" +@ |\*\*\* |$")


def simulate(options: argparse.Namespace) -> int:
    shape = {"hosts": options.hosts, "slices": options.slices, "environment": options.environment}
    size = Pod(**shape).size
    if size > _MOST_PROCESSES:
        cause = f"--hosts and --slices make {size} JAX processes."
        raise ConfigurationError(cause, fix=f"Use at most {_MOST_PROCESSES}.")
    command = options.command[options.command[:1] == ["--"] :]
    if options.module is not None:
        command = ["-m", *options.module, *options.command]
    victim = size - 1 if options.fault_host is None else options.fault_host
    fault, trouble = _trouble(options, victim, size)
    timeout = options.timeout or (10 if options.fault in _POD_FAULTS else 60)
    pod = Pod(**shape, **fault, stock=options.stock, timeout=timeout)
    slices = f"{size // options.hosts} slices of " * (size > options.hosts)
    print(
        f"Emulating {slices}a v4-{8 * options.hosts} on {options.environment[:3].upper()}: "
        f"{counted(size, 'process')} of JAX {installed_version('jax')} on the CPU, "
        f"{'without' if options.stock else 'with'} tpucluster.\nFault: {trouble}.\n",
        flush=True,
    )
    if options.fault in JOB_FAULTS:
        return show_job_fault(pod, options.fault, victim, options.fault_seconds or 5)
    with pod:
        result = pod.run(command)
    if command:
        _print_outputs(result)
    print(aligned([("host", "rank", "retries", "time", ""), *map(_row, result.hosts)]), end="\n\n")
    _print_failures(result)
    connected = sum(host.connected for host in result.hosts)
    if not result.ok:
        cause = "its program failed" if connected == size else "the pod did not come up"
        print(f"FAILED: {connected} of {size} hosts connected, and {cause}.")
        return 1
    total = "" if command else f", and the sum across them is {result.hosts[0].total}, as expected"
    print(f"OK: {connected} of {size} hosts connected{total}.")
    return 0


def _trouble(options: argparse.Namespace, host: int, size: int) -> tuple[dict[str, Any], str]:
    """Pod's arguments for the chosen fault, and its description."""
    kind = options.fault
    seconds = options.fault_seconds
    if kind == "none":
        return {}, "none"
    if kind == "port-taken":
        return {"port_taken": True}, "another program holds the coordinator's port"
    if kind in (*_POD_FAULTS, *JOB_FAULTS) and size < 2:
        raise ConfigurationError(f"--fault is {quoted(kind)} with one host.", fix="Use --hosts 2.")
    if kind in JOB_FAULTS:
        check_number("--fault-host", host, 0, size - 1, whole=True)
        if options.command or options.module is not None:
            raise ConfigurationError(f"--fault {kind} runs a script of its own.", fix="Give none.")
        if kind == "restart" and options.stock:
            raise ConfigurationError("JAX alone has no restart.", fix="Use --fault kill --stock.")
        return {}, f"host {host} {JOB_FAULTS[kind]}"
    if kind == "missing":
        return {"missing": [host]}, f"host {host} never starts"
    if kind == "late":
        return {"late": {host: seconds or 5}}, f"host {host} is {seconds or 5:g} s late"
    if kind == "duplicate":
        other = host - 1 if host else 1
        return {"duplicate": {host: other}}, f"host {host} is given host {other}'s id"
    count = options.fault_count
    rate = options.fault_rate
    key = options.fault_key
    if seconds is None and count is None and rate is None:
        seconds = 1
    try:
        fault = Fault(kind, seconds=seconds, count=count, rate=rate, key=key)
    except ConfigurationError as error:
        others = f"--fault also takes {', '.join([*_POD_FAULTS, *JOB_FAULTS])} and none."
        problem = Problem.of(error)
        raise ConfigurationError(problem.message, fix=f"{problem.fix} {others}") from None
    limits = [
        f"the metadata servers {_SYMPTOMS.get(kind, f'answer {kind}')}",
        "" if key is None else f"on {quoted(key)}",
        "" if rate is None else f"on {rate:.0%} of requests",
        "" if count is None else f"for {counted(count, 'request')}",
        "" if seconds is None else f"for the first {seconds:g} s",
    ]
    return {"fault": fault}, " ".join(filter(None, limits))


def _row(host: HostResult) -> tuple[str, ...]:
    rank = str(host.process_id) if host.connected else "-"
    seconds = "-" if host.seconds is None else f"{host.seconds:.2f} s"
    return (host.address, rank, str(host.retries), seconds, _problem(host))


def _problem(host: HostResult) -> str:
    return printable(host.error_type) if host.error_type else trouble_of(host)


def _print_outputs(result: PodResult) -> None:
    for host in result.hosts:
        for line in host.output.splitlines():
            print(f"[host {host.host}] {printable(line.expandtabs(), 2000)}")
    print()


def _print_failures(result: PodResult) -> None:
    """One example of each kind of failure."""
    kinds = collections.defaultdict(list)
    for host in result.hosts:
        kinds[_problem(host)].append(host)
    for problem, (host, *others) in kinds.items():
        said = [line for line in host.output.splitlines() if not _CPP_STACK.match(line)]
        text = host.error or host.traceback or "\n".join(said[-_TAIL_LINES:])
        if problem and text:
            also = f" (and {counted(len(others), 'other')})" if others else ""
            lines = "\n".join(printable(line, 500) for line in text.splitlines())
            print(f"Host {host.host}{also}:\n{problem}: {lines}\n")
