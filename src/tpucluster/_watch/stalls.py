"""The coordinator's part that knows who stands still and who does not answer. It does no I/O.

Processes say when they stop and when they move again. While any waits, all are asked regularly
whether they are there, since one that is frozen can say nothing. A survey precedes each remark and
the exit, and each process then says how long it has stood still, leaving out any suspension.

The methods return the messages for every process.
"""

import math
from collections.abc import Collection

from tpucluster._rollcall.naming import RankNames
from tpucluster._watch import messages, text, timing
from tpucluster._watch.messages import Message
from tpucluster._watch.surveys import Overview, SurveyRound
from tpucluster._watch.timing import Timer


class Stalls:
    def __init__(self, names: RankNames, limits: timing.Limits, timers: timing.Timers) -> None:
        self._names, self._count = names, len(names.hellos)
        self._limits, self._timers = limits, timers
        # Each has the time since when.
        self._still: dict[int, float] = {}
        self._done: dict[int, float] = {}  # Its program is over, or it waits in shutdown().
        self._unanswered: dict[int, float] = {}
        self._silent: dict[int, float] = {}  # Named as not answering.
        self._remarked: set[int] = set()  # Named as still, and not seen to move since.
        self._suspect: int | None = None  # The silent process that every host knows of.
        self._last_picture: tuple[str, ...] = ()
        self._quiet_until = -math.inf
        self._has_ended_job = self._has_named_mover = self._is_picture_held = False

    @property
    def is_any_waiting(self) -> bool:
        return bool(self._still)

    def at_start(self) -> list[Message]:
        hellos, reason = self._names.hellos, "there is no watch on"
        lacking = [rank for rank in sorted(hellos) if not hellos[rank].watch]
        if not hellos[0].ends_stalls:
            lacking, reason = [0], "it is not set on"
        is_wanted = any(hello.ends_stalls for hello in hellos.values())
        return [text.no_stall_exit(lacking, self._names, reason)] if is_wanted and lacking else []

    def stands_still(self, rank: int, since: float, now: float) -> None:
        self._still[rank] = since
        if self._limits.stall_warn is not None:
            self._timers.start(Timer.STALL_WARN, since + self._limits.stall_warn)
        if self._limits.stall_exit is not None:
            self._timers.start(Timer.HELD_OFF, since + self._limits.stall_exit)
        self._has_stopped(since)
        self._timers.start(Timer.PROBE, now - self._limits.still + self._limits.probe)
        self._timers.start(Timer.PICTURE, now + self._limits.tick)

    def is_done(self, rank: int, since: float) -> None:
        self._done[rank] = since
        self._has_stopped(since)

    def moved(self, rank: int, now: float) -> list[Message]:
        self._still.pop(rank, None)
        self._has_named_mover &= bool(self._still)
        was_last = self._remarked == {rank}
        self._remarked.discard(rank)
        if was_last:
            self._last_picture = ()
        news: list[Message] = [messages.Picture()] if self._is_picture_held else []
        if self._is_picture_held:
            self._is_picture_held = False
            self._timers.start(Timer.PICTURE, now + self._limits.idle)
        return [*news, text.MOVING_AGAIN] if was_last else news

    def heard(self, rank: int) -> list[Message]:
        news = [text.ANSWERING_AGAIN] if self._silent.keys() == {rank} else []
        return [*news, *self._end_silence(rank)]

    def closed(self, rank: int) -> list[Message]:
        self._still.pop(rank, None)
        self._remarked.discard(rank)
        return self._end_silence(rank)

    def look_for_silence(self, ranks: Collection[int], now: float) -> list[Message]:
        """``ranks`` are those that are linked."""
        limits, timers = self._limits, self._timers
        if timers.is_due(Timer.PROBE_ANSWERS, now):
            # Process 0 may itself have been held up, and have answers yet to read.
            timers.start(Timer.SILENCE, now + limits.tick)
        news: list[Message] = []
        if timers.is_due(Timer.SILENCE, now):
            overdue = {r for r, at in self._unanswered.items() if at <= now - limits.patience}
            news += self._name_the_silent(sorted(overdue - self._silent.keys()), now)
        if timers.is_due(Timer.PROBE, now) and {*self._still, *self._done}.intersection(ranks):
            timers.start(Timer.PROBE, now + limits.probe)
            if not timers.is_running(Timer.PROBE_ANSWERS):
                timers.start(Timer.PROBE_ANSWERS, now + limits.patience)
                self._unanswered = {**dict.fromkeys(ranks, now), **self._unanswered}
                news.append(messages.Where(0))
        return news

    def needs_survey(self, now: float) -> set[Timer]:
        """The limits that seem to have passed."""
        needs_picture = self._timers.is_due(Timer.PICTURE, now) and self._still
        passed = {Timer.PICTURE} if needs_picture else set()
        for timer, limit, find_start in (
            (Timer.STALL_WARN, self._limits.stall_warn, self._oldest_unremarked),
            (Timer.STALL_EXIT, self._limits.stall_exit, self._last_movement),
            (Timer.HELD_OFF, self._limits.stall_exit, self._oldest_unexplained),
        ):
            if self._timers.is_due(timer, now) and limit and (since := find_start()) is not None:
                if now >= since + limit:
                    passed.add(timer)
                else:
                    self._timers.start(timer, since + limit)
        return passed

    def surveyed(self, survey: SurveyRound, overview: Overview, now: float) -> list[Message]:
        for times in (self._still, self._done):
            for rank in times.keys() & survey.replies.keys():
                times[rank] = max(times[rank], survey.replies[rank].moved_at or -math.inf)
        if survey.has_excuse:
            # The rest may well be waiting for it, and need a while to move on once it has ended.
            self._quiet_until = now + 2 * self._limits.still
        news: list[Message] = []
        is_standstill = self._still and not (survey.has_excuse or survey.is_any_computing)
        if survey.purposes & {Timer.PICTURE, Timer.STALL_EXIT} and is_standstill:
            self._is_picture_held, seconds = True, now - max(self._still.values())
            news.append(messages.Picture(text.stall(len(self._still), seconds, overview)))
        if Timer.STALL_WARN in survey.purposes:
            is_quiet = now < self._quiet_until
            news += [] if is_quiet else self._remark_on_stall(overview, now)
            self._timers.start(Timer.STALL_WARN, now + (self._limits.still if is_quiet else 0))
        if Timer.STALL_EXIT in survey.purposes:
            news += self._end_job(overview, now)
        if Timer.HELD_OFF in survey.purposes:
            news += self._name_the_movers(survey, now) if now >= self._quiet_until else []
            self._timers.start(Timer.HELD_OFF, now + self._limits.still)
        return news

    def _has_stopped(self, since: float) -> None:
        self._timers.start(Timer.PROBE, since + self._limits.probe)
        if self._limits.stall_exit is not None:
            self._timers.start(Timer.STALL_EXIT, since + self._limits.stall_exit)

    def _stopped(self) -> dict[int, float]:
        return {**self._silent, **self._done, **self._still}

    def _oldest_unremarked(self) -> float | None:
        return min((at for r, at in self._still.items() if r not in self._remarked), default=None)

    def _oldest_unexplained(self) -> float | None:
        is_explained = self._has_named_mover or self._has_ended_job
        return None if is_explained else min(self._still.values(), default=None)

    def _last_movement(self) -> float | None:
        """When the last process stopped, if all have and some are not done."""
        stopped = self._stopped()
        is_stalled = self._still and len(stopped) == self._count and not self._has_ended_job
        return max(stopped.values()) if is_stalled else None

    def _remark_on_stall(self, overview: Overview, now: float) -> list[Message]:
        limit, oldest = self._limits.stall_warn or 0, self._oldest_unremarked()
        if oldest is None or now < oldest + limit:
            return []
        # Those that stopped soon after it are part of the same stall.
        counted = {rank: at for rank, at in self._still.items() if at <= now - limit / 2}
        self._remarked.update(counted)
        return self._show(text.stall(len(counted), now - max(counted.values()), overview))

    def _end_job(self, overview: Overview, now: float) -> list[Message]:
        since = self._last_movement()
        if since is None or now < since + (self._limits.stall_exit or 0):
            self._timers.start(Timer.STALL_EXIT, now)
            return []
        self._has_ended_job = True
        remark = text.stall(self._count, now - since, overview)
        return [*self._show(remark), messages.Stalled(text.stalled(now - since, overview))]

    def _show(self, remark: messages.Remark) -> list[Message]:
        is_new, self._last_picture = remark.details != self._last_picture, remark.details
        return [remark] if is_new else []

    def _name_the_movers(self, survey: SurveyRound, now: float) -> list[Message]:
        limit, oldest = self._limits.stall_exit or 0, self._oldest_unexplained()
        if oldest is None or now < oldest + limit:
            return []
        waiting = {rank for rank, at in self._stopped().items() if at <= now - limit / 2}
        ranks = sorted(survey.replies.keys() - waiting - self._done.keys())
        movers = {r: (survey.replies[r].mover, now - self._still.get(r, now)) for r in ranks}
        self._has_named_mover = bool(movers)
        return [text.held_off(movers, self._names, now - oldest)] if movers else []

    def _name_the_silent(self, ranks: list[int], now: float) -> list[Message]:
        if not ranks:
            return []
        self._silent.update((rank, self._unanswered[rank]) for rank in ranks)
        since = self._silent[rank := ranks[0]]
        self._has_stopped(since)
        news: list[Message] = [text.no_answer(ranks, self._names, now - since)]
        if self._suspect is None:
            self._suspect, pid = rank, self._names.hellos[rank].pid
            seconds = max(0, int(since + self._limits.heartbeat / 2 - now))
            failure = text.lost(rank, self._names.host(rank), pid, max(1, int(now - since)))
            news.append(messages.Suspect(rank, failure, seconds))
        return news

    def _end_silence(self, rank: int) -> list[Message]:
        self._unanswered.pop(rank, None)
        self._silent.pop(rank, None)
        if rank != self._suspect:
            return []
        self._suspect = None
        return [messages.Suspect(rank)]
