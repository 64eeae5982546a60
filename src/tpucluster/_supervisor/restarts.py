"""Whether a failed attempt is followed by another, and how soon."""

import signal
from dataclasses import dataclass, field
from typing import NamedTuple

from tpucluster._failure.failure import Failure
from tpucluster._failure.report import AttemptReport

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


class Check(NamedTuple):
    """What this host's files and input say about a restart."""

    obstacle: str = ""
    remark: str = ""  # For every host's log.


@dataclass
class Restarts:
    """The attempts so far, and what stands in the way of another."""

    most: int
    earlier: list[AttemptReport] = field(default_factory=list)
    own_objection: str = ""
    pods_objection: str = ""
    had_sigterm: bool = False  # On any host.
    quick_failures: int = 0  # In a row.

    def obstacle(self, failure: Failure, attempt: int) -> str:
        """Why there is no restart after that failure; empty if there is one."""
        if self.own_objection:
            return self.own_objection
        if not failure.retryable:
            return "the failure is not retryable"
        if attempt >= self.most:
            return f"--max-restarts is {self.most}"
        return self.pods_objection

    def pause_after(self, seconds: float) -> float:
        """Count an attempt that lasted that long, and return the pause before the next."""
        self.quick_failures = self.quick_failures + 1 if seconds < _QUICK_SECONDS else 0
        if self.quick_failures < 2:
            return 0.0
        return min(_FIRST_PAUSE * 2.0 ** min(self.quick_failures - 2, 10), _LONGEST_PAUSE)
