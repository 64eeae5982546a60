"""Whether a failed attempt is followed by another, and how soon."""

import signal
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tpucluster._failure.failure import Failure, Kind
from tpucluster._failure.report import AttemptReport

_QUICK_SECONDS = 60.0  # An attempt that fails sooner has probably not trained.
_FIRST_PAUSE = 2.0
_LONGEST_PAUSE = 60.0
_LONGEST_START = 600.0  # An attempt that lasts longer has done something, even if not with JAX.
_MOST_ALIKE = 3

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
    fruitless: list[Hashable] = field(default_factory=list)  # The latest failures, if all alike.

    def count(self, failure: Failure, seconds: float, *, has_got_going: bool | None) -> None:
        """An attempt has failed after that long. Without a watch, ``has_got_going`` is None."""
        longest = _QUICK_SECONDS if has_got_going is None else _LONGEST_START
        message = "" if failure.kind in (Kind.RAISED, Kind.BRING_UP) else failure.message
        likeness = (failure.kind, failure.error, failure.location, message)
        alike = [each for each in self.fruitless if each == likeness]
        self.fruitless = [] if has_got_going or seconds >= longest else [*alike, likeness]

    def obstacle(self, failure: Failure, attempt: int, retry_on: Sequence[str] = ()) -> str:
        """Why there is no restart after that failure; empty if there is one."""
        if self.own_objection:
            return self.own_objection
        if not failure.retryable:
            return f"the failure is not retryable{_how_to_retry(failure, retry_on)}"
        if attempt >= self.most:
            return f"--max-restarts is {self.most}"
        if len(self.fruitless) >= _MOST_ALIKE:
            return (
                f"{_MOST_ALIKE} attempts in a row have failed alike, before they made any progress"
            )
        return self.pods_objection

    def pause_after(self, seconds: float) -> float:
        """Count an attempt that lasted that long, and return the pause before the next."""
        self.quick_failures = self.quick_failures + 1 if seconds < _QUICK_SECONDS else 0
        if self.quick_failures < 2:
            return 0.0
        return min(_FIRST_PAUSE * 2.0 ** min(self.quick_failures - 2, 10), _LONGEST_PAUSE)


def _how_to_retry(failure: Failure, retry_on: Sequence[str]) -> str:
    is_exception = failure.kind in (Kind.RAISED, Kind.BACKEND) and failure.status in (1, None)
    if not (is_exception and failure.error.isidentifier()):
        return ""
    return f". To have it retried, give --retry-on {','.join([*retry_on, failure.error])}"
