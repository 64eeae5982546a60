"""Whether a failed attempt is followed by another, and how soon."""

import signal
from dataclasses import dataclass, field, replace

from tpucluster._failure.report import FailureRecord, Report

_QUICK_SECONDS = 60.0  # An attempt that fails sooner has probably not trained.
_FIRST_PAUSE = 2.0
_LONGEST_PAUSE = 60.0

# After one of these, whoever sent it wants the command to end.
OBJECTIONS = {
    signal.SIGTERM: "the supervisor has got SIGTERM",
    signal.SIGINT: "the supervisor has got Ctrl-C",
    signal.SIGHUP: "the supervisor has got SIGHUP",
    signal.SIGQUIT: "the supervisor has got SIGQUIT",
}


@dataclass(frozen=True)
class Policy:
    """What the user has asked of the supervisor."""

    max_restarts: int = 0
    exit_after: float | None = None
    stall_exit: float | None = None
    retry_status: int | None = None

    @property
    def may_end(self) -> bool:
        return self.exit_after is not None or self.stall_exit is not None


@dataclass
class Restarts:
    """The attempts so far, and what stands in the way of another."""

    policy: Policy
    earlier: list[FailureRecord] = field(default_factory=list)
    own_objection: str = ""
    pods_objection: str = ""
    had_sigterm: bool = False  # On any host.
    quick_failures: int = 0  # In a row.

    def obstacle(self, failure: Report, attempt: int) -> str:
        """Why there is no restart after that failure; empty if there is one."""
        if self.own_objection:
            return self.own_objection
        if not failure.retryable:
            return "the failure is not retryable"
        if attempt >= self.policy.max_restarts:
            return f"--max-restarts is {self.policy.max_restarts}"
        return self.pods_objection

    def pause_after(self, seconds: float) -> float:
        """Count an attempt that lasted that long, and return the pause before the next."""
        self.quick_failures = self.quick_failures + 1 if seconds < _QUICK_SECONDS else 0
        if self.quick_failures < 2:
            return 0.0
        return min(_FIRST_PAUSE * 2.0 ** min(self.quick_failures - 2, 10), _LONGEST_PAUSE)

    def with_earlier(self, failure: Report) -> Report:
        return replace(failure, earlier=tuple(self.earlier))
