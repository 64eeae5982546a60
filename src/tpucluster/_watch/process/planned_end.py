"""When a variable has this process ended."""

import math

from tpucluster._watch.process.lines import Lines
from tpucluster._watch.timing import Limits
from tpucluster._watch.wording import remarks


class PlannedEnd:
    """The earliest time that TPUCLUSTER_EXIT_AFTER or TPUCLUSTER_STALL_EXIT has asked for."""

    def __init__(self, limits: Limits, lines: Lines) -> None:
        self.at = math.inf
        self._limits = limits
        self._lines = lines
        self._variable = ""
        self._announced_variable = ""

    def after_failure(self, now: float, *, at_once: bool = False) -> None:
        if self._limits.exit_after is not None:
            self._plan(now if at_once else now + self._limits.exit_after, "TPUCLUSTER_EXIT_AFTER")

    def after_stall(self, now: float) -> None:
        self._plan(now, "TPUCLUSTER_STALL_EXIT")

    def announce(self, now: float) -> None:
        """Say when the end will be, once for each variable."""
        if self._variable != self._announced_variable:
            self._announced_variable = self._variable
            self._lines.say(remarks.ending(self.at - now, self._variable))

    def _plan(self, at: float, variable: str) -> None:
        if at < self.at:
            self.at = at
            self._variable = variable
