"""Whether this process moves, judged by counters alone.

A process moves while it:

1. starts JAX computations or compiles, on any thread;
2. is inside ``may_take``;
3. keeps a tenth of a core busy, with its Python threads and child processes together; or
4. reads or writes a megabyte a second.

The last two cost more to read, so they are read only while JAX is idle.
"""

import math
from dataclasses import dataclass

from tpucluster._base.interpreter import is_interactive
from tpucluster._base.may_take import allowed_until
from tpucluster._watch import computations
from tpucluster._watch.messages import Activity
from tpucluster._watch.process.stillness import Movement
from tpucluster._watch.process.usage import Usage, UsageReader
from tpucluster._watch.timing import Limits

_BUSY_SHARE = 0.1  # Of a core. Pollers and heartbeats take far less.
_BYTES_A_SECOND = 1_000_000


@dataclass
class _Window:
    """The stretch of time over which a rate is measured."""

    began: float
    usage: Usage


class Meter:
    """Reads the counters, and remembers the last movement that they showed."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._reader = UsageReader()
        self._window: _Window | None = None
        self._measured_since = -math.inf
        self._activity = Activity.COMPUTING
        self._moved_at = -math.inf

    def look(self, now: float) -> Movement:
        if not self._limits.looks_for_stalls or is_interactive():
            self._note(Activity.UNMEASURED, now)
        self._note(Activity.IN_MAY_TAKE, min(now, allowed_until()))
        self._note(Activity.COMPUTING, min(now, computations.last_computation()))
        if computations.compiling_threads():
            self._note(Activity.COMPILING, now)
        is_measured_by_rates = self._activity in (Activity.BUSY, Activity.TRANSFERRING)
        if is_measured_by_rates or now - self._moved_at >= self._limits.idle:
            self._measure_rates(now)
        else:
            self._window = None
        return Movement(self._activity, self._moved_at, self._measured_since)

    def _note(self, activity: Activity, at: float) -> None:
        if at > self._moved_at:
            self._activity = activity
            self._moved_at = at
            self._window = None

    def _measure_rates(self, now: float) -> None:
        """Look for CPU time and transfers, over a window too long for a heartbeat to count."""
        usage = self._reader.read()
        window = self._window
        if window is None:
            self._measured_since = now
        else:
            seconds = max(self._limits.still, now - window.began)
            if usage.cpu_seconds_since(window.usage) >= _BUSY_SHARE * seconds:
                self._note(Activity.BUSY, now)
            elif usage.transferred - window.usage.transferred >= _BYTES_A_SECOND * seconds:
                self._note(Activity.TRANSFERRING, now)
            elif now - window.began < self._limits.still:
                return
        self._window = _Window(now, usage)
