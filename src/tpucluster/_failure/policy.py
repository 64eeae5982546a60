"""What follows a failure: when the job is ended, with which status, and where that is reported."""

from typing import Annotated

from tpucluster._failure.failure import STALLS, Failure
from tpucluster._net.wire import Record

AFTER_SIGTERM = 143  # As a shell shows a death by it, which launchers retry.


class Policy(Record):
    """What the user has asked for, as far as it is in force. A process tells its supervisor."""

    exit_after: float | None = None
    stall_exit: float | None = None
    retry_status: int | None = None
    report_path: Annotated[str, 4096] = ""
    run_id: Annotated[str, 255] = ""
    compare: str = "warn"
    compare_ignore: tuple[Annotated[str, 1000], ...] = ()
    stall_warn: float | None = None
    timeout: float | None = None
    retry_on: tuple[str, ...] = ()
    max_restarts: int = 0
    is_recoverable: bool = False  # JAX lets the job outlive a process, so nothing is ended.

    @property
    def may_end(self) -> bool:
        return self.exit_after is not None or self.stall_exit is not None

    def grace_after(self, failure: Failure) -> float | None:
        """The seconds that the job's processes have after that failure; None for no limit."""
        if failure.kind not in STALLS:
            return self.exit_after
        return None if self.stall_exit is None else 0

    def exit_status(self, own: int, *, retryable: bool, is_preempted: bool = False) -> int:
        """The status in place of a program's ``own``, when the job's first failure is as given.

        A status that the script has chosen stays, unless it exits after a SIGTERM.
        """
        asks_for_retry = is_preempted or (own == 1 and retryable)
        return (self.retry_status or own) if asks_for_retry else own

    def supervisors_status_after_sigterm(self, own: int) -> int:
        """Under --max-restarts a launcher reads it, and must not take the job for finished."""
        return self.retry_status or (AFTER_SIGTERM if self.max_restarts else own)
