"""Every process's side of the watch, as a state machine without I/O.

It passes this process's own news to the coordinator, and words what comes back. Without a
coordinator it can speak only of this process. ``contact`` has the stages of that link. The
process's own state moves as follows:

    RUNNING <--> STARTING_BACKEND
       |--an error ends its program--> FAILED
       `--its program ends, or it calls shutdown()--> FINISHED

After each call the loop sends ``contact.outbox`` and logs ``lines``. It calls ``looked`` when
``needs_look``, and ``saw`` when ``needs_snapshot``.
"""

import math
from dataclasses import replace

from tpucluster._bringup import slow_backend
from tpucluster._bringup.rollcall.messages import Hello
from tpucluster._bringup.rollcall.naming import RankNames
from tpucluster._compare.messages import Compared
from tpucluster._failure.account import Suspect
from tpucluster._failure.failure import (
    DEATHS,
    LOSSES,
    PROGRAM_ENDINGS,
    STALLS,
    Failure,
    Kind,
    Order,
    Who,
)
from tpucluster._failure.policy import Policy
from tpucluster._watch import messages, timing
from tpucluster._watch.exit import channel
from tpucluster._watch.messages import Message, Remark, Row, Snapshot, State
from tpucluster._watch.overview import Overview
from tpucluster._watch.process.contact import Contact, ContactStage
from tpucluster._watch.process.failures import KnownFailures
from tpucluster._watch.process.log_lines import LogLines
from tpucluster._watch.process.planned_end import PlannedEnd
from tpucluster._watch.process.stillness import Movement, Stillness
from tpucluster._watch.process.waits import BackendWait, HaltWait, ShutdownWait
from tpucluster._watch.programs.messages import ProgramsCompared
from tpucluster._watch.timers import Countdown, CountdownStage, Timer
from tpucluster._watch.timing import Limits
from tpucluster._watch.wording import failures as wording
from tpucluster._watch.wording import remarks
from tpucluster._watch.wording.picture import picture_of


class OwnProcess:
    """Who this process is, and what has become of it."""

    def __init__(self, names: RankNames, hello: Hello) -> None:
        self.names = names
        self.hello = hello
        self.state = State.RUNNING
        self.is_idle = False  # Nothing of it is left that Python would wait for.
        self.unheard: list[Failure] = []  # Its failures, until the coordinator has had its time.
        self.echo = Timer()

    @property
    def who(self) -> Who:
        return wording.who_is(self.hello, self.names)

    def rows(self, known: dict[int, State], rest: State = State.UNKNOWN) -> list[Row]:
        """A row for every process of the job."""
        names = self.names
        rows = [
            Row(rank, names.title(rank), known.get(rank, rest), names.host(rank))
            for rank in range(names.count)
        ]
        own = rows[self.hello.rank]
        rows[own.rank] = replace(own, host=own.host or self.hello.host, pid=self.hello.pid)
        return rows


class ProcessWatch:
    """See the module's docstring."""

    def __init__(
        self, names: RankNames, hello: Hello, limits: Limits, *, is_supervised: bool = False
    ) -> None:
        self.own = OwnProcess(names, hello)
        self.lines = LogLines()
        self.contact = Contact(limits)
        self.failures = KnownFailures(self.lines, names, is_supervised=is_supervised)
        self.end = PlannedEnd(Policy(limits.exit_after, limits.stall_exit), self.lines)
        self.halt = HaltWait(self.contact)
        self._limits = limits
        self._stillness = Stillness(limits)
        self._countdown = Countdown(limits)
        self._backend = BackendWait(self.contact, self.lines)
        self._shutdown = ShutdownWait(self.contact, self.lines, self.failures)
        self._questions: list[messages.Where] = []

    @property
    def next_due(self) -> float:
        verdict = self.failures.verdict_timer
        timers = (
            self.own.echo,
            self.contact.answer,
            self._shutdown.timer,
            self.halt.timer,
            verdict,
        )
        others = (self._stillness.next_look, self._backend.next_due, self.ends_at)
        return min(*(timer.due for timer in timers), *others)

    @property
    def ends_at(self) -> float:
        """When this process is to be ended. A failure is named before it is acted on."""
        verdict = self.failures.verdict
        may_be_saving = verdict is not None and verdict.may_be_saving and not self.own.is_idle
        if self.end.at == math.inf or (may_be_saving and not self.end.is_for_stall):
            return math.inf
        return self.end.at if self.failures.first and not self.halt.is_waiting else math.inf

    # What the process does.

    def released(self, process_0: Hello | None, now: float) -> None:
        """The hosts have met. ``process_0`` is None if that has left no link to it."""
        own = self.own
        if process_0 is not None:
            self.contact.link(process_0)
        elif own.hello.count == 1:
            self.contact.unlink(ContactStage.ON_ITS_OWN, now)
        else:
            self.contact.unlink(ContactStage.UNWATCHED, now)
        if process_0 is not None or self._limits.stall_exit is not None:
            self._stillness.start(now)
        if own.state is State.STARTING_BACKEND:  # The hosts have met because that takes long.
            self._backend.is_slow(now)
        own.echo.cancel()
        for failure in self._take_unheard():  # It came while the hosts met in the background.
            self._fail(failure, now)
        if own.state is State.FINISHED:
            self.contact.tell(messages.Finished())

    def backend_is_starting(self, now: float) -> None:
        self._backend.began(now)
        if self.own.state is State.RUNNING:
            self.own.state = State.STARTING_BACKEND

    def backend_ended(self, *, has_started: bool) -> None:
        own = self.own
        self._backend.ended()
        if own.state is State.STARTING_BACKEND:
            own.state = State.RUNNING
        if has_started:
            own.unheard = [each for each in own.unheard if each.kind is not Kind.BACKEND]
            self.failures.withdraw_backend_failure(own.hello.rank)
            self.contact.tell(messages.BackendStarted(own.hello.rank))

    def failed(self, failure: Failure, now: float) -> None:
        if failure.kind in PROGRAM_ENDINGS:
            self.own.state = State.FAILED
        if failure.is_halt:
            self.halt.halted(now, is_own=True)
        self._fail(replace(failure.cut_to_send(), who=self.own.who), now)

    def got_sigterm(self, time: str) -> None:
        self.failures.sigterm_time = time
        self.contact.tell(messages.Sigterm(time))

    def shutting_down(self, in_hand: Failure | None, now: float, *, is_idle: bool) -> None:
        """JAX's barrier is next. ``in_hand`` is an exception that may or may not be caught."""
        own = self.own
        if in_hand is not None:
            self._shutdown.began(replace(in_hand, who=own.who), now)
        elif own.state is not State.FAILED:
            own.state = State.FINISHED
            self.contact.tell(messages.Finished())
        if is_idle:
            own.is_idle = True
            self.contact.tell(messages.Idle())
            self._expect_probe(now)
        if is_idle and own.hello.count == 1 and own.state is State.FAILED:
            self.end.after_an_end(now, at_once=True)

    def left_job(self, now: float) -> None:
        """The barrier is passed, and the program goes on alone."""
        self.contact.tell(messages.Bye())
        self.contact.unlink(ContactStage.ON_ITS_OWN, now)
        self.failures.suspect(Suspect(self.own.hello.rank), now)
        self._shutdown.timer.cancel()

    # Looks at the process.

    def needs_look(self, now: float) -> bool:
        next_look = self._stillness.next_look
        return now >= next_look or (bool(self._questions) and next_look < math.inf)

    def looked(self, movement: Movement, now: float) -> None:
        self._notice_suspension(now)
        was_still = self._stillness.is_still
        self._stillness.looked(movement, now)
        if self._stillness.is_still and not was_still:
            self.contact.tell(messages.NotMoving(self._milliseconds_still(now)))
            self._expect_answer(now, self._limits.patience)
        elif was_still and not self._stillness.is_still:
            self.contact.tell(messages.Moving())
            self._reset_own_stall()
            self._expect_probe(now)

    def needs_snapshot(self, now: float) -> bool:
        return bool(self._questions) or now >= self._countdown.due(self._own_stall_began())

    def saw(self, snapshot: Snapshot, now: float) -> None:
        is_at_barrier = self.own.state is State.FINISHED and not snapshot.runs_own_code
        while self._questions:
            self._answer(self._questions.pop(0), None if is_at_barrier else snapshot, now)
        since = self._own_stall_began()
        if now >= self._countdown.due(since):
            self._judge_own_stall(self.own_overview(snapshot), since, now)

    def own_overview(self, snapshot: Snapshot) -> Overview:
        """The job as far as this process knows it without a survey."""
        rank = self.own.hello.rank
        known = {0: self.contact.state_of_process_0}
        first = self.failures.first
        if first and first.rank is not None and first.kind in (*LOSSES, *DEATHS):
            known[first.rank] = State.LOST
        elif first and first.rank is not None and first.kind in PROGRAM_ENDINGS:
            known[first.rank] = State.FAILED
        rows = self.own.rows({**known, rank: self.own.state})
        is_still = self._stillness.is_still
        rows[rank] = replace(rows[rank], location=snapshot.location, snapshot=1, is_still=is_still)
        return Overview(rows, {1: snapshot})

    # The coordinator.

    def received(self, message: Message, now: float) -> None:
        names = self.own.names
        self._notice_suspension(now)
        if self.contact.stage is ContactStage.SILENT:
            self.contact.stage = ContactStage.LINKED
            self.lines.say(remarks.process_0_answers_again(names))
            self._countdown.reset()
        match message:
            case Failure() if (message.rank or 0) < names.count:
                self._learn(message, now)
                if message.is_halt:
                    self.halt.halted(now, is_own=False)
            case ProgramsCompared(is_for_log=True):
                self.failures.take_programs(message)
                if message.is_after_halt:
                    self.halt.result_came()
            case Remark():
                self._remark(message)
            case Compared():
                self.failures.compared = message
                if message.lines and not message.is_fatal:  # Else a failure follows.
                    self.lines.say(remarks.hosts_differ(message), names=list(message.names))
            case messages.Probe():
                self.contact.tell(messages.Heard())
            case messages.Where():
                self._questions.append(message)
            case messages.KeepPicture(picture):
                self.failures.keep_picture(picture, now)
            case messages.Sigterm(time):
                self.failures.sigterm_time = time
            case messages.EndJob(is_all_idle):
                self.end.after_an_end(now, at_once=is_all_idle)
            case messages.BackendStarted(rank) if rank < names.count:
                self.failures.withdraw_backend_failure(rank)
            case Suspect():
                self.failures.suspect(message, now)
            case messages.Bye(State.FINISHED | State.FAILED as state):
                self.contact.unlink(ContactStage.ON_ITS_OWN, now, state)
            case messages.Bye():
                self.contact.unlink(ContactStage.UNWATCHED, now)
        self._expect_probe(now)

    def closed(self, now: float, *, timed_out: bool = False) -> None:
        process_0 = self.contact.process_0
        if not self.contact.is_linked or process_0 is None:
            return
        is_only_the_link = timed_out and not (self._limits.has_barrier or self._stillness.is_still)
        if self.own.hello.rank == 0 or is_only_the_link:
            self.contact.unlink(ContactStage.UNWATCHED, now)
        elif timed_out:
            self._lose_process_0(
                wording.silent(process_0, self.own.names, self._limits.host_gone), now
            )
        else:
            self._lose_process_0(wording.closed(process_0, self.own.names), now)

    def supervisor_said(self, verdict: channel.Verdict, now: float) -> None:
        if self.failures.verdict is None:
            return
        self.failures.take_verdict(verdict)
        if not verdict.failures:  # The process that went had finished.
            self.end.cancel()
        for failure in verdict.failures:
            self.end.after(failure, now)

    def advance(self, now: float) -> None:
        names = self.own.names
        self._notice_suspension(now)
        self._answer_without_snapshot(now)
        if self.contact.answer.expire(now):
            self.contact.stage = ContactStage.SILENT
            seconds = now - self.contact.last_heard
            self.lines.say(remarks.no_answer_from_process_0(names, seconds))
        if self.own.echo.expire(now) and not self.failures.has_learned_any:
            for failure in self.own.unheard:
                self.failures.learn(replace(failure, order=Order.UNHEARD), now)
        if self.failures.verdict_timer.expire(now):
            self.failures.speak_for_itself()
        self._backend.advance(names, now)
        self._shutdown.advance(now)
        self.halt.timer.expire(now)
        if self.ends_at < math.inf:
            self.end.announce(now)

    def _fail(self, failure: Failure, now: float) -> None:
        own = self.own
        if self.contact.is_linked:
            self.contact.tell(failure)
            own.unheard.append(failure)
            own.echo.start(now + timing.ECHO)
        elif self.contact.stage is ContactStage.MEETING:
            own.unheard.append(failure)
            own.echo.start(now + timing.MEETING)
        elif own.hello.count == 1:
            self.failures.learn(failure, now)
        else:
            self.failures.learn(replace(failure, order=Order.UNHEARD), now)
        if failure.kind in PROGRAM_ENDINGS:
            self.end.after_an_end(now)

    def _take_unheard(self) -> list[Failure]:
        unheard = self.own.unheard
        self.own.unheard = []
        return unheard

    def _learn(self, failure: Failure, now: float) -> None:
        if failure.kind not in STALLS:
            self.failures.learn(failure, now)
        elif self._limits.stall_exit is not None:
            self.failures.learn(failure, now)
            self.end.after(failure, now)

    def _remark(self, remark: Remark) -> None:
        if remark.kind == remarks.STALL and self.failures.compared is not None:
            remark = remarks.with_comparison(remark, self.failures.compared)
        self.lines.say(remark)
        if remark.kind == remarks.FAILED_ALIKE:
            self.failures.count_alike(remark)
        elif remark.kind == slow_backend.KIND:
            self._backend.explained()
        elif remark == remarks.MOVING_AGAIN:
            self.failures.take_programs(ProgramsCompared())

    def _lose_process_0(self, loss: Failure, now: float) -> None:
        self._notice_suspension(now)
        unheard = [] if self.failures.has_learned_any else self._take_unheard()
        # If it had stopped answering, this host may be the one that was cut off.
        was_answering = self.contact.stage is ContactStage.LINKED
        is_ordered = was_answering and all(each.is_runtime_error for each in unheard)
        order = Order.UNPLACED if is_ordered else Order.UNKNOWN
        self.contact.unlink(ContactStage.ON_ITS_OWN, now, State.LOST)
        self.failures.settle()
        for failure in (loss, *unheard):
            self._learn(replace(failure, order=order), now)
        self.end.after_an_end(now)

    def _milliseconds_still(self, now: float) -> int:
        return int(1000 * min(max(0, now - self._stillness.since), 1e9))

    def _answer_without_snapshot(self, now: float) -> None:
        spared = [each for each in self._questions if self._stillness.activity in each.spared]
        for where in spared:
            self._questions.remove(where)
            self._answer(where, None, now)

    def _answer(self, where: messages.Where, snapshot: Snapshot | None, now: float) -> None:
        here = messages.Here(
            number=where.number,
            state=self.own.state,
            has_reached_backend=self._backend.has_reached_backend,
            snapshot=snapshot,
            milliseconds_still=self._milliseconds_still(now),
            activity=self._stillness.activity,
        )
        self.contact.tell(here)

    def _expect_probe(self, now: float) -> None:
        self._expect_answer(now, self._limits.probe + self._limits.patience)

    def _expect_answer(self, now: float, seconds: float) -> None:
        """The coordinator speaks regularly, but only while some process waits."""
        if self.own.hello.rank != 0 and (self._stillness.is_still or self.own.is_idle):
            self.contact.expect_answer(now, seconds)
        else:
            self.contact.answer.cancel()

    def _notice_suspension(self, now: float) -> None:
        gap = self._stillness.leave_out_suspension(now)
        if gap:
            self._expect_probe(now)  # An answer may be waiting to be read.
        if gap >= self._limits.heartbeat / 2:
            # JAX may have given up on this very process, which cannot know what happened meanwhile.
            hello = self.own.hello
            suspect = Suspect(hello.rank, wording.silent(hello, self.own.names, gap), int(gap))
            self.failures.suspect(suspect, now, lasts=self._limits.patience)

    def _own_stall_began(self) -> float:
        """Since when this process has been in a stall that is its own to judge; else infinity."""
        is_its_own_judge = self.contact.stage in (ContactStage.SILENT, ContactStage.ON_ITS_OWN)
        if is_its_own_judge and self._stillness.is_still:
            # Until the coordinator was last heard, the wait may have been for a working host.
            return max(self._stillness.since, self.contact.last_heard)
        return math.inf

    def _reset_own_stall(self) -> None:
        if self._countdown.stage is CountdownStage.BEFORE_END:
            self._countdown.reset()
            self.failures.keep_picture(None, 0)
            self.lines.say(remarks.PROCESS_MOVING_AGAIN)

    def _judge_own_stall(self, overview: Overview, since: float, now: float) -> None:
        picture = picture_of(overview, 1, now - since)
        self.failures.keep_picture(picture, now)
        self._countdown.step(now)
        if self._countdown.stage is CountdownStage.BEFORE_END:
            self._remark(remarks.own_stall(picture, self._countdown.due(since) - now))
        else:
            failure = wording.stalled(Kind.PROCESS_STALLED, now - since, overview)
            # With process 0 silent, this process cannot know what else has failed.
            order = Order.UNKNOWN if self.contact.stage is ContactStage.SILENT else Order.UNPLACED
            self._learn(replace(failure, who=self.own.who, order=order), now)
