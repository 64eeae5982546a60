"""The failures that a supervisor sees from outside."""

import signal
from typing import NamedTuple

from tpucluster._base.text import signal_name
from tpucluster._failure.failure import Failure, Kind, Order, Who
from tpucluster._failure.wording import READ_ITS_LOG, SILENCE_FIX

CRASH_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT)
FATAL_SIGNALS = (signal.SIGKILL, *CRASH_SIGNALS)

_GIB = 1 << 30


class Death(NamedTuple):
    """How a child has ended, with what the machine shows of why."""

    status: int  # As a shell gives it.
    signal: int = 0  # 0 if it has exited.
    has_crash_dump: bool = False  # Of any of the command's Python processes.
    location: str = ""  # Of that crash.
    was_memory_short: bool = False  # The kernel's count of out-of-memory kills has just risen.
    peak_memory: int = 0
    memory_limit: int | None = None
    verdict: str = ""  # From libtpu's log, after an abort.

    @property
    def fatal_signal(self) -> int:
        """Its own, or that of a shell's last command, which shows as 128 plus the number."""
        return self.signal or (self.status - 128 if self.status - 128 in FATAL_SIGNALS else 0)


def of_signal(death: Death) -> Failure:
    """A process has died of a signal."""
    number = death.fatal_signal
    name = signal_name(number)
    if not death.signal:
        name += f", by its command's status of {death.status}"
    kind = Kind.KILLED
    fix = "Read that host's log, and find out what sent the signal."
    notes = []
    if number in CRASH_SIGNALS:
        kind = Kind.ABORTED if number == signal.SIGABRT else Kind.CRASHED
        fix = READ_ITS_LOG
    elif number == signal.SIGKILL and death.was_memory_short:
        limit = f" of a limit of {_size(death.memory_limit)}" if death.memory_limit else ""
        notes.append(
            "The kernel's count of out-of-memory kills rose, so a lack of memory is the likely "
            f"cause. It had used up to {_size(death.peak_memory)}{limit}."
        )
        fix = "Use less memory on that host, or raise its limit."
    return Failure(
        kind,
        message=name,
        location="" if kind is Kind.KILLED else death.location,
        fix=fix,
        retryable=True,
        status=death.status,
        notes=tuple(notes),
    ).with_verdict(death.verdict)


def of_status(status: int) -> Failure:
    """The command has exited, and nothing more is known of why."""
    return Failure(Kind.EXITED_WITH_STATUS, error="SystemExit", message=str(status), status=status)


def vanished(status: int | None) -> Failure:
    """A process has gone without leaving its job. ``status`` is 0, or None under a shell."""
    return Failure(Kind.VANISHED, fix=READ_ITS_LOG, retryable=True, status=status)


def of_lost_host(who: Who, *, had_sigterm: bool) -> Failure:
    """The connection to that process's supervisor has closed without a farewell."""
    return Failure(
        Kind.HOST_LOST,
        who,
        fix="Check that the host is up, and whether it was preempted or ran out of memory.",
        retryable=True,
        notes=(
            "It had got SIGTERM, as in a preemption."
            if had_sigterm
            else "It had told of no SIGTERM.",
        ),
    )


def of_silence(who: Who) -> Failure:
    """That process is stopped, or its supervisor does not answer, as the others are aborted."""
    return Failure(Kind.SILENT, who, fix=SILENCE_FIX, retryable=True, order=Order.LIKELY_CAUSE)


def may_follow_silence(failure: Failure) -> bool:
    """Whether it is what JAX does to the rest when it gives up on a silent process."""
    kinds = (Kind.ABORTED, Kind.CLOSED, Kind.VANISHED)
    return (failure.is_runtime_error or failure.kind in kinds) and not failure.blames_program


def _size(size: int) -> str:
    return f"{size / _GIB:.1f} GiB" if size >= _GIB else f"{size >> 20} MiB"
