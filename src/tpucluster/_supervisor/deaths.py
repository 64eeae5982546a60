"""Building a ``Cause`` from what was seen of a process, and wording it."""

import signal
from typing import NamedTuple

from tpucluster._base.text import fitted
from tpucluster._bringup.rollcall.naming import RankNames
from tpucluster._failure import report
from tpucluster._failure.ending import Ending, Way
from tpucluster._failure.report import Report
from tpucluster._supervisor.messages import LONGEST_TEXT, Cause, Fate

CRASH_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT)
FATAL_SIGNALS = (signal.SIGKILL, *CRASH_SIGNALS)

_READ_ITS_LOG = "Read that process's own log."
_GIB = 1 << 30


class Death(NamedTuple):
    """How the command has ended, with what the machine shows of why."""

    status: int  # As a shell gives it.
    signal: int = 0  # 0 if it has exited.
    location: str = ""  # Of a crash.
    was_memory_short: bool = False  # The kernel's count of out-of-memory kills has just risen.
    peak_memory: int = 0
    memory_limit: int | None = None


def of_signal(death: Death, number: int) -> Cause:
    """A process has died of that signal."""
    name = _signal_name(number)
    if not death.signal:
        name += f", by its command's status of {death.status}"
    if number in CRASH_SIGNALS:
        verb = "aborted" if number == signal.SIGABRT else "crashed"
        where = f", at {death.location}" if death.location else ""
        fate = Fate.ABORTED if number == signal.SIGABRT else Fate.CRASHED
        text = f"{verb} with {name}{where}."
        return Cause(fate, 0, "Crashed", text, _READ_ITS_LOG, retryable=True, status=death.status)
    text = f"was killed by {name}."
    fix = "Read that host's log, and find out what sent the signal."
    if number == signal.SIGKILL and death.was_memory_short:
        limit = f" of a limit of {_size(death.memory_limit)}" if death.memory_limit else ""
        text += (
            " The kernel's count of out-of-memory kills rose, so a lack of memory is the likely "
            f"cause. It had used up to {_size(death.peak_memory)}{limit}."
        )
        fix = "Use less memory on that host, or raise its limit."
    return Cause(Fate.KILLED, 0, "Killed", text, fix, retryable=True, status=death.status)


def of_status(status: int, *, is_retry_status: bool) -> Cause:
    """The command has exited, and nothing more is known of why."""
    text = f"exited with status {status}." if status else "ended without leaving its job."
    is_retryable = is_retry_status or not status  # To the watch, that is a lost process.
    return Cause(Fate.FAILED, 0, "SystemExit", text, _READ_ITS_LOG, is_retryable, status)


def of_ending(ending: Ending) -> Cause:
    """An error has ended a process's program."""
    if ending.bring_up is not None:
        return of_report(ending.bring_up)
    where = f", at {ending.location}" if ending.location else ""
    message = ending.message.rstrip(".")
    if ending.way is Way.EXIT_WITH_STATUS:
        text = f"exited with status {message}"
    elif ending.way is Way.EXIT_WITH_TEXT:
        text = f"exited with the message {message!r}"
    else:
        text = f"raised {ending.error}: {message}" if message else f"raised {ending.error}"
    is_exception = ending.way is Way.EXCEPTION and not ending.was_caught
    return Cause(
        Fate.RUNTIME_ERROR if ending.is_runtime_error else Fate.FAILED,
        0,
        ending.error,
        f"{fitted(text, LONGEST_TEXT - 200)}{where}.",
        "That process's own log has the traceback." if is_exception else _READ_ITS_LOG,
        ending.retryable,
        ending.status,
    )


def of_report(failure: Report) -> Cause:
    """A process has logged that failure itself."""
    return Cause(
        Fate.REPORTED,
        0,
        failure.error,
        fitted(failure.message, LONGEST_TEXT),
        fitted(failure.fix, LONGEST_TEXT),
        failure.retryable,
        failure.status,
        failure.phase,
        is_whole=True,
        ranks=failure.ranks[:100],
    )


def of_lost_host(rank: int, *, had_sigterm: bool) -> Cause:
    """The connection to that rank's supervisor has closed without a farewell."""
    sigterm = (
        "It had got SIGTERM, as in a preemption." if had_sigterm else "It had told of no SIGTERM."
    )
    text = f"was lost with its supervisor, as when the whole host or container goes. {sigterm}"
    fix = "Check that the host is up, and whether it was preempted or ran out of memory."
    return Cause(Fate.HOST_LOST, rank, "HostLost", text, fix, retryable=True)


def sentence(cause: Cause, names: RankNames | None) -> str:
    """What happened. ``names`` is None on a host that is in no pod."""
    if cause.is_whole:
        return cause.text
    who = names.label(cause.rank, cause.host) if names else "the command"
    return f"{who} {cause.text}"


def as_report(cause: Cause, names: RankNames | None) -> Report:
    ranks = cause.ranks if cause.is_whole else (cause.rank,)
    hosts = [names.host(rank) for rank in ranks if rank < names.count] if names else []
    if not cause.is_whole and not any(hosts):
        hosts = [cause.host]
    return Report(
        error=cause.error,
        message=sentence(cause, names),
        fix=cause.fix,
        retryable=cause.retryable,
        ranks=ranks if names else (),
        hosts=tuple(dict.fromkeys(filter(None, hosts))),
        phase=cause.phase or report.RUNNING,
        status=cause.status,
    )


def _signal_name(number: int) -> str:
    names = {each.value: each.name for each in signal.Signals}
    return names.get(number, f"signal {number}")


def _size(size: int) -> str:
    return f"{size / _GIB:.1f} GiB" if size >= _GIB else f"{size >> 20} MiB"
