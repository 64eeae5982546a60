"""Process 0's side of the watch, as a state machine without I/O.

Every watching process, process 0 included, has one link to it, and one state:

    RUNNING --Finished--> FINISHED --a close without Bye, while others run--> LOST
       |--an error that ends its program--> FAILED
       |--a close without Bye--> LOST
       `--Bye--> NOT_WATCHING

The machine passes each message to the part whose concern it is. It asks where everyone is only when
somebody wants to know or stands still, so a working job costs it nothing. After each call the loop
sends what is in ``members.outbox``.
"""

from collections.abc import Hashable
from dataclasses import replace

from tpucluster._compare.messages import Compared, Digests, Items
from tpucluster._failure.failure import FAILED_STARTS, LOSSES, PROGRAM_ENDINGS, Failure, Kind
from tpucluster._watch import messages
from tpucluster._watch.coordinator.barrier import BarrierWaits
from tpucluster._watch.coordinator.comparing import Rounds
from tpucluster._watch.coordinator.failures import FailureOrder
from tpucluster._watch.coordinator.members import Members
from tpucluster._watch.coordinator.programs import ProgramRounds
from tpucluster._watch.coordinator.samples import Samples
from tpucluster._watch.coordinator.silence import Silence
from tpucluster._watch.coordinator.stalls import Stalls
from tpucluster._watch.coordinator.surveys import Purpose, Survey, Surveys
from tpucluster._watch.messages import Message, State
from tpucluster._watch.overview import Overview
from tpucluster._watch.programs.messages import ComparePrograms, Ledger, LedgerDigest
from tpucluster._watch.sampling.messages import Profile, Sample
from tpucluster._watch.timing import Limits
from tpucluster._watch.wording import failures, remarks


class JobEnd:
    """Tells every process when TPUCLUSTER_EXIT_AFTER starts, and when there is no need to wait."""

    def __init__(self, members: Members) -> None:
        self.is_called_for = False  # A process has ended, or the hosts must not differ and do.
        self.working = set(members.hellos)  # Those that may have work to lose.
        self._members = members
        self._last_told: messages.EndJob | None = None

    def tell_if_changed(self) -> None:
        news = messages.EndJob(is_all_idle=not self.working)
        if self.is_called_for and news != self._last_told:
            self._last_told = news
            self._members.tell_all(news)


class CoordinatorWatch:
    """See the module's docstring."""

    def __init__(
        self, members: Members, limits: Limits, now: float, compared: Compared | None = None
    ) -> None:
        self.members = members
        self.failures = FailureOrder(members)
        self.sigterm_time = ""
        self._limits = limits
        self._surveys = Surveys(members, self.failures)
        self._silence = Silence(members, limits)
        self._programs = ProgramRounds(members)
        self._stalls = Stalls(members, limits, self._surveys, self._silence, self._programs)
        self._barrier = BarrierWaits(members, limits)
        self._rounds = Rounds(members, compared, now)
        self._samples = Samples(members)
        self._end = JobEnd(members)
        self._leaving: set[int] = set()  # Their close is no failure.
        self._has_explained_backend = False
        self._say_if_stall_exit_does_nothing()
        linked = set(members.links.values())
        for rank, hello in sorted(members.hellos.items()):
            if hello.watch and rank not in linked:  # It went between its release and now.
                self._link_closed(rank, now, timed_out=False)

    @property
    def next_due(self) -> float:
        parts = (self.failures, self._surveys, self._silence, self._stalls, self._rounds)
        dues = (self._barrier.early_finish.due, self._programs.next_due, self._samples.next_due)
        return min(*dues, *(part.next_due for part in parts))

    def received(self, link: Hashable, message: Message, now: float) -> None:
        rank = self.members.links[link]
        self._silence.heard(rank)
        match message:
            case Failure() if message.kind in (*PROGRAM_ENDINGS, *FAILED_STARTS):
                self._fail(self._from(rank, message), now)
                if message.is_halt:
                    self._programs.halted(link, now)
            case messages.InShutdown(failure):
                self._barrier.has_exception_in_hand(self._from(rank, failure))
            case messages.BackendStarted():
                self.failures.withdraw_backend_failure(rank, now)
            case messages.Finished():
                self._finish(rank, now)
            case messages.Idle():
                self._end.working.discard(rank)
                self._silence.a_process_waits(now)
            case messages.Bye():
                self._let_go(rank)
            case messages.NotMoving(milliseconds):
                self.members.tell(link, messages.Heard())
                self._stalls.stopped(rank, now - milliseconds / 1000, now)
                self._silence.a_process_waits(now - self._limits.still)
            case messages.Moving():
                self._stalls.moved(rank, now)
            case messages.Sigterm(time):
                self.got_sigterm(time)
            case messages.StatusRequest(is_brief):
                self._surveys.asked_for_status(link, now, is_brief=is_brief)
            case messages.BackendIsSlow() if not self._has_explained_backend:
                self._has_explained_backend = True
                self._surveys.ask(Purpose.SLOW_BACKEND, now)
            case messages.Here():
                self._surveys.answered(rank, message, now)
            case Digests():
                self._rounds.digests_came(rank, message, now)
            case Items():
                self._rounds.items_came(rank, message)
            case ComparePrograms():
                self._programs.asked_for_status(link, now)
            case LedgerDigest():
                self._programs.digest_came(rank, message)
            case Ledger():
                self._programs.ledger_came(rank, message)
            case Sample(seconds):
                self._samples.asked(link, seconds, now)
            case Profile():
                self._samples.answered(rank, message)

    def closed(self, link: Hashable, now: float, *, timed_out: bool = False) -> None:
        rank = self.members.links.pop(link, None)
        if rank is not None:
            self._link_closed(rank, now, timed_out=timed_out)

    def got_sigterm(self, time: str) -> None:
        """Tell the peers of it at once, since JAX's record goes with process 0."""
        if time and not self.sigterm_time:
            self.sigterm_time = time
            self.members.tell_all(messages.Sigterm(time))

    def advance(self, now: float) -> None:
        result = self._rounds.advance(now, has_job_failed=not self.failures.is_empty)
        if result is not None and result.is_fatal:
            self.failures.add(failures.hosts_differ(result, self.members.names), now)
            self._end.is_called_for = True
        self.failures.advance(now)
        if not self.failures.is_settling:
            self._end.tell_if_changed()
        if self._barrier.early_finish.expire(now) and self.failures.is_empty:
            self._surveys.ask(Purpose.EARLY_FINISH, now)
        if self._silence.advance(now, is_any_waiting=self._is_any_waiting):
            self._stalls.more_are_silent(now)
        self._stalls.advance(now)
        if completed := self._surveys.advance(now):
            self._surveyed(*completed, now)
        self._programs.advance(now)
        self._samples.advance(now)

    def stop(self, now: float) -> None:
        """Pass on what is left, since process 0 is leaving the job."""
        self.failures.settle(now)
        self._end.tell_if_changed()
        self.members.tell_all(messages.Bye(self.members.states[0]))

    @property
    def _is_any_waiting(self) -> bool:
        is_any_idle = len(self._end.working) < len(self.members.links)
        return self._stalls.is_any_still or is_any_idle

    def _say_if_stall_exit_does_nothing(self) -> None:
        hellos = self.members.hellos
        if not any(hello.ends_stalls for hello in hellos.values()):
            return
        names = self.members.names
        unwatched = [rank for rank in sorted(hellos) if not hellos[rank].watch]
        if not hellos[0].ends_stalls:
            self.members.tell_all(remarks.no_stall_exit([0], names, "it is not set on"))
        elif unwatched:
            self.members.tell_all(remarks.no_stall_exit(unwatched, names, "there is no watch on"))

    def _from(self, rank: int, failure: Failure) -> Failure:
        """The failure as that process's, whatever it has claimed."""
        return replace(failure, who=failures.who_is(self.members.hellos[rank], self.members.names))

    def _fail(self, failure: Failure, now: float) -> None:
        rank = failure.rank or 0
        if failure.kind in LOSSES and self.members.states[rank] is not State.FAILED:
            self.members.states[rank] = State.LOST
        elif failure.kind is not Kind.BACKEND:
            self.members.states[rank] = State.FAILED
        if failure.kind in (*PROGRAM_ENDINGS, *LOSSES):
            self._end.is_called_for = True
        earlier = self._barrier.finished_before(now) if self.failures.is_empty else None
        if earlier is not None and earlier != rank:
            failure = failure.with_notes(failures.finish_note(earlier, self.members.names))
        self.failures.add(failure, now)
        self._surveys.forget()

    def _finish(self, rank: int, now: float) -> None:
        if self.members.states[rank] is State.RUNNING:
            self.members.states[rank] = State.FINISHED
            self._barrier.finished(rank, now)
            if not self._limits.has_barrier:
                self._leaving.add(rank)

    def _let_go(self, rank: int) -> None:
        self._leaving.add(rank)
        self._barrier.said_goodbye(rank)
        if self.members.states[rank] is State.RUNNING:
            self.members.states[rank] = State.NOT_WATCHING
        else:
            self._end.working.discard(rank)

    def _link_closed(self, rank: int, now: float, *, timed_out: bool) -> None:
        self._surveys.closed(rank)
        self._programs.closed(rank)
        self._silence.forget(rank)
        is_only_the_link = timed_out and not (self._limits.has_barrier or self._is_any_waiting)
        if is_only_the_link:
            self._let_go(rank)  # The job works on, so that process must be there.
        elif rank != 0 and rank not in self._leaving and self.members.is_any_running:
            self._lose(rank, now, timed_out=timed_out)
        if self.members.states[rank] is not State.NOT_WATCHING:
            self._end.working.discard(rank)
        self._stalls.left(rank, now)

    def _lose(self, rank: int, now: float, *, timed_out: bool) -> None:
        hello = self.members.hellos[rank]
        names = self.members.names
        if timed_out:
            self._fail(failures.silent(hello, names, self._limits.host_gone), now)
        else:
            self._fail(failures.closed(hello, names), now)

    def _surveyed(self, survey: Survey, overview: Overview, now: float) -> None:
        if Purpose.SLOW_BACKEND in survey.purposes:
            there = {rank for rank, reply in survey.replies.items() if reply.has_reached_backend}
            elsewhere = [row for row in overview.rows if row.rank not in there]
            self.members.tell_all(remarks.not_at_backend(elsewhere))
        if Purpose.EARLY_FINISH in survey.purposes:
            self._barrier.surveyed(survey, overview, now)
        self._stalls.surveyed(survey, overview, now)
