"""Process 0's side of the watch, as a state machine without I/O.

Every watching process, process 0 included, has one link to the hub. The hub passes failures on, and
asks where everyone is only when somebody wants to know or has said that it stands still. So a
working job costs it nothing.

After each call the shell takes ``outbox``, as with the roster, and the less urgent ``replies``.
"""

from collections.abc import Hashable, Mapping
from dataclasses import replace

from tpucluster._rollcall.messages import Hello
from tpucluster._rollcall.naming import RankNames
from tpucluster._values.text import fitted
from tpucluster._watch import messages, timing, wording
from tpucluster._watch.failures import Failures
from tpucluster._watch.messages import Failure, Row
from tpucluster._watch.stalls import Stalls
from tpucluster._watch.surveys import Result, Survey

_MOST_HELD = 3  # That are remarked on.
_NEARLY = 0.9  # Of one of JAX's time-outs, whose start the hub knows only roughly.


class Hub:
    def __init__(
        self,
        names: RankNames,
        hellos: Mapping[int, Hello],
        links: Mapping[Hashable, int],
        limits: timing.Limits,
        now: float,
    ) -> None:
        self.outbox: list[tuple[Hashable, messages.Message]] = []
        self.replies: list[tuple[Hashable, tuple[messages.Message, ...]]] = []
        self.links = dict(links)
        self._names, self._hellos, self._limits = names, hellos, limits
        self._states = {rank: messages.RUNNING for rank, hello in hellos.items() if hello.watch}
        self._working = set(self._states)  # Those that may have work to lose.
        self._leaving: set[int] = set()
        self._held: set[int] = set()
        self._failures, self._timers = Failures(), timing.Timers()
        self._stalls = Stalls(names, len(hellos), limits, self._tell_all, self._lost)
        self._first_finish: tuple[int, float] | None = None
        self._has_raised = self._is_grace_over = self._has_counted = False
        self._has_explained_backend = False
        self._last_end: messages.EndJob | None = None
        self._survey: Survey | None = None
        self._result: Result | None = None  # Of the last one, while it is fresh.
        self._surveys = 0
        for rank in sorted(self._working - set(links.values())):
            self._lose(rank, now)  # It went between its release and now.

    @property
    def next_due(self) -> float | None:
        dues = (self._timers.next_due, self._stalls.timers.next_due)
        return min((due for due in dues if due is not None), default=None)

    def received(self, link: Hashable, message: messages.Message, now: float) -> None:
        rank = self.links[link]
        self._stalls.heard(rank)
        match message:
            case Failure() if message.kind in (messages.RAISED, messages.BACKEND, messages.CONNECT):
                self._fail(replace(message, rank=rank, host=self._host(rank)), now)
            case messages.Overdue():
                self._failures.overdue.add(rank)
            case messages.Held(failure):
                self._remark_on_held(replace(failure, rank=rank, host=self._host(rank)))
            case messages.Finished():
                self._finish(rank, now)
            case messages.Idle():
                self._stalls.is_idle(rank, now)
                self._stop_working(rank)
            case messages.Bye():
                self._let_go(rank)
            case messages.Still(milliseconds):
                self.outbox.append((link, messages.Noted()))
                if self._states.get(rank) != messages.FINISHED:  # That has a remark of its own.
                    self._stalls.stands_still(rank, now - milliseconds / 1000)
            case messages.Moved():
                self._stalls.moved(rank)
            case messages.Survey(is_brief) if self._result is not None:
                self._reply(link, self._result, is_brief=is_brief)
            case messages.Survey(is_brief):
                self._ask(now).askers.add((link, is_brief))
            case messages.Stuck() if not self._has_explained_backend:
                self._has_explained_backend = True
                self._ask(now).purposes.add("backend")
            case messages.Here() if self._survey and message.number == self._survey.number:
                self._survey.add(rank, message)

    def closed(self, link: Hashable, now: float, *, timed_out: bool = False) -> None:
        if (rank := self.links.pop(link, None)) is None:
            return
        if self._survey is not None:
            self._survey.awaited.discard(rank)
        self._stalls.closed(rank)
        is_running = rank not in self._leaving and messages.RUNNING in self._states.values()
        if rank != 0 and is_running:  # The hub is process 0.
            self._lose(rank, now, self._limits.host_gone * timed_out)
        self._stop_working(rank)

    def advance(self, now: float) -> None:
        is_due = self._timers.is_due
        if is_due("settle", now) or (is_due("end", now) and not self._failures.unsettled):
            self.flush(now)
        if is_due("count", now):
            self._has_counted = True
            self._remark(wording.more_failures(len(self._failures.by_rank) - 1))
        if is_due("finish", now) and not self._failures.by_rank:
            self._ask(now).purposes.add("finish")
        if is_due("stale", now):
            self._result = None
        for purpose in self._stalls.advance(self.links.values(), now):
            self._ask(now).purposes.add(purpose)
        if is_due("survey", now):  # Answers may have come while the earlier ones were being read.
            self._timers.start("last answers", now + timing.SETTLE)
        if self._survey is not None and (is_due("last answers", now) or not self._survey.awaited):
            self._timers.cancel("survey")
            self._timers.cancel("last answers")
            survey, self._survey = self._survey, None
            self._conclude(survey, now)

    def flush(self, now: float) -> None:
        """Announce the failures that have come in."""
        for failure in self._failures.settle():
            self._tell_all(failure)
        if self._failures.has_untold:  # Ever more rarely, as a large pod falls over.
            self._timers.start(
                "count", now + (timing.RECOUNT if self._has_counted else timing.COUNT)
            )
        is_over = not self._working and len(self._states) == len(self._hellos)
        end = messages.EndJob(is_over or self._is_grace_over)
        if self._has_raised and self._last_end != end:
            self._last_end = end
            self._tell_all(end)

    def _finish(self, rank: int, now: float) -> None:
        if self._states.get(rank) == messages.RUNNING:
            self._states[rank] = messages.FINISHED
            self._stalls.moved(rank)
            if self._first_finish is None:
                self._first_finish = (rank, now)
                self._timers.start(
                    "finish", now + min(timing.EARLY_FINISH, self._limits.barrier / 2)
                )

    def _remark_on_held(self, failure: Failure) -> None:
        if len(self._held) < _MOST_HELD and failure.rank not in self._held:
            self._held.add(failure.rank)
            self._remark(wording.held(failure, self._names))
            self._tell_of_barrier(replace(failure, kind=messages.RAISED), timing.HELD)

    def _tell_of_barrier(self, failure: Failure, waited: float) -> None:
        seconds = max(0, int(_NEARLY * self._limits.barrier - waited))
        failure = replace(failure, waited=int(waited) or 1, status=None)
        self._tell_all(messages.Suspect(failure.rank, failure, seconds))

    def _let_go(self, rank: int) -> None:
        self._leaving.add(rank)
        if self._states.get(rank) == messages.RUNNING:
            del self._states[rank]  # It works on, unwatched.
        elif self._first_finish is not None and self._first_finish[0] == rank:
            self._timers.cancel("finish")  # JAX has not held it, as in a recoverable job.
        self._stop_working(rank)

    def _lose(self, rank: int, now: float, silence: int = 0) -> None:
        self._fail(self._lost(rank, silence), now)
        self._stop_working(rank)

    def _lost(self, rank: int, silence: int) -> Failure:
        return wording.lost(rank, self._host(rank), self._hellos[rank].pid, silence)

    def _fail(self, failure: Failure, now: float) -> None:
        rank, known = failure.rank, self._failures.by_rank
        if rank not in known:
            self._states[rank] = messages.LOST if failure.kind == messages.LOST else messages.FAILED
            finished = self._first_finish[:1] if self._first_finish and not known else ()
            self._failures.add(replace(failure, after=tuple(set(finished) - {rank})))
        self._has_raised |= failure.kind == messages.RAISED
        self._is_grace_over |= failure.kind == messages.RAISED and failure.waited > 0
        self._result = None
        self._timers.start("settle", now + timing.SETTLE)

    def _stop_working(self, rank: int) -> None:
        self._working.discard(rank)
        if not self._working and self._has_raised:
            self._timers.start("end", 0)

    def _ask(self, now: float) -> Survey:
        if self._survey is None:
            self._surveys += 1
            self._survey = Survey(self._surveys, set(self.links.values()))
            self._timers.start("survey", now + timing.survey(len(self._hellos)))
            self._tell_all(messages.Where(self._surveys, wants_snapshot=True))
        return self._survey

    def _conclude(self, survey: Survey, now: float) -> None:
        rows = [self._row(rank, survey) for rank in sorted(self._hellos)]
        result = self._result = Result(rows, {n: each for each, n in survey.snapshots.items()})
        self._timers.start("stale", now + timing.reuse(len(rows)))
        for link, is_brief in survey.askers:
            self._reply(link, result, is_brief=is_brief)
        if "backend" in survey.purposes:
            text = wording.not_at_backend(
                [row for row in rows if row.rank not in survey.at_backend]
            )
            self._tell_all(messages.Remark(fitted(text, messages.LONGEST_REMARK), True))
        working = [row for row in rows if row.state != messages.FINISHED]
        if "finish" in survey.purposes and self._first_finish is not None and working:
            rank, since = self._first_finish
            who, others = self._names.label(rank, self._host(rank)), len(rows) - len(working) - 1
            if messages.RUNNING in self._states.values():
                self._remark(wording.early_finish(who, others, now - since, working))
            self._tell_of_barrier(Failure(messages.LEFT_EARLY, rank, self._host(rank)), now - since)
        self._stalls.surveyed(survey.purposes, result, now)

    def _reply(self, link: Hashable, result: Result, *, is_brief: bool) -> None:
        self.replies.append((link, result.in_brief if is_brief else result.in_full))

    def _row(self, rank: int, survey: Survey) -> Row:
        known = self._states.get(rank, messages.NOT_WATCHING)
        state, location, snapshot = survey.answers.get(rank, (messages.NO_ANSWER, "", 0))
        if known != messages.RUNNING:
            failure = self._failures.by_rank.get(rank)
            state, location, snapshot = known, failure.location if failure else "", 0
        title, pid = self._names.title(rank), self._hellos[rank].pid
        return Row(rank, title, state, self._host(rank), pid, location, snapshot)

    def _host(self, rank: int) -> str:
        hello = self._hellos[rank]
        return self._names.host(rank) or hello.listed or hello.address or hello.host

    def _remark(self, text: str) -> None:
        self._tell_all(messages.Remark(fitted(text, messages.LONGEST_REMARK)))

    def _tell_all(self, message: messages.Message) -> None:
        self.outbox += [(link, message) for link in self.links]
