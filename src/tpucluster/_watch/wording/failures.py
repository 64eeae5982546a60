"""Failures: building each kind from what was seen, and wording it."""

import enum

from tpucluster._base.text import duration, fitted
from tpucluster._bringup.rollcall.messages import LONGEST_TEXT, Hello
from tpucluster._bringup.rollcall.naming import RankNames
from tpucluster._compare import wording as comparison
from tpucluster._compare.messages import Compared
from tpucluster._failure.ending import Ending, Way
from tpucluster._watch.messages import Failure, Kind, State
from tpucluster._watch.overview import Overview
from tpucluster._watch.wording import picture

_KINDS = {
    Way.EXCEPTION: Kind.RAISED,
    Way.EXIT_WITH_STATUS: Kind.EXITED_WITH_STATUS,
    Way.EXIT_WITH_TEXT: Kind.EXITED_WITH_TEXT,
}
_ERROR_NAMES = {
    Kind.CLOSED: "LostContact",
    Kind.SILENT: "LostContact",
    Kind.FINISHED_EARLY: "FinishedEarly",
    Kind.HOSTS_DIFFER: "HostConflictError",
    Kind.JOB_STALLED: "Stalled",
    Kind.PROCESS_STALLED: "Stalled",
}
_STALL_FIX = (
    "The log has the stacks. If it was only slow, put tpucluster.may_take() around the wait, or "
    "raise TPUCLUSTER_STALL_EXIT."
)


class Order(enum.Enum):
    """What is said of a failure's place among the job's failures."""

    FIRST = "This is the job's first failure."
    LIKELY_CAUSE = "This is the likely cause of what follows."
    FIRST_TO_GO = "It went first, but the job already stood still: the cause may be elsewhere."
    LATER = "It came after the first failure."
    MAY_FOLLOW = "It came after the first failure, and may be a consequence."
    UNKNOWN = "It is not known whether another failure came first."
    UNHEARD = ""  # Process 0 has not said.


def own_failure(ending: Ending, own: Hello, names: RankNames, kind: Kind | None = None) -> Failure:
    """This process's failure. Its fix names this host, because it is read on others."""
    host = own.listed or own.host
    if ending.way is not Way.EXCEPTION or (ending.was_caught and not ending.fix):
        fix = "Read that process's own log."
    elif ending.fix:
        fix = f"Fix, on {names.label(own.rank, host)}: {ending.fix}"
    else:
        fix = "That process's own log has the traceback."
    return Failure(
        kind or _KINDS[ending.way],
        own.rank,
        host,
        own.pid,
        error=fitted(ending.error, 100),
        message=fitted(ending.message.rstrip("."), LONGEST_TEXT),
        location=ending.location,
        fix=fitted(fix, LONGEST_TEXT),
        retryable=ending.retryable,
        is_runtime_error=ending.is_runtime_error,
        says_programs_differ=ending.says_programs_differ,
        status=ending.status,
    )


def closed(process: Hello, host: str) -> Failure:
    """The connection to that process has closed without a goodbye."""
    fix = "Read that host's log, and look in `sudo dmesg` there for a crash or a lack of memory."
    fix += _libtpus_log(process)
    return Failure(Kind.CLOSED, process.rank, host, process.pid, fix=fix, retryable=True)


def silent(process: Hello, host: str, seconds: float) -> Failure:
    """That process has not answered for ``seconds``."""
    fix = "Check that its host is up, and read its log and `sudo dmesg` there."
    fix += _libtpus_log(process)
    lasted = max(1, int(seconds))
    return Failure(
        Kind.SILENT, process.rank, host, process.pid, fix=fix, retryable=True, lasted=lasted
    )


def finished_early(rank: int, host: str, seconds: float) -> Failure:
    """That process has waited at JAX's exit barrier for ``seconds``."""
    fix = "Read that host's log for why it finished. If it was meant to, raise "
    fix += "shutdown_timeout_seconds."
    return Failure(Kind.FINISHED_EARLY, rank, host, fix=fix, lasted=int(seconds))


def stalled(kind: Kind, seconds: float, overview: Overview) -> Failure:
    """Nothing has moved for ``seconds``. It names the process that stands out, if one does."""
    odd = picture.odd_one(overview)
    fix = _STALL_FIX
    if odd is not None and odd.state is State.FINISHED:
        fix = f"Read the log of {picture.named([odd])}, which finished while the rest still waited."
    return Failure(
        kind,
        odd.rank if odd else None,
        odd.host if odd else "",
        message=fitted(picture.in_a_line(overview.rows), LONGEST_TEXT),
        fix=fix,
        retryable=True,
        lasted=max(1, round(seconds)),
    )


def hosts_differ(result: Compared, names: RankNames) -> Failure:
    """It names the odd process, if there is just one."""
    rank = result.ranks[0] if len(result.ranks) == 1 else None
    return Failure(
        Kind.HOSTS_DIFFER,
        rank,
        "" if rank is None else names.host(rank),
        message=fitted(" ".join(result.lines), LONGEST_TEXT),
        fix=fitted(comparison.fix_for(result), LONGEST_TEXT),
    )


def error_name(failure: Failure) -> str:
    """The report's field ``error``."""
    return _ERROR_NAMES.get(failure.kind, failure.error)


def error_text(failure: Failure) -> str:
    """The exception, as the last line of its traceback has it."""
    return f"{failure.error}: {failure.message}" if failure.message else failure.error


def sigterm_note(time: str) -> str:
    return f"A process had got SIGTERM at {time}, as in a preemption."


def describe(failure: Failure, names: RankNames) -> str:
    """What happened, in a sentence or two."""
    text = _what_happened(failure, names)
    if failure.finished_earlier is not None:
        text += f" By then {names.label(failure.finished_earlier)} had finished."
    return text


def _what_happened(failure: Failure, names: RankNames) -> str:
    rank = failure.rank or 0
    who = names.label(rank, failure.host)
    lost = f"lost contact with {names.label(rank, failure.host, failure.pid)}"
    error = error_text(failure)
    where = f", at {failure.location}" if failure.location else ""
    lasted = duration(failure.lasted)
    match failure.kind:
        case Kind.RAISED:
            return f"{who} raised {error}{where}."
        case Kind.EXITED_WITH_STATUS:
            return f"{who} exited with status {failure.message}{where}."
        case Kind.EXITED_WITH_TEXT:
            return f"{who} exited with the message {failure.message!r}{where}."
        case Kind.BACKEND:
            return f"{who} could not start its TPU backend: {error}{where}."
        case Kind.CONNECT:
            return f"{who} failed in JAX's connect: {error}{where}."
        case Kind.CLOSED:
            return f"{lost}: its connection closed, as after a crash, a kill or an abrupt exit."
        case Kind.SILENT:
            return f"{lost}: it was silent for {lasted}, as when a host is frozen or cut off."
        case Kind.RAISED_BEFORE_SHUTDOWN:
            return f"{who} raised {error}{where}, and has waited in shutdown() for {lasted}."
        case Kind.FINISHED_EARLY:
            return f"{who} finished, and waited for the rest until JAX gave up after {lasted}."
        case Kind.HOSTS_DIFFER:
            return f"the hosts do not all run the same thing: {failure.message}"
        case Kind.JOB_STALLED:
            return f"no process has moved for {lasted}: {failure.message}."
        case Kind.PROCESS_STALLED:
            return f"this process has not moved for {lasted}: {failure.message}."


def _libtpus_log(process: Hello) -> str:
    if not process.libtpu_logs:
        return ""
    return f" On that host, libtpu keeps its own log in {process.libtpu_logs}."
