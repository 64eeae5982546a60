"""Process 0's side of the watch, as a state machine without I/O.

Every watching process, process 0 included, has one link to the hub. The hub puts failures in one
order and tells everyone, so all hosts name the same first one. It asks where everyone is only when
somebody wants to know, and so a healthy job costs it nothing.

After each call the shell takes ``outbox``, as with the roster.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace

from tpucluster._rollcall.messages import Hello
from tpucluster._rollcall.naming import RankNames
from tpucluster._values.text import fitted
from tpucluster._watch import messages, timing, wording
from tpucluster._watch.messages import Failure, Here, Row

_MOST_CONSEQUENCES = 3  # Those after are only counted.


@dataclass
class _Survey:
    """One round of asking, and everyone who is waiting for its result."""

    number: int
    awaited: set[int]
    answers: dict[int, Here] = field(default_factory=dict)
    askers: set[Hashable] = field(default_factory=set)
    is_for_backend: bool = False
    is_for_finish: bool = False


class Hub:
    def __init__(
        self,
        names: RankNames,
        hellos: Mapping[int, Hello],
        links: Mapping[Hashable, int],
        now: float,
    ) -> None:
        self.outbox: list[tuple[Hashable, messages.Message | None]] = []
        self.links = dict(links)
        self._names, self._hellos = names, hellos
        self._states = {rank: messages.RUNNING for rank, hello in hellos.items() if hello.watch}
        self._working = set(self._states)  # Those that may have work to lose.
        self._leaving: set[int] = set()
        self._overdue: set[int] = set()
        self._held: set[int] = set()
        self._failures: dict[int, Failure] = {}
        self._unsettled: list[Failure] = []
        self._told = self._counted = 0  # Failures, each with its own line or in a count.
        self._first_finish: tuple[int, float] | None = None
        self._has_raised = self._is_grace_over = self._has_explained_backend = False
        self._last_end: messages.EndJob | None = None  # The last that was sent.
        self._survey: _Survey | None = None
        self._surveys = 0
        self._timers = timing.Timers()
        for rank in sorted(self._working - set(links.values())):
            self._lose(rank, now)  # It went between its release and now.

    @property
    def next_due(self) -> float | None:
        return self._timers.next_due

    @property
    def _is_running(self) -> bool:
        return messages.RUNNING in self._states.values()

    def received(self, link: Hashable, message: messages.Message, now: float) -> None:
        rank = self.links[link]
        if isinstance(message, Failure) and message.kind != messages.LOST:
            self._fail(replace(message, rank=rank, host=self._host(rank)), now)
        elif isinstance(message, messages.Overdue):
            self._overdue.add(rank)
        elif isinstance(message, messages.Held):
            self._remark_on_held(replace(message.failure, rank=rank, host=self._host(rank)))
        elif isinstance(message, messages.Finished):
            self._finish(rank, now)
        elif isinstance(message, messages.Idle):
            self._stop_working(rank)
        elif isinstance(message, messages.Bye):
            self._let_go(rank)
        elif isinstance(message, messages.Survey):
            self._ask(now).askers.add(link)
        elif isinstance(message, messages.Stuck) and not self._has_explained_backend:
            self._has_explained_backend = self._ask(now).is_for_backend = True
        elif isinstance(message, Here) and self._survey and message.number == self._survey.number:
            self._survey.answers[rank] = message
            self._survey.awaited.discard(rank)

    def closed(self, link: Hashable, now: float, silence: int = 0) -> None:
        """``silence`` is the seconds after which the link timed out, if it did."""
        if (rank := self.links.pop(link, None)) is None:
            return
        if self._survey is not None:
            self._survey.awaited.discard(rank)
        if rank != 0 and rank not in self._leaving and self._is_running:  # The hub is process 0.
            self._lose(rank, now, silence)
        self._stop_working(rank)

    def advance(self, now: float) -> None:
        if self._timers.is_due("settle", now):
            self.flush(now)
        if self._timers.is_due("end", now) and not self._unsettled:
            self.flush(now)
        if self._timers.is_due("count", now):
            self._counted = len(self._failures)
            self._tell_all(messages.Remark(wording.more_failures(self._counted - 1)))
        if self._timers.is_due("finish", now) and self._is_running and not self._failures:
            self._ask(now).is_for_finish = True
        if self._survey is not None and (
            self._timers.is_due("survey", now) or not self._survey.awaited
        ):
            self._timers.cancel("survey")
            survey, self._survey = self._survey, None
            self._conclude(survey, now)

    def _host(self, rank: int) -> str:
        hello = self._hellos[rank]
        return self._names.host(rank) or hello.listed or hello.address or hello.host

    def _finish(self, rank: int, now: float) -> None:
        if self._states.get(rank) == messages.RUNNING:
            self._states[rank] = messages.FINISHED
            if self._first_finish is None:
                self._first_finish = (rank, now)
                self._timers.start("finish", now + timing.EARLY_FINISH)

    def _remark_on_held(self, failure: Failure) -> None:
        if len(self._held) < _MOST_CONSEQUENCES and failure.rank not in self._held:
            self._held.add(failure.rank)
            self._tell_all(messages.Remark(wording.held(failure, self._names)))

    def _let_go(self, rank: int) -> None:
        self._leaving.add(rank)
        if self._states.get(rank) == messages.RUNNING:
            del self._states[rank]  # It works on, unwatched.
        elif self._first_finish is not None and self._first_finish[0] == rank:
            self._timers.cancel("finish")  # JAX has not held it, as in a recoverable job.
        self._stop_working(rank)

    def _lose(self, rank: int, now: float, silence: int = 0) -> None:
        self._fail(wording.lost(rank, self._host(rank), self._hellos[rank].pid, silence), now)
        self._stop_working(rank)

    def _fail(self, failure: Failure, now: float) -> None:
        rank = failure.rank
        if rank not in self._failures:
            self._states[rank] = messages.LOST if failure.kind == messages.LOST else messages.FAILED
            finished = self._first_finish[:1] if self._first_finish and not self._failures else ()
            self._failures[rank] = failure
            self._unsettled.append(replace(failure, after=tuple(set(finished) - {rank})))
            self._timers.start("settle", now + timing.SETTLE)
        if failure.kind == messages.RAISED:
            self._has_raised = True
            self._is_grace_over |= failure.waited > 0
            self._timers.start("settle", now + timing.SETTLE)

    def _stop_working(self, rank: int) -> None:
        self._working.discard(rank)
        if not self._working and self._has_raised:
            self._timers.start("end", 0)

    def flush(self, now: float) -> None:
        """Announce the failures that have come in."""
        for failure in self._in_order():
            if self._told <= _MOST_CONSEQUENCES:
                self._told += 1
                self._tell_all(failure)
            else:
                # Ever more rarely, as a large pod falls over.
                self._timers.start(
                    "count", now + (timing.RECOUNT if self._counted else timing.COUNT)
                )
        self._unsettled.clear()
        is_over = not self._working and len(self._states) == len(self._hellos)
        if self._has_raised and self._last_end != (
            end_job := messages.EndJob(is_over or self._is_grace_over)
        ):
            self._last_end = end_job
            self._tell_all(end_job)

    def _in_order(self) -> list[Failure]:
        """A kill makes its neighbours' collectives raise, and their news can overtake its close."""
        ordered = sorted(self._unsettled, key=lambda each: each.kind != messages.LOST)
        if ordered[:1] == self._unsettled[:1] or self._unsettled[0].rank not in self._overdue:
            return ordered
        # Read late, they may have been any time apart.
        return [replace(each, is_ordered=False) for each in self._unsettled]

    def _tell_all(self, message: messages.Message) -> None:
        self.outbox += [(link, message) for link in self.links]

    def _ask(self, now: float) -> _Survey:
        if self._survey is None:
            self._surveys += 1
            self._timers.start("survey", now + timing.survey(len(self._hellos)))
            self._survey = _Survey(self._surveys, set(self.links.values()))
            self._tell_all(messages.Where(self._surveys))
        return self._survey

    def _conclude(self, survey: _Survey, now: float) -> None:
        rows = [self._row(rank, survey.answers.get(rank)) for rank in sorted(self._hellos)]
        for link in survey.askers & self.links.keys():
            self.outbox += [(link, part) for part in in_parts(rows)]
        if survey.is_for_backend:
            there = {rank for rank, here in survey.answers.items() if here.has_reached_backend}
            text = wording.not_at_backend([row for row in rows if row.rank not in there])
            self._tell_all(messages.Remark(fitted(text, messages.LONGEST_REMARK), True))
        working = [row for row in rows if row.state != messages.FINISHED]
        if survey.is_for_finish and self._first_finish is not None and self._is_running:
            rank, since = self._first_finish
            who, others = self._names.label(rank, self._host(rank)), len(rows) - len(working) - 1
            text = wording.early_finish(who, others, now - since, working)
            self._tell_all(messages.Remark(fitted(text, messages.LONGEST_REMARK)))

    def _row(self, rank: int, here: Here | None) -> Row:
        state, location = self._states.get(rank, messages.NOT_WATCHING), ""
        if state == messages.RUNNING:
            state, location = (here.state, here.location) if here else (messages.NO_ANSWER, "")
        elif state == messages.FAILED:
            location = self._failures[rank].location
        return Row(
            rank, self._names.title(rank), state, self._host(rank), self._hellos[rank].pid, location
        )


def in_parts(rows: list[Row]) -> list[messages.Rows]:
    size = messages.ROWS_PER_MESSAGE
    starts = range(0, len(rows), size)
    return [messages.Rows(tuple(rows[at : at + size]), at == starts[-1]) for at in starts]
