"""What a roll call that failed, or is taking long, says to the user."""

from collections.abc import Iterator, Mapping

from tpucluster import _errors as errors
from tpucluster._errors import Problem, TpuClusterError
from tpucluster._machine import dns
from tpucluster._rollcall.messages import Absent, Conflict, Hello, Release, TimedOut
from tpucluster._rollcall.naming import as_absent
from tpucluster._rollcall.peer import Status, Unreachable
from tpucluster._rollcall.plan import Plan
from tpucluster._values.text import counted

_SYMPTOMS = {
    "dns": "its name has no DNS record",
    "refused": "the connection is refused, so nothing listens there",
    "dropped": "packets to it are dropped",
    "unresponsive": "something accepts connections there but does not answer the roll call",
}
_WITHOUT_ROLL_CALL = "If the port is reached only through a proxy, set TPUCLUSTER_ROLL_CALL=0."


def describe_wait(plan: Plan, status: Status) -> str:
    if isinstance(status, Unreachable):
        return f"still waiting for process 0 at {plan.coordinator}: {_SYMPTOMS[status.reason]}"
    names = plan.names.list(status)
    return f"still waiting for {status.total} of {plan.hello.count} processes: {names}"


def failure(plan: Plan, outcome: TimedOut | Conflict | Unreachable) -> TpuClusterError:
    if isinstance(outcome, TimedOut):
        return _missing(plan, outcome.absent)
    if isinstance(outcome, Conflict):
        return _conflict(plan, outcome)
    if outcome.reason == "dns":
        return dns.unresolved_error(plan.coordinator, plan.deadline.seconds, plan.advice)
    return _unreachable(plan, outcome)


def reservations(plan: Plan, release: Release, libtpus: Mapping[int, str]) -> Iterator[Problem]:
    """What is amiss with a roll call that let JAX start."""
    if release.abandoned:
        yield Problem(
            f"going on without the roll call, because JAX itself is using {plan.coordinator}: some "
            "process runs without tpucluster, or that is an earlier run's coordinator. A missing "
            "host will not be named."
        )
    if different := {rank: v or "(none)" for rank, v in libtpus.items() if v != plan.hello.libtpu}:
        versions = " or ".join(sorted(set(different.values()))[:3])
        yield Problem(
            f"this host has libtpu {plan.hello.libtpu or '(none)'}, but there is libtpu {versions} "
            f"on {plan.names.list(as_absent(different))}.",
            "Install the same one on every host.",
        )


def _missing(plan: Plan, absent: Absent) -> TpuClusterError:
    names = plan.names
    ranks = names.ranks(absent)
    # Another host's time-out may have ended the wait before ours.
    seconds = round(min(plan.deadline.elapsed(), plan.deadline.seconds), 1)
    note = ""
    if absent.gave_up:
        note = f"{counted(absent.gave_up, 'process')} had checked in, but timed out earlier."
    elif plan.hello.rank == 0 and absent.total == plan.hello.count - 1:
        note = (
            "Only process 0 checked in. If the others did start, their own errors say why they "
            f"could not reach {plan.coordinator}."
        )
    return errors.HostsMissingError(
        f"{absent.total} of {plan.hello.count} processes did not start within {seconds:g} s.",
        f"Missing: {names.list(absent)}",
        note,
        plan.advice.start_every_host,
        missing_ranks=ranks,
        missing_hosts=tuple(filter(None, map(names.host, ranks))),
    )


def _unreachable(plan: Plan, outcome: Unreachable) -> TpuClusterError:
    who = "Process 0 could not reach itself" if plan.hello.rank == 0 else "Process 0 was not found"
    if outcome.reason == "dropped":
        fixes = [
            f"Check that its host is up and that the firewall allows TCP port "
            f"{plan.coordinator.port}, or set JAX_COORDINATOR_PORT on every host to one it allows. "
            + _WITHOUT_ROLL_CALL
        ]
    elif plan.hello.rank == 0:
        fixes = [f"It listens on {plan.bind}; check that the coordinator address leads there."]
    elif outcome.reason == "unresponsive":
        fixes = [
            "Read process 0's log: it has frozen, or another program holds its port. "
            + _WITHOUT_ROLL_CALL
        ]
    elif outcome.seen_before:
        fixes = ["It was there earlier, and has stopped since; read its log."]
    else:
        fixes = [
            "It never started, has already failed, or uses another port (JAX's default changed "
            "from 8476 to 8482 in 0.8.1).",
            plan.advice.start_every_host,
        ]
    return errors.CoordinatorUnreachableError(
        f"{who} at {plan.coordinator} within {plan.deadline.seconds:.4g} s: "
        f"{_SYMPTOMS[outcome.reason]}.",
        *fixes,
        address=str(plan.coordinator),
        reason=outcome.reason,
        missing_ranks=(0,),
        missing_hosts=(plan.coordinator.host,),
    )


def _conflict(plan: Plan, conflict: Conflict) -> TpuClusterError:
    first, second = sides = (conflict.first, conflict.second)
    if conflict.reason == "earlier-run":
        lines = [
            f"An earlier run's process 0, pid {first.pid} on {first.host}, was still waiting on "
            f"port {plan.coordinator.port}; it started {first.age // 1000} s ago.",
            f"The new process 0, pid {second.pid}, claimed rank 0 there, so both runs stop.",
            f"Make sure that pid {first.pid} has exited (kill {first.pid}), then start again.",
        ]
    elif conflict.reason == "count":
        lines = [
            "The hosts disagree on the number of processes.",
            *(f"{_who(side)} expects {side.count}." for side in sides),
            "Give every host the same host list and MEGASCALE_NUM_SLICES; a value may be left "
            "over from before a preemption or a resize.",
        ]
    elif conflict.reason == "version":
        lines = [
            "The hosts run different JAX releases, which cannot work together.",
            *(f"{_who(side)} has jax {side.jax} and jaxlib {side.jaxlib}." for side in sides),
            "Install the same jax and jaxlib on every host.",
        ]
    elif conflict.reason == "rank":
        lines = [
            f"Rank {first.rank} is claimed twice.",
            *(f"{_who(side)} claims it." for side in sides),
            "Stop the one that is left over from an earlier run, or give each process its own "
            "TPU_WORKER_ID (and each slice its own MEGASCALE_SLICE_ID).",
        ]
    else:
        lines = [
            f"{_who(first)} and {_who(second)} cannot be in one job ({conflict.reason}).",
            "Read process 0's log: it runs a later tpucluster, which has the details.",
        ]
    return errors.HostConflictError(
        *lines,
        reason=conflict.reason,
        ranks=(first.rank, second.rank),
        hosts=(first.host, second.host),
        pids=(first.pid, second.pid),
    )


def _who(hello: Hello) -> str:
    address = f", from {hello.address}" if hello.address else ""
    return f"Process {hello.rank} (host {hello.host}, pid {hello.pid}{address})"
