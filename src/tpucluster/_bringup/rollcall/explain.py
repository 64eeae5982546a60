"""What a roll call that failed, or is taking long, says to the user."""

from collections.abc import Iterator, Mapping
from typing import Any

from tpucluster import _errors as errors
from tpucluster._base.advice import WAIT_LONGER, stop_everywhere
from tpucluster._base.text import counted
from tpucluster._bringup.rollcall.guard import how_to_stop
from tpucluster._bringup.rollcall.messages import (
    Absent,
    Conflict,
    ConflictKind,
    Destination,
    Hello,
    Note,
    NoteKind,
    Purpose,
    Release,
    TimedOut,
)
from tpucluster._bringup.rollcall.naming import as_absent
from tpucluster._bringup.rollcall.peer import Status, Symptom, Unreachable
from tpucluster._bringup.rollcall.plan import Plan
from tpucluster._compare import wording
from tpucluster._compare.messages import Compared
from tpucluster._errors import Problem, TpuClusterError
from tpucluster._host.processes import describe

Failed = TimedOut | Conflict | Compared | Unreachable

_SYMPTOMS = {
    Symptom.REFUSED: "the connection is refused, so nothing listens there",
    Symptom.DROPPED: "packets to it are dropped",
    Symptom.UNRESPONSIVE: "something accepts connections there but does not answer the roll call",
    Symptom.JAX: "JAX answers there, so it is another launch's or runs without the roll call",
    Symptom.OTHER_LAUNCH: "the process 0 there has another TPUCLUSTER_RUN_ID",
    Symptom.OTHER_RELEASE: "the process 0 there runs another release of tpucluster",
}
_SAME_RELEASE = "Install the same release on every host."
_NOTES = {
    NoteKind.FAILED: "failed: {text}",
    NoteKind.UNCONFIRMED: "has checked in, but {text}",
    NoteKind.CLOSED: "checked in, then closed its connection: it ended or was cut off.",
    NoteKind.SILENT: "checked in, then stopped answering: it is frozen or cut off.",
    NoteKind.OTHER_LAUNCH: "was turned away, because its TPUCLUSTER_RUN_ID is {text!r}.",
    NoteKind.OTHER_RELEASE: f"runs another release of tpucluster. {_SAME_RELEASE}",
}
# A process that was not seen may be running, and not have got that far.
_NOT_SEEN = {
    Purpose.JOB: "did not reach initialize()",
    Purpose.DOCTOR: "did not check in",
    Purpose.BACKEND: "were not seen waiting there",
}
_WITHOUT_ROLL_CALL = "If the port is reached only through a proxy, set TPUCLUSTER_ROLL_CALL=0."
_LOGS_FIRST = "Read the missing hosts' logs first, in case one failed before initialize()."
_SAME_RUN_ID = "give every host the same TPUCLUSTER_RUN_ID"
_NEW_RUN_ID = "A new TPUCLUSTER_RUN_ID for each launch keeps launches apart."


def describe_wait(plan: Plan, status: Status) -> str:
    if isinstance(status, Unreachable):
        return f"still waiting for process 0 at {plan.coordinator}: {_SYMPTOMS[status.symptom]}"
    names = _names(plan, status)
    return f"still waiting for {status.total} of {plan.hello.count} processes: {names}"


def ways_out(plan: Plan, status: Status) -> str:
    """Advice for a process that may be the only one that was started; else nothing."""
    if not _seems_alone(plan, status) or plan.hello.purpose == Purpose.DOCTOR:
        return ""
    return f"{plan.advice.run_everywhere} {_compare(plan)} {_run_alone(plan, status)}".rstrip()


def _run_alone(plan: Plan, status: Status) -> str:
    """Advice on running alone, for process 0 only. To a peer, its crash looks the same."""
    is_job = plan.hello.purpose != Purpose.DOCTOR
    return plan.run_alone if is_job and plan.hello.rank == 0 and _seems_alone(plan, status) else ""


def _compare(plan: Plan) -> str:
    return f"If they all run it, compare the coordinator's address: here it is {plan.coordinator}."


def _seems_alone(plan: Plan, status: Status) -> bool:
    if isinstance(status, Unreachable):
        return status == Unreachable(Symptom.REFUSED)
    return status.total == plan.hello.count - 1 and not status.noted and not status.came


def _start_the_rest(plan: Plan, status: Status) -> str:
    alone = _run_alone(plan, status)
    logs = _LOGS_FIRST if plan.hello.purpose == Purpose.JOB else ""
    steps = [logs, plan.advice.run_everywhere, _compare(plan), alone, _wait_longer(plan)]
    return " ".join(filter(None, steps))


def describe_note(plan: Plan, note: Note) -> str:
    host = note.host
    who = f"a process on {host} (pid {note.pid})" if note.pid else f"a process on {host}"
    if note.ranks and note.ranks[0] < plan.hello.count:
        who = plan.names.label(note.ranks[0], note.host, note.pid)
        host = plan.names.label(note.ranks[0], note.host)
    what = _NOTES[note.kind].format(text=note.text)
    return f"{who} {what} Fix, on {host}: {note.fix}" if note.fix else f"{who} {what}"


def failure(plan: Plan, outcome: Failed, waited: float) -> TpuClusterError:
    """The error for a roll call with that outcome."""
    if isinstance(outcome, TimedOut):
        return _missing(plan, outcome.absent, waited)
    if isinstance(outcome, Conflict):
        return _conflict(plan, outcome)
    if isinstance(outcome, Compared):
        return _difference(plan, outcome)
    return _unreachable(plan, outcome)


def _difference(plan: Plan, result: Compared) -> TpuClusterError:
    ranks = tuple(rank for rank in result.ranks if rank < plan.hello.count)
    return errors.HostConflictError(
        wording.HEADLINE,
        *result.lines,
        fix=wording.fix_for(result),
        retryable=False,
        reason="program",
        ranks=ranks,
        hosts=tuple(filter(None, map(plan.names.host, ranks))),
    )


def rank_held(plan: Plan, problem: Problem, pid: int) -> TpuClusterError:
    cause = f"Process {plan.hello.rank} cannot start JAX: {problem.cause}"
    sides = _on_this_host(plan, plan.hello.rank, pid)
    return errors.HostConflictError(cause, fix=problem.fix, reason="earlier-run", **sides)


def job_is_running(plan: Plan, pid: int) -> TpuClusterError:
    return errors.HostConflictError(
        f"Another job is already running at {plan.coordinator}, with {describe(pid)} as its "
        f"process 0. This process, pid {plan.hello.pid}, is not part of it.",
        fix=f"If that job is unwanted, {how_to_stop(describe(pid))}.",
        reason="earlier-run",
        **_on_this_host(plan, 0, pid),
    )


def child_of_holder(plan: Plan, pid: int) -> TpuClusterError:
    return errors.HostConflictError(
        f"This process was started by pid {pid}, which holds rank {plan.hello.rank}, and has "
        "called initialize() too. A spawned child, such as a loader's, imports the script again.",
        fix='Put the call, and whatever starts the child, under `if __name__ == "__main__":`.',
        retryable=False,
        reason="rank",
        _is_of_a_child=True,
        **_on_this_host(plan, plan.hello.rank, pid),
    )


def _on_this_host(plan: Plan, rank: int, pid: int) -> dict[str, Any]:
    """The facts of a conflict between that process and this one."""
    own = plan.hello
    return {"ranks": (rank, own.rank), "hosts": (own.host, own.host), "pids": (pid, own.pid)}


def warnings_after(plan: Plan, release: Release, libtpus: Mapping[int, str]) -> Iterator[Problem]:
    """What is amiss with a roll call that let JAX start."""
    if release.to is Destination.JAX_ALONE:
        yield Problem(
            f"going on without the roll call, because JAX itself is using {plan.coordinator}: some "
            "process runs without tpucluster or with another release of it, or that is an earlier "
            "run's coordinator. A missing host will not be named.",
            fix=f"This process may have dialled the last launch's process 0. {_NEW_RUN_ID}",
        )
    if different := {rank: v or "(none)" for rank, v in libtpus.items() if v != plan.hello.libtpu}:
        versions = " or ".join(sorted(set(different.values()))[:3])
        yield Problem(
            f"this host has libtpu {plan.hello.libtpu or '(none)'}, but there is libtpu {versions} "
            f"on {plan.names.list(as_absent(different))}.",
            fix="Install the same one on every host.",
        )


def partly_watched(plan: Plan, unwatched: Absent) -> Problem:
    """Those processes have not asked for the watch, and others have."""
    without_0 = unwatched.ranges[0][0] == 0 if unwatched.ranges else False
    effect = "each host reports only on itself" if without_0 else "a failure there goes unnamed"
    return Problem(
        f"the hosts disagree about the watch. It is off on {plan.names.list(unwatched)}, so "
        f"{effect}.",
        fix="Give every host the same TPUCLUSTER_WATCH.",
    )


def _names(plan: Plan, absent: Absent) -> str:
    names = plan.names.list(absent)
    return f"{names} (by elimination: {', '.join(absent.hosts)})" if absent.hosts else names


def _wait_longer(plan: Plan) -> str:
    if plan.hello.purpose == Purpose.DOCTOR:
        return "If a host is only slow, raise --timeout."
    return WAIT_LONGER


def _missing(plan: Plan, absent: Absent, waited: float) -> TpuClusterError:
    names = plan.names
    ranks = names.ranks(absent)
    details = [describe_note(plan, note) for note in absent.notes]
    if absent.noted > len(details):
        details.append(f"{absent.noted - len(details)} more had started too.")
    if absent.gave_up:
        number = counted(absent.gave_up, "process")
        details.append(f"{number} had checked in, but timed out earlier.")
    elif plan.hello.rank == 0 and absent.total == plan.hello.count - 1 and not details:
        details.append(
            "Only process 0 checked in. If the others got that far, their own errors say why they "
            f"could not reach {plan.coordinator}."
        )
    verb = "were not ready" if absent.noted or absent.came else _NOT_SEEN[plan.hello.purpose]
    fix = _start_the_rest(plan, absent)
    if absent.noted >= absent.total or absent.came:
        fix = f"Read their logs, and start again. {_wait_longer(plan)}"
    return errors.HostsMissingError(
        f"{absent.total} of {plan.hello.count} processes {verb} within {round(waited, 1):g} s.",
        f"Missing: {_names(plan, absent)}",
        *details,
        fix=fix,
        missing_ranks=ranks,
        missing_hosts=absent.hosts or tuple(filter(None, map(names.host, ranks))),
        retryable=all(note.retryable for note in absent.notes),
    )


def _unreachable(plan: Plan, outcome: Unreachable) -> TpuClusterError:
    who = "Process 0 could not reach itself" if plan.hello.rank == 0 else "Process 0 was not found"
    detail = ""
    if outcome.failure is not None:
        detail = describe_note(plan, outcome.failure)
        fix = "Read its log, and start again."
    elif outcome.symptom in (Symptom.JAX, Symptom.OTHER_LAUNCH):
        if outcome.symptom is Symptom.OTHER_LAUNCH:
            detail = f"Its id is {outcome.other_run!r}, and this one's is {plan.hello.run!r}."
        fix = f"Stop any earlier launch ({stop_everywhere()}), and {_SAME_RUN_ID} and tpucluster."
    elif outcome.symptom is Symptom.OTHER_RELEASE:
        detail = "With TPUCLUSTER_RUN_ID set, the hosts cannot go on without the roll call."
        fix = _SAME_RELEASE
    elif outcome.mismatch is Symptom.OTHER_RELEASE:
        detail = "Earlier, a process 0 there ran another release of tpucluster."
        fix = _SAME_RELEASE
    elif outcome.mismatch is Symptom.OTHER_LAUNCH:
        detail = (
            f"Earlier, a process 0 there had the id {outcome.other_run!r}, and this one's is "
            f"{plan.hello.run!r}."
        )
        fix = f"If that was this launch's, {_SAME_RUN_ID}. If not: {_start_the_rest(plan, outcome)}"
    elif outcome.symptom is Symptom.DROPPED:
        fix = (
            f"Check that its host is up and that the firewall allows TCP port "
            f"{plan.coordinator.port}, or set JAX_COORDINATOR_PORT on every host to one it allows. "
            f"{_WITHOUT_ROLL_CALL} {_wait_longer(plan)}"
        )
    elif plan.hello.rank == 0:
        fix = f"It listens on {plan.bind}; check that the coordinator address leads there."
    elif outcome.symptom is Symptom.UNRESPONSIVE:
        fix = "Read process 0's log: it has frozen, or another program holds its port. "
        fix += _WITHOUT_ROLL_CALL
    elif outcome.seen_before:
        fix = "It was there earlier, and has stopped since; read its log."
        if not plan.hello.run:
            fix += f" It may have been the last launch's. {_NEW_RUN_ID}"
    else:
        detail = (
            "It has not reached initialize(), has already failed, or uses another port (JAX's "
            "default changed from 8476 to 8482 in 0.8.1)."
        )
        fix = _start_the_rest(plan, outcome)
    return errors.CoordinatorUnreachableError(
        f"{who} at {plan.coordinator} within {plan.seconds:.4g} s: {_SYMPTOMS[outcome.symptom]}.",
        detail,
        fix=fix,
        address=str(plan.coordinator),
        reason=outcome.symptom.value if outcome.symptom.is_nobody_there else "unresponsive",
        retryable=outcome.failure.retryable
        if outcome.failure
        else Symptom.OTHER_RELEASE not in (outcome.symptom, outcome.mismatch),
        missing_ranks=(0,),
        missing_hosts=(plan.coordinator.host,),
    )


def _conflict(plan: Plan, conflict: Conflict) -> TpuClusterError:
    first = conflict.first
    second = conflict.second
    problem = _conflict_in_words(plan, conflict)
    is_leftover = conflict.reason in (ConflictKind.LAUNCH, ConflictKind.ATTEMPT)
    return errors.HostConflictError(
        problem.cause,
        *problem.details,
        fix=problem.fix,
        reason=(ConflictKind.EARLIER_RUN if is_leftover else conflict.reason).value,
        _gave_way=conflict.reason is ConflictKind.LAUNCH,
        retryable=problem.retryable,
        ranks=(first.rank, second.rank),
        hosts=(first.host, second.host),
        pids=(first.pid, second.pid),
    )


def _conflict_in_words(plan: Plan, conflict: Conflict) -> Problem:
    first = conflict.first
    second = conflict.second
    sides = (first, second)
    match conflict.reason:
        case ConflictKind.EARLIER_RUN:
            return Problem(
                f"An earlier run's process 0, pid {first.pid} on {first.host}, was still waiting "
                f"on port {plan.coordinator.port}; it started {first.age // 1000} s ago.",
                f"The new process 0, pid {second.pid}, claimed rank 0 there, so both runs stop.",
                fix=f"Run {stop_everywhere()}, in case any is left, and start again. {_NEW_RUN_ID}",
                retryable=True,
            )
        case ConflictKind.LAUNCH:
            return Problem(
                "This process is left over from an earlier launch, and gives way to a newer one.",
                f"Earlier: {_who(first)}{_launch(first)}, started {first.age // 1000} s ago.",
                f"Newer: {_who(second)}{_launch(second)}.",
                fix=f"If the two are meant to be one job, {_SAME_RUN_ID}, and each its own rank.",
                retryable=True,
            )
        case ConflictKind.ATTEMPT:
            return Problem(
                "This process is left over from an earlier attempt, and gives way to a later one.",
                *(f"{_who(side)} is of restart {side.attempt}." for side in sides),
                fix="Start it again, as `tpucluster run --max-restarts` does.",
                retryable=True,
            )
        case ConflictKind.COUNT:
            return Problem(
                "The hosts disagree on the number of processes.",
                *(f"{_who(side)} expects {side.count}." for side in sides),
                fix="Give every host the same host list and MEGASCALE_NUM_SLICES; a value may be "
                "left over from before a preemption or a resize.",
            )
        case ConflictKind.VERSION:
            return Problem(
                "The hosts run different JAX releases, which cannot work together.",
                *(f"{_who(side)} has jax {side.jax} and jaxlib {side.jaxlib}." for side in sides),
                fix="Install the same jax and jaxlib on every host.",
            )
        case ConflictKind.RANK:
            source = second.rank_source or plan.hello.rank_source
            hint = "" if plan.hello.run else f" {_NEW_RUN_ID}"
            return Problem(
                f"Rank {first.rank} is claimed twice.",
                *(f"{_who(side)} claims it{_by(side)}." for side in sides),
                fix=f"If one is left over from an earlier run, run {stop_everywhere()}. Otherwise "
                f"give each process a rank of its own, by {source}.{hint}",
                retryable=True,
            )


def _who(hello: Hello) -> str:
    address = f", from {hello.address}" if hello.address else ""
    return f"Process {hello.rank} (host {hello.host}, pid {hello.pid}{address})"


def _by(hello: Hello) -> str:
    return f", by {hello.rank_source}" if hello.rank_source else ""


def _launch(hello: Hello) -> str:
    return f", with TPUCLUSTER_RUN_ID {hello.run!r}" if hello.run else ""
