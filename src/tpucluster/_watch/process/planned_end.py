"""When a variable has this process ended."""

import math

from tpucluster._failure.failure import STALLS, Failure
from tpucluster._failure.policy import Policy
from tpucluster._watch.process.log_lines import LogLines
from tpucluster._watch.wording import remarks


class PlannedEnd:
    """The earliest time that TPUCLUSTER_EXIT_AFTER or TPUCLUSTER_STALL_EXIT has asked for."""

    def __init__(self, policy: Policy, lines: LogLines) -> None:
        self.at = math.inf
        self.is_for_stall = False
        self._policy = policy
        self._lines = lines
        self._announced_variable = ""

    def after(self, failure: Failure, now: float) -> None:
        self._plan(self._policy.grace_after(failure), now, is_for_stall=failure.kind in STALLS)

    def after_an_end(self, now: float, *, at_once: bool = False) -> None:
        """Some process has ended. There is no reason to wait if none has work to lose."""
        grace = self._policy.exit_after
        self._plan(grace and (0 if at_once else grace), now, is_for_stall=False)

    def cancel(self) -> None:
        self.at = math.inf

    def announce(self, now: float) -> None:
        """Say when the end will be, once for each variable."""
        variable = "TPUCLUSTER_STALL_EXIT" if self.is_for_stall else "TPUCLUSTER_EXIT_AFTER"
        if variable != self._announced_variable:
            self._announced_variable = variable
            self._lines.say(remarks.ending(self.at - now, variable))

    def _plan(self, grace: float | None, now: float, *, is_for_stall: bool) -> None:
        if grace is not None and now + grace < self.at:
            self.at = now + grace
            self.is_for_stall = is_for_stall
