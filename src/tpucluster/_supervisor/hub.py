"""Worker 0's supervisor as the hub of the others, as a state machine without I/O.

Every supervisor of a launch, worker 0's own included, has one link to it. The hub puts their
failures in one order and passes them on. It notices a supervisor that is lost, says for whom the
rest wait, and leads them into the next attempt if none objects. After each call the loop sends
``members.outbox``.
"""

import math
from collections.abc import Hashable
from dataclasses import replace

from tpucluster._base.text import fitted
from tpucluster._bringup.rollcall.naming import RankNames
from tpucluster._compare.fingerprint import agree
from tpucluster._failure.failure import LONGEST_TEXT, OF_ONE_PROCESS, Failure, Who
from tpucluster._failure.wording import label
from tpucluster._supervisor import deaths, messages
from tpucluster._supervisor.inquiry import Inquiry
from tpucluster._supervisor.members import Member, Members
from tpucluster._supervisor.messages import Failed, Join, Message, Stage, Step
from tpucluster._supervisor.stragglers import Stragglers

_MOST_JOBS = 16  # With failures, in one attempt.


class Hub:
    """See the module's docstring. ``own`` is worker 0's own request to join."""

    def __init__(self, own: Join, names: RankNames, now: float) -> None:
        self.members = Members(names)
        self._own = own
        self._born = now - own.age / 1000
        self._attempt = 0
        self._callers: dict[Hashable, Join] = {}  # Admitted, and not heard from since.
        self._inquiries: dict[str, Inquiry] = {}  # By the job's token.
        self._stragglers = Stragglers(self.members)
        self._ready: dict[Hashable, messages.Ready] = {}
        self._standing: dict[type, Message] = {}  # Said once, and again to whoever comes later.
        self._first_joined_at = math.inf  # When a command first joined a job.

    @property
    def next_due(self) -> float:
        timers = [self._stragglers.timer, *(each.timer for each in self._inquiries.values())]
        return min(timer.due for timer in timers)

    @property
    def is_listening(self) -> bool:
        """Until the job has begun, a newer launch's supervisor may yet replace an older one."""
        return not self.members.is_complete or self._first_joined_at == math.inf

    def received(self, link: Hashable, message: Message, now: float) -> None:
        member = self.members.by_link.get(link) or self._admit(link, message, now)
        if member is None:
            return
        match message:
            case messages.Reached():
                self._reached(member, message, now)
            case Failed() if message.attempt == self._attempt:
                self._failed(member, message, now)
            case Failed():
                self.members.tell(link, messages.Settled(message.number))
            case messages.Present(is_stopped):
                for inquiry in self._inquiries.values():
                    inquiry.answered(member, now, is_stopped=is_stopped)
            case messages.NotThereYet() if not self._inquiries:
                self._stragglers.answered(member, message)
            case messages.HadSigterm():
                member.had_sigterm = True
                self._say_once(messages.HadSigterm(member.worker.rank))
                self._object(f"{label(member.who)} has got SIGTERM")
            case messages.NoRestart(reason):
                self._object(f"on {label(member.who)}, {reason}")
            case messages.Edited(text):
                self._say_once(
                    messages.Edited(fitted(f"on {label(member.who)}, {text}", LONGEST_TEXT))
                )
            case messages.Ready(attempt, step) if attempt < self._attempt:
                self.members.tell(link, messages.Proceed(self._attempt - 1, step))
            case messages.Ready():
                self._ready[link] = message
            case messages.Farewell(is_superseded):
                self._leave(member, now, is_superseded=is_superseded)

    def closed(self, link: Hashable, now: float, *, timed_out: bool = False) -> None:
        self._callers.pop(link, None)  # It has given this connection up, and dials again.
        member = self.members.by_link.get(link)
        if member is None:
            return
        self._forget(member, now)
        self._object(f"the supervisor of {label(member.who)} is lost")
        if not timed_out:  # It may be only this connection that has gone, and the watch knows more.
            lost = deaths.of_lost_host(member.who, had_sigterm=member.had_sigterm)
            member.end = member.end or lost
            self._inquiry_into(member.job).add(lost, now)

    def advance(self, now: float) -> None:
        for inquiry in self._inquiries.values():
            inquiry.advance(now)
        if self._stragglers.timer.expire(now) and not self._inquiries:
            self._stragglers.ask()
        is_everyone_ready = self._ready and len(self._ready) >= len(self.members.by_link)
        if is_everyone_ready and messages.NoRestart not in self._standing:
            self._proceed()

    def stop(self, now: float, *, is_superseded: bool) -> None:
        """Pass on what is left, since worker 0's supervisor is going."""
        for inquiry in self._inquiries.values():
            inquiry.settle(now)
        for link in [*self.members.by_link, *self._callers]:
            self.members.tell(link, messages.Farewell(is_superseded))

    def _admit(self, link: Hashable, message: Message, now: float) -> Member | None:
        """A caller counts once it answers its admission, which it may have stopped waiting for."""
        members = self.members
        join = self._callers.pop(link, None)
        if join is None and isinstance(message, Join) and self._belongs(message, now):
            self._callers[link] = message
            members.tell(link, messages.Admitted(int((now - self._born) * 1000)))
            return None
        if join is None or join.rank in members.taken:
            members.outbox += [(link, messages.Farewell())] if join else []
            members.tell(link, None)
            return None
        names = members.names
        worker = Who(join.rank, names.title(join.rank), names.host(join.rank) or join.host)
        member = Member(link, worker, worker)
        members.by_link[link] = member
        members.taken.add(join.rank)
        failures = [each for inquiry in self._inquiries.values() for each in inquiry.news]
        members.outbox += [(link, news) for news in [*failures, *self._standing.values()]]
        if members.is_complete:
            members.tell_all(messages.Complete())
        return member

    def _belongs(self, join: Join, now: float) -> bool:
        """Whether it is of this launch: the same command and cluster, and started in time."""
        own = self._own
        is_same_command = len(join.command) == len(own.command) and all(
            map(agree, join.command, own.command)
        )
        has_free_rank = join.rank < self.members.names.count and join.rank not in self.members.taken
        started_in_time = now - join.age / 1000 < self._first_joined_at
        return join.key == own.key and is_same_command and has_free_rank and started_in_time

    def _reached(self, member: Member, news: messages.Reached, now: float) -> None:
        member.stage = news.stage
        member.job = news.job
        if news.who is not None:
            host = member.worker.host  # As the pod's list has it, whatever the framework calls it.
            member.who = replace(news.who, host=host)
            self.members.by_process[news.who.rank] = member
            if member.worker.rank == 0:
                self._standing[messages.Worker0Is] = messages.Worker0Is(member.who)
                self.members.tell_all(self._standing[messages.Worker0Is])
        if news.stage is Stage.ARRIVED:
            member.end = None
            self._stragglers.timer.start(now + news.patience / 1000)
        elif news.stage is Stage.JOINED:
            self._first_joined_at = min(self._first_joined_at, now)

    def _failed(self, teller: Member, news: Failed, now: float) -> None:
        failure = self._named(news.failure, teller)
        is_own = failure.kind in OF_ONE_PROCESS and failure.rank == teller.who.rank
        if is_own and (teller.end is None or not messages.is_finish(failure)):
            teller.end = failure
        inquiry = self._inquiry_into(news.job)
        inquiry.answered(teller, now)
        inquiry.answer_when_settled(teller.link, news.number)
        if is_own and messages.is_finish(failure):
            self._say_once(messages.HasVanished(failure, news.job))
            inquiry.timer.start(now)
        else:
            inquiry.add(failure, now)

    def _named(self, failure: Failure, teller: Member) -> Failure:
        """The failure with the one name that its process has on every host."""
        if failure.who is None:
            return replace(failure, who=teller.who) if failure.kind in OF_ONE_PROCESS else failure
        member = self.members.by_process.get(failure.who.rank)
        return replace(failure, who=member.who) if member else failure

    def _inquiry_into(self, job: str) -> Inquiry:
        if job not in self._inquiries and len(self._inquiries) < _MOST_JOBS:
            self._inquiries[job] = Inquiry(self.members, self._attempt, job)
        return self._inquiries.get(job) or next(reversed(self._inquiries.values()))

    def _leave(self, member: Member, now: float, *, is_superseded: bool) -> None:
        self._forget(member, now)
        if is_superseded:
            self.members.taken.discard(member.worker.rank)
        else:
            self._object(f"the command on {label(member.who)} has ended for good")

    def _forget(self, member: Member, now: float) -> None:
        del self.members.by_link[member.link]
        self._ready.pop(member.link, None)
        for inquiry in self._inquiries.values():
            inquiry.answered(member, now)

    def _object(self, reason: str) -> None:
        self._say_once(messages.NoRestart(fitted(reason, LONGEST_TEXT)))

    def _say_once(self, message: Message) -> None:
        if type(message) not in self._standing:
            self._standing[type(message)] = message
            self.members.tell_all(message)

    def _proceed(self) -> None:
        """Everyone is ready, and so takes the next step towards a restart."""
        ready = list(self._ready.values())
        self._ready.clear()
        step = Step.START if all(each.step is Step.START for each in ready) else Step.CLEAN_UP
        if all(each.may_have_finished for each in ready):
            step = Step.FINISH
        self.members.tell_all(messages.Proceed(self._attempt, step))
        if step is Step.START:
            self._start_next_attempt()

    def _start_next_attempt(self) -> None:
        members = self.members
        self._attempt += 1
        self._inquiries = {}
        self._stragglers = Stragglers(members)
        for of_one_attempt in (messages.HasVanished, messages.Edited):
            self._standing.pop(of_one_attempt, None)
        members.by_process = {}
        for link, member in members.by_link.items():
            members.by_link[link] = Member(link, member.worker, member.worker)
