"""Who stands still, and what follows from that: a picture, a remark and the job's end.

Processes say when they stop and when they move again. A survey precedes each step, in which each
says how long it has stood still, leaving out any suspension.

- Soon after all have stopped, every host quietly keeps a picture, in case the job dies.
- When a process has stood still for the remark's limit, every host logs the picture, and the
  hosts compare their programs.
- When all have, and TPUCLUSTER_STALL_EXIT is set, a countdown runs to the job's end.
"""

import math
from dataclasses import replace

from tpucluster._failure.failure import Kind
from tpucluster._watch import messages
from tpucluster._watch.coordinator.members import Members
from tpucluster._watch.coordinator.programs import ProgramRounds
from tpucluster._watch.coordinator.silence import Silence
from tpucluster._watch.coordinator.surveys import Purpose, Survey, Surveys
from tpucluster._watch.messages import Activity, Picture, State
from tpucluster._watch.overview import Overview
from tpucluster._watch.timers import Countdown, CountdownStage, Timer
from tpucluster._watch.timing import Limits
from tpucluster._watch.wording import failures, remarks
from tpucluster._watch.wording.picture import picture_of


class KeptPicture:
    """The picture that every host keeps. The TPU runtime may end a hung job before any remark."""

    def __init__(self, members: Members, limits: Limits) -> None:
        self.timer = Timer()
        self._members = members
        self._limits = limits
        self._is_kept = False

    def keep(self, picture: Picture) -> None:
        self._is_kept = True
        self._members.tell_all(messages.KeepPicture(picture))

    def withdraw(self, now: float) -> None:
        if self._is_kept:
            self._is_kept = False
            self._members.tell_all(messages.KeepPicture())
            self.timer.start(now + self._limits.idle)


class Stalls:
    """See the module's docstring."""

    def __init__(
        self,
        members: Members,
        limits: Limits,
        surveys: Surveys,
        silence: Silence,
        programs: ProgramRounds,
    ) -> None:
        self._members = members
        self._limits = limits
        self._surveys = surveys
        self._silence = silence
        self._programs = programs
        self._still: dict[int, float] = {}  # Since when.
        self._gone: dict[int, float] = {}
        self._remarked: set[int] = set()  # Named as still, and not seen to move since.
        self._last_shown: tuple[str, ...] = ()
        self._quiet_until = -math.inf
        self._picture = KeptPicture(members, limits)
        self._countdown = Countdown(limits)
        self._check = Timer()

    @property
    def next_due(self) -> float:
        return min(self._check.due, self._picture.timer.due)

    @property
    def is_any_still(self) -> bool:
        return bool(self._still)

    def stopped(self, rank: int, since: float, now: float) -> None:
        self._still[rank] = since
        self._check_by(since)
        self._picture.timer.start(now + self._limits.tick)

    def moved(self, rank: int, now: float) -> None:
        self._still.pop(rank, None)
        self._countdown.reset()
        self._picture.withdraw(now)
        if self._remarked == {rank}:
            self._last_shown = ()
            self._members.tell_all(remarks.MOVING_AGAIN)
        self._remarked.discard(rank)

    def left(self, rank: int, now: float) -> None:
        """Its link has closed. Unless it works on unwatched, it will not move again."""
        since = self._still.pop(rank, now)
        self._remarked.discard(rank)
        if self._members.states[rank] is not State.NOT_WATCHING:
            self._gone[rank] = since
            self._check_by(since)

    def more_are_silent(self, now: float) -> None:
        self._check.start(now)

    def advance(self, now: float) -> None:
        if self._picture.timer.expire(now) and self._working_but_still():
            self._surveys.ask(Purpose.PICTURE, now)
        if self._check.expire(now):
            due = min(self._remark_due(), self._countdown_due())
            if due <= now:
                self._surveys.ask(Purpose.STALL, now)
            else:
                self._check.start(due)

    def surveyed(self, survey: Survey, overview: Overview, now: float) -> None:
        for rank in self._still.keys() & survey.replies.keys():
            self._still[rank] = max(self._still[rank], survey.replies[rank].moved_at)
        if survey.is_wait_intended:
            self._quiet_until = now + self._limits.still
        elif Purpose.PICTURE in survey.purposes:
            self._keep_picture(survey, overview, now)
        if Purpose.STALL in survey.purposes:
            self._take_step(survey, overview, now)
            self._check.start(now + self._limits.tick)

    def _check_by(self, since: float) -> None:
        self._check.start(since + (self._limits.stall_remark or math.inf))

    def _working_but_still(self) -> dict[int, float]:
        """Without those that have finished, whose wait has a remark of its own."""
        states = self._members.states
        return {rank: at for rank, at in self._still.items() if states[rank] is not State.FINISHED}

    def _remark_due(self) -> float:
        still = self._working_but_still()
        oldest = min((still[rank] for rank in still.keys() - self._remarked), default=math.inf)
        return max(oldest + (self._limits.stall_remark or math.inf), self._quiet_until)

    def _last_movement(self) -> float:
        """When the last process stopped; infinity unless all have."""
        stopped = {**self._silence.silent, **self._gone, **self._still}
        have_all_stopped = self._still and len(stopped) == self._members.count
        return max(stopped.values()) if have_all_stopped else math.inf

    def _countdown_due(self) -> float:
        if self._limits.stall_exit is None:
            return math.inf
        return self._countdown.due(self._last_movement())

    def _keep_picture(self, survey: Survey, overview: Overview, now: float) -> None:
        still = self._working_but_still()
        if still and Activity.COMPUTING not in survey.activities.values():
            self._picture.keep(picture_of(overview, len(still), now - max(still.values())))

    def _take_step(self, survey: Survey, overview: Overview, now: float) -> None:
        if now >= self._countdown_due():
            self._count_down(overview, now)
        elif now >= self._remark_due():
            self._remark(survey, overview, now)

    def _count_down(self, overview: Overview, now: float) -> None:
        since = self._last_movement()
        picture = picture_of(overview, self._members.count, now - since)
        self._countdown.step(now)
        self._remarked.update(self._still)
        if self._countdown.stage is CountdownStage.BEFORE_END:
            ends_in = self._countdown.due(since) - now
            self._members.tell_all(remarks.stall(picture, ends_in=ends_in))
            self._programs.stalled(now)
        else:
            if picture.lines != self._last_shown:
                self._members.tell_all(remarks.stall(picture))
            self._picture.keep(picture)
            self._members.tell_all(failures.stalled(Kind.JOB_STALLED, now - since, overview))
        self._last_shown = picture.lines

    def _remark(self, survey: Survey, overview: Overview, now: float) -> None:
        if self._countdown_due() <= now + self._limits.still:
            self._quiet_until = self._countdown_due()  # Its remark will serve.
            return
        # Those that stopped soon after the first are part of the same stall.
        recently = now - (self._limits.stall_remark or 0) / 2
        counted = {rank: at for rank, at in self._working_but_still().items() if at <= recently}
        self._remarked.update(counted)
        picture = picture_of(overview, len(counted), now - max(counted.values()))
        if picture.lines == self._last_shown:
            return
        self._last_shown = picture.lines
        names = self._members.names
        movers = survey.activities
        if 0 < len(movers) <= len(counted):
            picture = replace(picture, ranks=tuple(movers))
        self._members.tell_all(remarks.stall(picture, remarks.movers(movers, names)))
        self._programs.stalled(now)
        if movers and self._limits.stall_exit is not None:
            self._members.tell_all(remarks.stall_exit_waits(movers, names))
