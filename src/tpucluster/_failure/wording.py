"""The words for a failure, in the log and in the report."""

from typing import Any

from tpucluster._base.text import duration
from tpucluster._failure.failure import EXITS, PROGRAM_ENDINGS, Failure, Kind, Order, Who
from tpucluster._failure.policy import AFTER_SIGTERM, Policy

READ_ITS_LOG = "Read that process's own log."
SILENCE_FIX = "Check that its host is up, and read its log and `sudo dmesg` there."
ORDERS = {
    Order.FIRST: "This is the job's first failure.",
    Order.LIKELY_CAUSE: "This is the likely cause of what follows.",
    Order.FIRST_TO_GO: (
        "It went first, but the job already stood still: the cause may be elsewhere."
    ),
    Order.LATER: "It came after the first failure.",
    Order.MAY_FOLLOW: "It came after the first failure, and may be a consequence.",
    Order.UNKNOWN: "It is not known whether another failure came first.",
}
_ERROR_NAMES = {
    Kind.KILLED: "Killed",
    Kind.CRASHED: "Crashed",
    Kind.ABORTED: "Crashed",
    Kind.VANISHED: "LostContact",
    Kind.CLOSED: "LostContact",
    Kind.SILENT: "LostContact",
    Kind.HOST_LOST: "HostLost",
    Kind.FINISHED_EARLY: "FinishedEarly",
    Kind.HOSTS_DIFFER: "HostConflictError",
    Kind.JOB_STALLED: "Stalled",
    Kind.PROCESS_STALLED: "Stalled",
    Kind.PREEMPTED: "Preempted",
}
_TOLD_BY_THE_PROCESS = (*PROGRAM_ENDINGS, Kind.RAISED_BEFORE_SHUTDOWN, Kind.CONNECT, Kind.BACKEND)


def line(failure: Failure, *, is_first: bool) -> tuple[str, dict[str, Any]]:
    """The log's line and its public json_fields. Only the job's first failure has its fix."""
    order = ORDERS.get(failure.order, "")
    sentences = [_what_happened(failure), *_notes(failure), order, fix(failure) * is_first]
    fields = {
        "kind": "failure",
        "ranks": [failure.who.rank] if failure.who else [],
        "seconds": None,
        "picture": [],
        "error": error_name(failure),
        "location": failure.location or None,
        "retryable": failure.retryable,
        "is_first": failure.order is Order.FIRST,
    }
    return " ".join(filter(None, sentences)), fields


def message(failure: Failure) -> str:
    """The report's field ``message``."""
    doubt = [ORDERS[Order.FIRST_TO_GO]] * (failure.order is Order.FIRST_TO_GO)
    return " ".join([_what_happened(failure), *_notes(failure), *doubt])


def fix(failure: Failure) -> str:
    """What to do. A process's own advice names its host, because it is read on others."""
    if failure.kind not in _TOLD_BY_THE_PROCESS or failure.who is None:
        return failure.fix
    if failure.fix:
        return f"Fix, on {label(failure.who)}: {failure.fix}"
    if failure.kind in EXITS or failure.was_caught:
        return READ_ITS_LOG
    return "That process's own log has the traceback."


def preemption(failure: Failure, policy: Policy) -> str:
    """The line on an exit after a SIGTERM."""
    if policy.retry_status is not None:
        return f"{failure.message} Exiting with status {failure.status} (TPUCLUSTER_RETRY_STATUS)."
    if policy.max_restarts:
        return f"{failure.message} Under --max-restarts, the status is then {AFTER_SIGTERM}."
    return f"{failure.message} To tell a launcher so by the status, set TPUCLUSTER_RETRY_STATUS."


def error_name(failure: Failure) -> str:
    """The report's field ``error``."""
    return _ERROR_NAMES.get(failure.kind, failure.error)


def error_text(failure: Failure) -> str:
    """The exception, as the last line of its traceback has it."""
    text = failure.message.rstrip(".")
    return f"{failure.error}: {text}" if text else failure.error


def label(who: Who | None, *, with_pid: bool = False) -> str:
    if who is None:
        return "the command"
    details = [who.host, f"pid {who.pid}" if who.pid and with_pid else ""]
    return f"{who.name} ({', '.join(filter(None, details))})".removesuffix(" ()")


def _notes(failure: Failure) -> list[str]:
    if not failure.verdict:
        return list(failure.notes)
    meaning = "does not blame the program"
    if failure.blames_program:
        meaning = "blames the program, so a retry is unlikely to help"
    verdict = f'There libtpu logged "observed errors are: {failure.verdict}", which {meaning}.'
    return [verdict, *failure.notes]


def _what_happened(failure: Failure) -> str:
    who = label(failure.who)
    lost = f"lost contact with {label(failure.who, with_pid=True)}"
    error = error_text(failure)
    where = f", at {failure.location}" if failure.location else ""
    lasted = duration(failure.lasted)
    match failure.kind:
        case Kind.RAISED:
            return f"{who} raised {error}{where}."
        case Kind.EXITED_WITH_STATUS:
            return f"{who} exited with status {failure.message}{where}."
        case Kind.EXITED_WITH_TEXT:
            return f"{who} exited with the message {failure.message.rstrip('.')!r}{where}."
        case Kind.BACKEND if failure.who is not None:
            return f"{who} could not start its TPU backend: {error}{where}."
        case Kind.BRING_UP | Kind.BACKEND | Kind.PREEMPTED:
            return failure.message
        case Kind.CONNECT:
            return f"{who} failed in JAX's connect: {error}{where}."
        case Kind.KILLED:
            return f"{who} was killed by {failure.message}."
        case Kind.CRASHED:
            return f"{who} crashed with {failure.message}{where}."
        case Kind.ABORTED:
            return f"{who} aborted with {failure.message}{where}."
        case Kind.VANISHED if failure.status == 0:
            return f"{who} ended with status 0 without leaving its job, as after os._exit(0)."
        case Kind.VANISHED:
            return (
                f"{who} ended without leaving its job, and its command's status does not say why."
            )
        case Kind.CLOSED:
            return f"{lost}: its connection closed, as after a crash, a kill or an abrupt exit."
        case Kind.SILENT:
            silence = f"it was silent for {lasted}" if failure.lasted else "it does not answer"
            return f"{lost}: {silence}, as when a host is frozen or cut off."
        case Kind.HOST_LOST:
            return f"{who} was lost with its supervisor, as when the whole host or container goes."
        case Kind.RAISED_BEFORE_SHUTDOWN:
            return f"{who} raised {error}{where}, and has waited in shutdown() for {lasted}."
        case Kind.FINISHED_EARLY:
            return f"{who} finished, and waited for the rest until JAX gave up after {lasted}."
        case Kind.HOSTS_DIFFER:
            return f"the hosts' files or settings differ: {failure.message}"
        case Kind.JOB_STALLED:
            return f"no process has moved for {lasted}: {failure.message}."
        case Kind.PROCESS_STALLED:
            return f"{who} has not moved for {lasted}: {failure.message}."
