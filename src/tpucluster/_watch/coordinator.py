"""Process 0's side of the watch, as a state machine without I/O.

Every watching process, process 0 included, has one link to it. It puts the failures in one order
and passes them on. It asks where everyone is only when somebody wants to know or stands still, so a
working job costs it nothing. After each call the loop sends what is in ``outbox``.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace

from tpucluster._net.wire import Batch
from tpucluster._rollcall.naming import RankNames
from tpucluster._watch import messages, text, timing
from tpucluster._watch.messages import Failure, Message, Row
from tpucluster._watch.stalls import Stalls
from tpucluster._watch.surveys import Overview, Reply, SurveyRound
from tpucluster._watch.timing import Timer

_MOST_TOLD = 4  # Later failures are only counted.
_MOST_HELD = 3  # That are remarked on.
_NEARLY = 0.9  # Of one of JAX's time-outs, whose start is known only roughly.
_NO_REPLY = Reply(messages.NO_ANSWER)


class CoordinatorWatch:
    def __init__(
        self, names: RankNames, links: Mapping[Hashable, int], limits: timing.Limits, now: float
    ) -> None:
        self.outbox: list[tuple[Hashable, Message | Batch]] = []
        self.links = dict(links)
        self.timers = timing.Timers()
        self._names, self._count, self._limits = names, len(names.hellos), limits
        self._states = {rank: messages.RUNNING for rank, h in names.hellos.items() if h.watch}
        self._working = set(self._states)  # Those that may have work to lose.
        self._leaving: set[int] = set()
        self._held: set[int] = set()
        self._stalls = Stalls(names, limits, self.timers)
        self._failures: dict[int, Failure] = {}
        self._unsettled: list[Failure] = []
        self._has_read_late = False
        self._first_finish: tuple[int, float] | None = None
        self._has_raised = self._is_grace_over = self._has_counted = False
        self._has_explained_backend = False
        self._last_end: messages.EndJob | None = None
        self._survey: SurveyRound | None = None
        self._overview: Overview | None = None  # The last one, while it is fresh.
        self._told: list[Failure] = []
        self._alike: list[int] = []  # The ranks that have failed just like the first, and its own.
        self._surveys, self._counted_alike, self._is_survey_sparing = 0, 1, False
        self.tell_all(self._stalls.at_start())
        for rank in sorted(self._working - set(links.values())):
            self._lose(rank, now)  # It went between its release and now.

    def received(self, link: Hashable, message: Message, now: float) -> None:
        rank = self.links[link]
        self.tell_all(self._stalls.heard(rank))
        match message:
            case Failure() if message.kind in (messages.RAISED, messages.BACKEND, messages.CONNECT):
                self._fail(replace(message, rank=rank, host=self._names.host(rank)), now)
            case messages.Overdue():
                self._has_read_late = True
            case messages.Held(failure):
                self._remark_on_held(replace(failure, rank=rank, host=self._names.host(rank)))
            case messages.Finished():
                self._finish(rank, now)
            case messages.Idle():
                self._stalls.is_done(rank, now)
                self._stop_working(rank)
            case messages.Bye():
                self._let_go(rank)
            case messages.Still(milliseconds):
                self.outbox.append((link, messages.Noted()))
                if self._states.get(rank) == messages.FINISHED:  # That has a remark of its own.
                    self._stalls.is_done(rank, now - milliseconds / 1000)
                else:
                    self._stalls.stands_still(rank, now - milliseconds / 1000, now)
            case messages.Moved():
                self.tell_all(self._stalls.moved(rank, now))
            case messages.Survey(is_brief) if self._overview is not None:
                self._reply(link, self._overview, is_brief=is_brief)
            case messages.Survey(is_brief):
                self._ask(now).askers.add((link, is_brief))
            case messages.Stuck() if not self._has_explained_backend:
                self._has_explained_backend = True
                self._ask(now).purposes.add(Timer.SLOW_BACKEND)
            case messages.Here() if self._survey and message.number == self._survey.number:
                self._survey.add(rank, message, now)

    def closed(self, link: Hashable, now: float, *, timed_out: bool = False) -> None:
        if (rank := self.links.pop(link, None)) is None:
            return
        if self._survey is not None:
            self._survey.awaited.discard(rank)
        self.tell_all(self._stalls.closed(rank))
        is_running = rank not in self._leaving and messages.RUNNING in self._states.values()
        if timed_out and not (self._limits.has_barrier or self._stalls.is_any_waiting):
            self._let_go(rank)  # The job works on, so it is only our connection that has gone.
        elif rank != 0 and is_running:  # Process 0 has not lost itself.
            self._lose(rank, now, self._limits.host_gone if timed_out else 0)
        self._stop_working(rank)

    def advance(self, now: float) -> None:
        is_due = self.timers.is_due
        if is_due(Timer.SETTLE, now) or (is_due(Timer.END, now) and not self._unsettled):
            self.settle(now)
        if is_due(Timer.COUNT, now):
            self._has_counted = True
            self._count_alike()
            if self._has_untold:
                self.tell_all([text.more_failures(len(self._failures) - 1)])
        if is_due(Timer.EARLY_FINISH, now) and not self._failures:
            self._ask(now).purposes.add(Timer.EARLY_FINISH)
        if is_due(Timer.STALE, now):
            self._overview = None
        self.tell_all(self._stalls.look_for_silence(self.links.values(), now))
        if purposes := self._stalls.needs_survey(now):
            self._ask(now, spares_the_busy=purposes == {Timer.PICTURE}).purposes |= purposes
        if is_due(Timer.SURVEY, now):  # Answers may have come while earlier ones were being read.
            self.timers.start(Timer.LAST_ANSWERS, now + timing.SETTLE)
        if self._survey and (is_due(Timer.LAST_ANSWERS, now) or not self._survey.awaited):
            self.timers.cancel(Timer.SURVEY)
            self.timers.cancel(Timer.LAST_ANSWERS)
            survey, self._survey = self._survey, None
            self._conclude(survey, now)

    def settle(self, now: float) -> None:
        """Announce the failures that have come in."""
        arrived, self._unsettled = self._unsettled, []
        # A kill makes its neighbours' collectives raise, and their news can overtake its close.
        ordered = sorted(arrived, key=lambda each: each.kind != messages.LOST)
        if self._has_read_late and not self._told:
            # Failures and finishes may have been any time apart, and are not read oldest first.
            are_alike = len(set(map(_likeness, arrived))) == 1
            ordered = [replace(each, is_ordered=are_alike, after=()) for each in arrived]
        for failure in ordered:
            is_alike = not self._told or _likeness(failure) == _likeness(self._told[0])
            if not self._told or (not is_alike and len(self._told) < _MOST_TOLD):
                self._told.append(failure)
                self.tell_all([failure])
            if is_alike:
                self._alike.append(failure.rank)
        if self._counted_alike == 1 or len(self._alike) == self._count:
            self._count_alike()
        if self._has_untold or len(self._alike) > self._counted_alike:
            # Ever more rarely, as a large pod falls over.
            pause = timing.RECOUNT if self._has_counted else timing.COUNT
            self.timers.start(Timer.COUNT, now + pause)
        is_over = not self._working and len(self._states) == self._count
        end = messages.EndJob(is_over or self._is_grace_over)
        if self._has_raised and self._last_end != end:
            self._last_end = end
            self.tell_all([end])

    @property
    def _has_untold(self) -> bool:
        return len(self._failures) - len(self._unsettled) > len(self._told) + len(self._alike[1:])

    def _count_alike(self) -> None:
        if len(self._alike) > self._counted_alike:
            self._counted_alike = len(self._alike)
            self.tell_all([text.failed_alike(self._told[0], self._alike, self._count)])

    def _finish(self, rank: int, now: float) -> None:
        if self._states.get(rank) == messages.RUNNING:
            self._states[rank] = messages.FINISHED
            self.tell_all(self._stalls.moved(rank, now))
            is_first, self._first_finish = not self._first_finish, self._first_finish or (rank, now)
            if not self._limits.has_barrier:
                self._leaving.add(rank)
                self.tell_all([messages.Finished()] if rank == 0 else [])
            elif is_first:
                seconds = min(timing.EARLY_FINISH, self._limits.barrier / 2)
                self.timers.start(Timer.EARLY_FINISH, now + seconds)

    def _remark_on_held(self, failure: Failure) -> None:
        if len(self._held) < _MOST_HELD and failure.rank not in self._held:
            self._held.add(failure.rank)
            self.tell_all([text.held(failure, self._names)])
            self._tell_of_barrier(replace(failure, kind=messages.RAISED), timing.HELD)

    def _tell_of_barrier(self, failure: Failure, waited: float) -> None:
        seconds = max(0, int(_NEARLY * self._limits.barrier - waited))
        failure = replace(failure, lasted=int(waited) or 1, status=None)
        self.tell_all([messages.Suspect(failure.rank, failure, seconds)])

    def _let_go(self, rank: int) -> None:
        self._leaving.add(rank)
        if self._states.get(rank) == messages.RUNNING:
            del self._states[rank]  # It works on, unwatched.
        elif self._first_finish is not None and self._first_finish[0] == rank:
            self.timers.cancel(Timer.EARLY_FINISH)  # JAX has not held it, as in a recoverable job.
        self._stop_working(rank)

    def _lose(self, rank: int, now: float, silence: int = 0) -> None:
        host, pid = self._names.host(rank), self._names.hellos[rank].pid
        self._fail(text.lost(rank, host, pid, silence), now)
        if not self._limits.has_barrier:  # JAX will abort nobody, so the rest may wait for ever.
            self._stalls.is_done(rank, now)
        self._stop_working(rank)

    def _fail(self, failure: Failure, now: float) -> None:
        if (rank := failure.rank) not in self._failures:
            self._states[rank] = messages.LOST if failure.kind == messages.LOST else messages.FAILED
            finished = self._first_finish[:1] if self._first_finish and not self._failures else ()
            self._failures[rank] = replace(failure, after=tuple(set(finished) - {rank}))
            self._unsettled.append(self._failures[rank])
        self._has_raised |= failure.kind == messages.RAISED
        self._is_grace_over |= failure.was_held
        self._overview = None
        self.timers.start(Timer.SETTLE, now + timing.SETTLE)

    def _stop_working(self, rank: int) -> None:
        self._working.discard(rank)
        if not self._working and self._has_raised:
            self.timers.start(Timer.END, 0)

    def _ask(self, now: float, *, spares_the_busy: bool = False) -> SurveyRound:
        if self._survey is None or (self._is_survey_sparing and not spares_the_busy):
            self._surveys, self._is_survey_sparing = self._surveys + 1, spares_the_busy
            purposes = self._survey.purposes if self._survey else set()
            self._survey = SurveyRound(self._surveys, set(self.links.values()), purposes=purposes)
            self.timers.cancel(Timer.SURVEY)
            self.timers.start(Timer.SURVEY, now + timing.survey(self._count))
            self.tell_all([messages.Where(self._surveys, True, spares_the_busy)])
        return self._survey

    def _conclude(self, survey: SurveyRound, now: float) -> None:
        rows = [self._row(rank, survey) for rank in sorted(self._names.hellos)]
        overview = Overview(rows, {number: each for each, number in survey.snapshots.items()})
        self._overview = None if self._is_survey_sparing else overview
        self.timers.start(Timer.STALE, now + timing.reuse(len(rows)))
        for link, is_brief in survey.askers:
            self._reply(link, overview, is_brief=is_brief)
        if Timer.SLOW_BACKEND in survey.purposes:
            there = {rank for rank, reply in survey.replies.items() if reply.has_reached_backend}
            self.tell_all([text.not_at_backend([row for row in rows if row.rank not in there])])
        working = [row for row in rows if row.state != messages.FINISHED]
        if Timer.EARLY_FINISH in survey.purposes and self._first_finish is not None and working:
            rank, since = self._first_finish
            if survey.has_excuse:
                self.timers.start(Timer.EARLY_FINISH, now + timing.EARLY_FINISH)
            elif messages.RUNNING in self._states.values():
                self.tell_all([text.early_finish(rows[rank], now - since, overview)])
            self._tell_of_barrier(Failure(messages.LEFT_EARLY, rank, rows[rank].host), now - since)
        self.tell_all(self._stalls.surveyed(survey, overview, now))

    def _reply(self, link: Hashable, overview: Overview, *, is_brief: bool) -> None:
        self.outbox.append((link, overview.in_brief if is_brief else overview.in_full))

    def _row(self, rank: int, survey: SurveyRound) -> Row:
        state, location, snapshot, *_ = survey.replies.get(rank, _NO_REPLY)
        if (known := self._states.get(rank, messages.NOT_WATCHING)) != messages.RUNNING:
            failure = self._failures.get(rank)
            state, location, snapshot = known, failure.location if failure else "", 0
        names, pid = self._names, self._names.hellos[rank].pid
        return Row(rank, names.title(rank), state, names.host(rank), pid, location, snapshot)

    def tell_all(self, news: Iterable[Message]) -> None:
        self.outbox += [(link, message) for message in news for link in self.links]


def _likeness(failure: Failure) -> Hashable:
    if failure.kind == messages.LOST:
        return failure.rank
    is_told_by_place = failure.location and failure.error != "SystemExit"
    return failure.kind, failure.error, failure.location, is_told_by_place or failure.message
