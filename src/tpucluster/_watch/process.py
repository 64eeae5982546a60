"""Every process's side of the watch, as a state machine without I/O.

It passes this process's own news to the coordinator and words what comes back. Without a
coordinator, it can speak only of this process. After each call the loop sends ``outbox`` and logs
``lines``. It calls ``looked`` if ``needs_look``, and ``saw`` while there are ``questions``.
"""

import enum
import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tpucluster._exit.machine import Ending
from tpucluster._rollcall.messages import LONGEST_TEXT, Absent, Hello, Welcome
from tpucluster._rollcall.naming import RankNames
from tpucluster._values.text import fitted
from tpucluster._watch import messages, text, timing
from tpucluster._watch.messages import Failure, Message, Remark, Row, Snapshot
from tpucluster._watch.surveys import Overview
from tpucluster._watch.timing import Timer

_STALL_EXIT = "TPUCLUSTER_STALL_EXIT"
_MOST_SUSPECTS = 8
_ERRORS = {messages.STALLED: "Stalled", messages.LEFT_EARLY: "FinishedEarly"}
_OWN_QUESTION = messages.Where(0)


class Stage(enum.Enum):
    ROLL_CALL = enum.auto()
    WATCHING = enum.auto()
    ALONE = enum.auto()  # A job of one; or process 0 does not watch, has finished or is lost.


class Sign(NamedTuple):
    """The process has moved since ``at``. Without a ``mover``, that only cannot be ruled out."""

    at: float
    mover: str = ""
    is_computing: bool = False
    is_excused: bool = False


class Line(NamedTuple):
    text: str
    facts: dict[str, Any]  # They are public, as json_fields.


class Findings(NamedTuple):
    """What is known of the first failure, beyond its own words."""

    notes: tuple[str, ...] = ()
    ranks: tuple[int, ...] = ()  # More processes to look at.
    picture: tuple[str, ...] = ()
    alike: str = ""


class _Suspicion(NamedTuple):
    """JAX may abort the job on this process's account: it is silent, or long in the barrier."""

    failure: Failure
    known_at: float
    sure_from: float  # From then on, JAX has had time to give up.


class ProcessWatch:
    def __init__(self, names: RankNames, own: Hello, limits: timing.Limits) -> None:
        self.stage, self.state = Stage.ROLL_CALL, messages.RUNNING
        self.names, self.own, self.timers = names, own, timing.Timers()
        self.outbox: list[messages.Message] = []
        self.lines: list[Line] = []
        self.questions: list[messages.Where] = []
        self.first: Failure | None = None
        self.findings = Findings()
        self.ends_at: float | None = None  # When this process is to be ended.
        self.next_look: float | None = None
        self._limits, self._welcome = limits, Welcome()
        self._own_failure: Failure | None = None
        self._held: Failure | None = None
        self._logged: set[int] = set()
        self._suspicions: dict[int, _Suspicion] = {}
        self._own_freeze: tuple[Failure, float] | None = None  # And until when it may be the cause.
        self._picture: tuple[Remark, float] | None = None  # And when it came.
        self._gone: dict[int, str] = {}  # Process 0's state, once it has left without a barrier.
        self._sigterm = ""
        self._last_sign: Sign | None = None
        self._moved_at = self._quiet_since = -math.inf  # At the latest, and at the earliest.
        self._ending_variable, self._coordinator_silence = "TPUCLUSTER_EXIT_AFTER", 0.0
        self._is_still = self._is_idle = self._is_coordinator_silent = self._knows_first = False
        self._has_reached_backend = self._has_explained_backend = self._has_announced_end = False
        self._has_remarked = self._is_computing = False

    @property
    def next_due(self) -> float | None:
        ends_at = self.ends_at if self.first else None  # A failure is named before it is acted on.
        return min(filter(None, [self.timers.next_due, self.next_look, ends_at]), default=None)

    def is_to_end(self, now: float) -> bool:
        return self.first is not None and self.ends_at is not None and now >= self.ends_at

    def released(self, welcome: Welcome | None, now: float) -> None:
        """``welcome`` is None when there is no link to a coordinator."""
        self.stage, self._welcome = Stage.WATCHING if welcome else Stage.ALONE, welcome or Welcome()
        self._moved_at = self._quiet_since = now
        if welcome or (self.own.count == 1 and self._limits.stall_exit):
            self.next_look = now + self._limits.rest
        if self.state == messages.STARTING_BACKEND:  # The hosts have met because that takes long.
            self._stuck_in_backend(now)
        if self._own_failure is not None:  # It came while the hosts met in the background.
            self.timers.cancel(Timer.ECHO)
            self._fail(self._own_failure, now)

    def failed(self, ending: Ending, now: float, kind: str = messages.RAISED) -> None:
        if kind == messages.RAISED:
            self.state = messages.FAILED
        self._fail(self.failure_of(ending, kind), now)

    def failure_of(self, ending: Ending, kind: str = messages.RAISED) -> Failure:
        """The sender says where its fix is to be typed, so that a host of any release does too."""
        own, problem = self.own, ending.problem
        host, fix = own.listed or own.host, "Read that process's own log."
        if ending.error != "SystemExit":
            fix = problem.fix and f"Fix, on {self.names.label(own.rank, host)}: {problem.fix}"
        failure = Failure(kind, own.rank, host, own.pid, fitted(ending.error, 100))
        return replace(
            failure,
            message=fitted(problem.message.rstrip("."), LONGEST_TEXT),
            location=ending.location,
            fix=fitted(fix, LONGEST_TEXT),
            retryable=problem.retryable,
            status=ending.status,
        )

    def shutting_down(self, in_hand: Ending | None, now: float, *, is_idle: bool) -> None:
        """JAX's barrier is next. ``in_hand`` is an exception that may or may not be caught."""
        if in_hand is None:
            self.state = self.state if self.state == messages.FAILED else messages.FINISHED
            self.tell(messages.Finished())
        elif self._own_failure is None:
            self._held = self.failure_of(in_hand)
            self.timers.start(Timer.HELD, now + timing.HELD)
            if self._limits.exit_after is not None:
                seconds = max(self._limits.exit_after, timing.HELD_FOR_GOOD)
                self._held = replace(self._held, lasted=max(1, int(seconds)))
                self.timers.start(Timer.HELD_FOR_GOOD, now + seconds)
        if is_idle:
            self._is_idle = True
            self.tell(messages.Idle())
            self._expect_coordinator(now, self._limits.probe + self._limits.patience)
        if is_idle and self.own.count == 1 and self.ends_at is not None:
            self._plan_end(now, at_once=True)

    def tell(self, message: messages.Message) -> None:
        if self.stage is Stage.WATCHING:
            self.outbox.append(message)

    def backend_is_starting(self, is_starting: bool, now: float) -> None:
        self._has_reached_backend = True
        if self.state in (messages.RUNNING, messages.STARTING_BACKEND):
            self.state = messages.STARTING_BACKEND if is_starting else messages.RUNNING
        self.timers.cancel(Timer.SLOW_BACKEND)
        if is_starting and self.stage is not Stage.ROLL_CALL:
            self.timers.start(Timer.SLOW_BACKEND, now + timing.SLOW_BACKEND)

    def _stuck_in_backend(self, now: float) -> None:
        if self.stage is Stage.WATCHING and not self._has_explained_backend:
            self.outbox.append(messages.Stuck())
            self.timers.start(Timer.BACKEND_ANSWER, now + timing.survey_result(self.own.count))
        elif self.stage is Stage.ALONE and self.own.count > 1:
            self._say(text.slow_backend("Without a watch, the others cannot be seen."))

    def needs_look(self, now: float) -> bool:
        return self.next_look is not None and (now >= self.next_look or bool(self.questions))

    def looked(self, sign: "Sign | None", now: float) -> None:
        """``sign`` is of any movement since the last look."""
        limits = self._limits
        self._notice_own_freeze(now)
        self.next_look, self._is_computing = now + limits.tick, bool(sign and sign.is_computing)
        if sign is not None:
            self._moved_at = sign.at if sign.is_computing else now
            self._quiet_since = max(self._quiet_since, sign.at)
        if sign is not None and sign.mover:
            self._last_sign = sign
            self.next_look = now + (limits.rest if sign.is_computing else limits.idle)
        seconds = now - self._moved_at
        if (is_still := sign is None and now - self._quiet_since >= limits.still) != self._is_still:
            self._is_still, self._has_remarked = is_still, False
            self.tell(messages.Still(int(seconds * 1000)) if is_still else messages.Moved())
            self._expect_coordinator(now, limits.patience)
        has_no_judge = self.stage is Stage.ALONE and self._gone and not limits.has_barrier
        may_warn = has_no_judge and not self._has_remarked
        may_end = (has_no_judge or self.own.count == 1) and self._ending_variable != _STALL_EXIT
        own_limits = [may_warn and limits.stall_warn, may_end and limits.stall_exit]
        if any(limit and seconds >= limit for limit in own_limits):
            self.questions.append(_OWN_QUESTION)

    def saw(self, location: str, snapshot: Snapshot, now: float) -> None:
        """Answer the questions. A look has come just before."""
        seconds, sign = max(0, now - self._moved_at), self._last_sign
        here = messages.Here(
            number=0,
            state=self.state,
            location=location,
            has_reached_backend=self._has_reached_backend,
            still=int(seconds * 1000),
            mover=sign.mover if sign else "",
            is_excused=bool(sign and sign.is_excused) and seconds < self._limits.still,
            is_computing=self._is_computing,
        )
        while self.questions:
            if (where := self.questions.pop(0)) is _OWN_QUESTION:
                self._judge_own_stall(self.own_overview(location, snapshot), seconds, now)
            else:
                seen = snapshot if where.wants_snapshot else None
                self.tell(replace(here, number=where.number, snapshot=seen))

    def own_overview(self, location: str, snapshot: Snapshot) -> Overview:
        """The job as far as this process knows it without a survey."""
        known = {0: messages.NO_ANSWER} if self.stage is Stage.WATCHING else dict(self._gone)
        if (first := self.first) and first.kind not in (messages.STALLED, messages.LEFT_EARLY):
            known[first.rank] = messages.LOST if first.kind == messages.LOST else messages.FAILED
        rows = self.rows({**known, self.own.rank: self.state})
        rows[self.own.rank] = replace(rows[self.own.rank], location=location, snapshot=1)
        return Overview(rows, {1: snapshot})

    def rows(self, known: dict[int, str], rest: str = messages.UNKNOWN) -> list[Row]:
        names, own = self.names, self.own
        rows = [
            Row(rank, names.title(rank), known.get(rank, rest), names.host(rank))
            for rank in range(own.count)
        ]
        rows[own.rank] = replace(rows[own.rank], host=rows[own.rank].host or own.host, pid=own.pid)
        return rows

    def received(self, message: messages.Message, now: float) -> None:
        count = self.own.count
        self._notice_own_freeze(now)
        if self._is_coordinator_silent:
            self._is_coordinator_silent = False
            self._say(replace(text.ANSWERING_AGAIN, text=f"{self.names.label(0)} answers again."))
        match message:
            case Failure() if message.rank < count:
                self._learn_in_order(message, now, may_be_first=True)
            case Remark():
                self._say(message)
                if message.kind == text.FAILED_ALIKE:
                    self.findings = self.findings._replace(alike=message.text, ranks=message.ranks)
                if message.is_about_backend:
                    self._has_explained_backend = True
                    self.timers.cancel(Timer.BACKEND_ANSWER)
            case messages.Where(0):
                self.tell(messages.Here(0, self.state, ""))
            case messages.Where(number, _, True) if self._is_computing:
                self.tell(messages.Here(number, self.state, "", is_computing=True))
            case messages.Picture(remark):
                self._picture = (remark, now) if remark else None
            case messages.Sigterm(time):
                self._sigterm = f"A process had got SIGTERM at {time}, as in a preemption."
            case messages.Finished():
                self._gone[0] = messages.FINISHED
            case messages.Where():
                self.questions.append(message)
            case messages.EndJob(is_over):
                self._plan_end(now, at_once=is_over)
            case messages.Stalled(failure) if failure.rank < count:
                self._end_for_stall(failure, now)
            case messages.Suspect(rank, None):
                self._suspicions.pop(rank, None)
            case messages.Suspect(_, Failure() as failure, seconds) if failure.rank < count:
                if len(self._suspicions) < _MOST_SUSPECTS:
                    self._suspicions[failure.rank] = _Suspicion(failure, now, now + seconds)
            case messages.Bye():
                self.stage = Stage.ALONE
        self._expect_coordinator(now, self._limits.probe + self._limits.patience)

    def closed(self, now: float, *, timed_out: bool = False) -> None:
        was_watching, self.stage = self.stage is Stage.WATCHING, Stage.ALONE
        self.timers.cancel(Timer.SILENT_COORDINATOR)
        is_only_our_link = timed_out and not (self._limits.has_barrier or self._is_still)
        if was_watching and self.own.rank != 0 and not (self._gone or is_only_our_link):
            self._gone[0] = messages.LOST
            self._notice_own_freeze(now)
            silence = self._limits.host_gone if timed_out else 0
            failure = text.lost(0, "", self._welcome.pid, silence)
            # If it had stopped answering, this host may be the one that was cut off.
            failure = replace(failure, is_ordered=not self._is_coordinator_silent)
            self._learn_in_order(failure, now, may_be_first=not self.first)

    def advance(self, now: float) -> None:
        self._notice_own_freeze(now)
        is_due, coordinator = self.timers.is_due, self.names.label(0)
        if is_due(Timer.SILENT_COORDINATOR, now):
            self._is_coordinator_silent = True
            self._say(text.no_answer([0], self.names, self._coordinator_silence, text.MAY_BE_US))
        if is_due(Timer.OVERDUE, now) and self.first is None:
            self.tell(messages.Overdue())
        if is_due(Timer.ECHO, now) and self.first is None and self._own_failure is not None:
            self._learn(self._own_failure, now, may_be_first=False)
        if is_due(Timer.HELD, now) and self._held is not None:
            self.tell(messages.Held(self._held))
            if self.stage is not Stage.WATCHING:
                self._say(text.held(self._held, self.names))
        if is_due(Timer.HELD_FOR_GOOD, now) and self._held is not None:
            self._fail(self._held, now)
        if is_due(Timer.SLOW_BACKEND, now):
            self._stuck_in_backend(now)
        if is_due(Timer.BACKEND_ANSWER, now):
            self._say(text.slow_backend(f"{coordinator} does not answer."))
        if self.first and self.ends_at is not None and not self._has_announced_end:
            self._has_announced_end = True
            self._say(text.ending(max(0, self.ends_at - now), self._ending_variable))

    def _fail(self, failure: Failure, now: float) -> None:
        self._own_failure = self._own_failure or failure
        if self.stage is Stage.WATCHING:
            self.outbox.append(failure)
            self.timers.start(Timer.OVERDUE, now + timing.OVERDUE)
            self.timers.start(Timer.ECHO, now + timing.ECHO)
        elif self.stage is Stage.ROLL_CALL:
            self.timers.start(Timer.ECHO, now + timing.MEETING)
        else:
            self._learn(failure, now, may_be_first=self.own.count == 1)
        if failure.kind == messages.RAISED:
            self._plan_end(now, at_once=failure.was_held)

    def _expect_coordinator(self, now: float, seconds: float) -> None:
        """It asks regularly while any process waits."""
        self.timers.cancel(Timer.SILENT_COORDINATOR)
        is_remote = self.stage is Stage.WATCHING and self.own.rank != 0
        is_waiting = (self._is_still or self._is_idle) and not self._is_coordinator_silent
        if is_remote and is_waiting:
            self._coordinator_silence = seconds
            self.timers.start(Timer.SILENT_COORDINATOR, now + seconds + self._limits.tick)

    def _notice_own_freeze(self, now: float) -> None:
        """A look that is overdue means that this process was suspended, or the silent one."""
        limits, own = self._limits, self.own
        if self.next_look is None or (gap := now - self.next_look) <= 2 * limits.tick:
            return
        self.next_look = now
        self._moved_at += gap
        self._quiet_since += 0 if self._is_still else gap
        self._expect_coordinator(now, limits.probe + limits.patience)  # Its answer may be unread.
        if gap >= limits.heartbeat / 2:
            # It cannot know what happened meanwhile, and so claims no order.
            failure = text.lost(own.rank, own.listed or own.host, own.pid, int(gap))
            self._own_freeze = (replace(failure, is_ordered=False), now + limits.patience)

    def _judge_own_stall(self, overview: Overview, seconds: float, now: float) -> None:
        """There is no coordinator to do it."""
        self._picture = (remark := text.stall(1, seconds, overview), now)
        if not self._has_remarked:
            self._has_remarked = True
            self._say(remark)
        if seconds >= (self._limits.stall_exit or math.inf):
            self._end_for_stall(replace(text.stalled(seconds, overview), pid=self.own.pid), now)

    def _end_for_stall(self, failure: Failure, now: float) -> None:
        if self._limits.stall_exit is not None and self._ending_variable != _STALL_EXIT:
            self._ending_variable, self._has_announced_end = _STALL_EXIT, False
            self._logged.discard(failure.rank)
            self._learn(failure, now, may_be_first=True)
            self.ends_at = now

    def _learn_in_order(self, failure: Failure, now: float, *, may_be_first: bool) -> None:
        """When JAX aborts a job its connections close, and that must not pass for the cause."""
        is_first_loss = failure.kind == messages.LOST and self.first is None
        if is_first_loss and (cause := self._cause_of_abort(now)) is not None:
            self._learn(cause, now, may_be_first=True)
            failure = replace(failure, is_ordered=cause.is_ordered)
        self._learn(failure, now, may_be_first=may_be_first)

    def _cause_of_abort(self, now: float) -> Failure | None:
        if self._own_freeze is not None and now <= self._own_freeze[1]:
            return self._own_freeze[0]
        for failure, known_at, sure_from in self._suspicions.values():
            # A silence may have begun long before it was noticed.
            if (is_sure := now >= sure_from) or failure.kind == messages.LOST:
                lasted = failure.lasted + int(now - known_at)
                return replace(failure, lasted=lasted, is_ordered=is_sure)
        return None

    def _learn(self, failure: Failure, now: float, *, may_be_first: bool) -> None:
        """``may_be_first``: no other process can have failed before it, unheard of."""
        is_first = may_be_first and not self._knows_first
        order = text.FIRST if is_first else text.CONSEQUENCE if self._knows_first else ""
        self._knows_first |= may_be_first
        notes, picture = [self._sigterm] if self._sigterm else [], None
        if is_first or self.first is None:
            picture, self._picture = self._picture, None
            if picture and order and failure.retryable and not failure.lasted:
                order = ""  # As when the TPU runtime gives up on a hang, and aborts process 0.
                notes.append(text.FIRST_TO_GO)
            if failure.kind == messages.LOST and self._limits.on_tpu:
                failure = replace(failure, fix=f"{failure.fix} {text.TPU_LOGS}")
            held = picture[0] if picture else Remark("")
            self.first = failure
            ranks = held.ranks if text.FIRST_TO_GO in notes else ()
            self.findings = Findings(tuple(notes), ranks, held.details)
        if failure.rank not in self._logged:
            self._logged.add(failure.rank)
            order = order if failure.is_ordered else text.UNORDERED
            more = [*notes, order, failure.fix] if self.first is failure else [order]
            words = " ".join(filter(None, [text.problem_of(failure, self.names).message, *more]))
            facts = {"error": error_of(failure), "location": failure.location or None}
            remark = Remark(words, kind="failure", ranks=culprits_of(failure))
            self._say(remark, **facts, retryable=failure.retryable, is_first=order == text.FIRST)
        if picture and failure.kind != messages.STALLED:  # That has come with its remark.
            self._say(text.stood_still(picture[0], now - picture[1]))

    def _say(self, remark: Remark, **more: object) -> None:
        facts = {"kind": remark.kind, "rank": self.own.rank, "ranks": list(remark.ranks)}
        facts |= {"seconds": remark.seconds, "picture": list(remark.details), **more}
        self.lines.append(Line("\n  ".join([remark.text, *remark.details]), facts))

    def _plan_end(self, now: float, *, at_once: bool) -> None:
        if self._limits.exit_after is not None:
            end = now if at_once else now + self._limits.exit_after
            self.ends_at = min(end, self.ends_at or end)


def error_of(failure: Failure) -> str:
    return failure.error or _ERRORS.get(failure.kind, "LostContact")


def culprits_of(failure: Failure) -> tuple[int, ...]:
    return () if failure.kind == messages.STALLED and not failure.host else (failure.rank,)


class Callers:
    """The answers to `tpucluster status`: the coordinator's, or what this process knows by itself.

    The loop calls ``saw`` if ``needs_own_view``, and ``heard`` if ``needs_roll_call``.
    """

    def __init__(self, watch: ProcessWatch) -> None:
        self.outbox: list[tuple[Hashable, Message]] = []
        self.needs_own_view = self.needs_roll_call = False
        self._watch, self._timers = watch, watch.timers
        self._new: list[Hashable] = []
        self._waiting: dict[Hashable, bool] = {}  # Whether each wants it brief.
        self._parts: list[Message] = []

    def came(self, link: Hashable, now: float) -> None:
        self._new.append(link)
        self._timers.start(Timer.STATUS_REQUEST, now + timing.REQUEST)

    def asked(self, link: Hashable, now: float, *, is_brief: bool) -> None:
        if link not in self._new:
            return
        self._new.remove(link)
        if is_brief not in self._waiting.values():
            self._watch.tell(messages.Survey(is_brief))
        self._waiting[link] = is_brief
        self.needs_own_view |= self._watch.stage is Stage.ALONE
        self.needs_roll_call |= self._watch.stage is Stage.ROLL_CALL
        self._timers.start(Timer.STATUS_ANSWER, now + timing.survey_result(self._watch.own.count))

    def relay(self, part: messages.Shared | messages.Rows) -> None:
        self._parts.append(part)
        if isinstance(part, messages.Rows) and part.is_last:
            parts, self._parts = self._parts, []
            self._send(parts, is_brief=part.is_brief)

    def advance(self, now: float) -> None:
        if self._timers.is_due(Timer.STATUS_REQUEST, now):
            for link in list(self._new):
                self.asked(link, now, is_brief=False)
        self.needs_own_view |= self._timers.is_due(Timer.STATUS_ANSWER, now)

    def saw(self, location: str, snapshot: Snapshot) -> None:
        self.needs_own_view = False
        self._send(self._watch.own_overview(location, snapshot).in_full.messages, is_brief=False)

    def heard(self, absent: Absent | None, *, is_coordinator_missing: bool) -> None:
        """Who is missing from the roll call, if that is known."""
        missing, rest = [0] if is_coordinator_missing else [], messages.UNKNOWN
        if absent is not None:
            missing = list(self._watch.names.ranks(absent))
            if len(missing) == absent.total and (absent.came or not absent.gave_up):
                rest = messages.WAITING
        known = {**dict.fromkeys(missing, messages.MISSING), self._watch.own.rank: messages.WAITING}
        self._send(Overview(self._watch.rows(known, rest), {}).in_full.messages, is_brief=False)

    def _send(self, parts: Sequence[Message], *, is_brief: bool) -> None:
        for link, wants_brief in list(self._waiting.items()):
            if wants_brief or not is_brief:
                del self._waiting[link]
                self.outbox += [(link, part) for part in parts]
        if not self._waiting:
            self._timers.cancel(Timer.STATUS_ANSWER)
