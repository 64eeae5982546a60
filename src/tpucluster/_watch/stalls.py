"""The hub's part that knows who stands still and who does not answer. It does no I/O.

Processes say when they stop and when they move again. While any waits, all are asked regularly
whether they are there, since one that is frozen can say nothing.
"""

import math
from collections.abc import Callable, Collection, Iterator

from tpucluster._rollcall.messages import LONGEST_TEXT
from tpucluster._rollcall.naming import RankNames, as_absent
from tpucluster._values.text import fitted
from tpucluster._watch import messages, pictures, timing, wording
from tpucluster._watch.messages import Failure, Remark
from tpucluster._watch.surveys import Result

WARN, EXIT = "warn", "exit"  # What a survey is needed for.
_MOST_LABELLED = 8


class Stalls:
    def __init__(
        self,
        names: RankNames,
        count: int,
        limits: timing.Limits,
        tell_all: Callable[[messages.Message], None],
        lost: Callable[[int, int], Failure],
    ) -> None:
        self.timers = timing.Timers()
        self._names, self._count, self._limits = names, count, limits
        self._tell_all, self._lost = tell_all, lost
        # Each has the time since when.
        self._still: dict[int, float] = {}
        self._idle: dict[int, float] = {}
        self._unanswered: dict[int, float] = {}
        self._silent: dict[int, float] = {}  # Named as not answering.
        self._remarked: set[int] = set()  # Named as still, and not seen to move since.
        self._suspect: int | None = None  # The silent process that every host knows of.
        self._last_picture: list[str] = []
        self._quiet_until = -math.inf
        self._has_ended_job = False

    def stands_still(self, rank: int, since: float) -> None:
        self._still[rank] = since
        if self._limits.stall_warn is not None:
            self.timers.start(WARN, since + self._limits.stall_warn)
        self._has_stopped(since)

    def is_idle(self, rank: int, now: float) -> None:
        self._idle[rank] = now
        self._has_stopped(now)

    def moved(self, rank: int) -> None:
        self._still.pop(rank, None)
        if self._remarked == {rank}:
            self._last_picture = []
            self._tell_all(Remark(wording.MOVING_AGAIN))
        self._remarked.discard(rank)

    def heard(self, rank: int) -> None:
        if self._silent.keys() == {rank}:
            self._tell_all(Remark(wording.ANSWERING_AGAIN))
        self._end_silence(rank)

    def closed(self, rank: int) -> None:
        self._still.pop(rank, None)
        self._remarked.discard(rank)
        self._end_silence(rank)

    def advance(self, ranks: Collection[int], now: float) -> Iterator[str]:
        """``ranks`` are those that are linked. It yields what it needs a survey for."""
        self._look_for_silence(ranks, now)
        for purpose, limit, find_start in (
            (WARN, self._limits.stall_warn, self._oldest_unremarked),
            (EXIT, self._limits.stall_exit, self._last_movement),
        ):
            if self.timers.is_due(purpose, now) and limit and (since := find_start()) is not None:
                if now >= since + limit:
                    yield purpose
                else:
                    self.timers.start(purpose, since + limit)

    def surveyed(self, purposes: Collection[str], result: Result, now: float) -> None:
        if WARN in purposes:
            self._remark_on_stall(result, now)
        if EXIT in purposes:
            self._end_job(result, now)

    def _has_stopped(self, since: float) -> None:
        self.timers.start("probe", since + self._limits.probe)
        if self._limits.stall_exit is not None:
            self.timers.start(EXIT, since + self._limits.stall_exit)

    def _oldest_unremarked(self) -> float | None:
        return min((at for r, at in self._still.items() if r not in self._remarked), default=None)

    def _last_movement(self) -> float | None:
        """When the last process stopped, if all have and some of them in their own code."""
        stopped = {**self._silent, **self._idle, **self._still}
        return max(stopped.values()) if self._still and len(stopped) == self._count else None

    def _remark_on_stall(self, result: Result, now: float) -> None:
        limit, oldest = self._limits.stall_warn or 0, self._oldest_unremarked()
        if pictures.has_compile(result.snapshots.values()):
            # The rest may well be waiting for it, and need a while to move on once it has ended.
            self._quiet_until = now + 2 * self._limits.still
        if now < self._quiet_until:
            self.timers.start(WARN, now + self._limits.still)
            return
        if oldest is not None and now >= oldest + limit:
            # Those that stopped soon after it are part of the same stall.
            counted = {rank: at for rank, at in self._still.items() if at <= now - limit / 2}
            self._remarked.update(counted)
            self._show(len(counted), now - max(counted.values()), result)
        self.timers.start(WARN, now)

    def _end_job(self, result: Result, now: float) -> None:
        since, limit = self._last_movement(), self._limits.stall_exit or 0
        if since is None or now < since + limit or self._has_ended_job:
            return
        self._has_ended_job = True
        self._show(self._count, now - since, result)
        odd = pictures.odd_one(result.rows)
        failure = Failure(
            kind=messages.STALLED,
            rank=odd.rank if odd else 0,
            host=odd.host if odd else "",
            message=fitted(pictures.in_a_line(result.rows), LONGEST_TEXT),
            retryable=True,
            waited=round(now - since),
        )
        self._tell_all(messages.Stalled(failure))

    def _show(self, number: int, seconds: float, result: Result) -> None:
        if (picture := pictures.in_lines(result.rows, result.snapshots)) != self._last_picture:
            self._last_picture = picture
            details = tuple(fitted(line, messages.LONGEST_DETAIL) for line in picture)
            self._tell_all(Remark(wording.stall(number, self._count, seconds), details=details))

    def _look_for_silence(self, ranks: Collection[int], now: float) -> None:
        limits, timers = self._limits, self.timers
        if timers.is_due("probe", now) and any(r in self._still or r in self._idle for r in ranks):
            timers.start("probe", now + limits.probe)
            if not timers.is_running("answers"):
                timers.start("answers", now + limits.patience)
                self._unanswered = {**dict.fromkeys(ranks, now), **self._unanswered}
                self._tell_all(messages.Where(0))
        if timers.is_due("answers", now):
            # Process 0 may itself have been held up, and have answers yet to read.
            timers.start("silence", now + limits.tick)
        if timers.is_due("silence", now):
            overdue = (r for r, at in self._unanswered.items() if at <= now - limits.patience)
            self._name_the_silent(sorted(set(overdue) - self._silent.keys()), now)

    def _name_the_silent(self, ranks: list[int], now: float) -> None:
        if not ranks:
            return
        self._silent.update((rank, self._unanswered[rank]) for rank in ranks)
        since = self._silent[ranks[0]]
        who = self._names.list(as_absent(ranks))
        if len(ranks) <= _MOST_LABELLED:  # The list alone has no addresses in other slices.
            who = ", ".join(self._names.label(rank, self._lost(rank, 0).host) for rank in ranks)
        text = wording.not_answering(who, now - since)
        self._tell_all(Remark(fitted(text, messages.LONGEST_REMARK)))
        self._has_stopped(since)
        if self._suspect is None:
            self._suspect = ranks[0]
            seconds = max(0, int(since + self._limits.heartbeat / 2 - now))
            failure = self._lost(ranks[0], max(1, int(now - since)))
            self._tell_all(messages.Suspect(ranks[0], failure, seconds))

    def _end_silence(self, rank: int) -> None:
        self._unanswered.pop(rank, None)
        self._silent.pop(rank, None)
        if rank == self._suspect:
            self._suspect = None
            self._tell_all(messages.Suspect(rank))
