"""What one supervisor knows of an attempt's failures, and how it tells of them.

Whatever it sees, or hears from its process, goes to the hub. What comes back is the account that
every host has. It is logged here, and given to the process as a verdict. Without a hub that
answers, the supervisor takes its own failures as they are.
"""

import math
from collections.abc import Hashable
from dataclasses import replace

from tpucluster._failure import wording
from tpucluster._failure.account import Account, Relation, Suspect, Suspects, in_order, merged
from tpucluster._failure.failure import DEATHS, OF_ONE_PROCESS, Failure, Kind, Order, Who
from tpucluster._supervisor import deaths, inquiry, messages
from tpucluster._supervisor.actions import Action, Say
from tpucluster._supervisor.pod import PodContact, PodStage
from tpucluster._watch.exit.channel import Circumstances
from tpucluster._watch.process.log_lines import Line

ECHO = 0.7  # For a hub that has not been found yet.

_ANSWER_SECONDS = inquiry.EXPLANATION + 2.0  # After this, the hub counts as silent.
_MOST_HEARD = 64


class AttemptFailures:
    """See the module's docstring."""

    def __init__(self, attempt: int, pod: PodContact, actions: list[Action]) -> None:
        self.account = Account()
        self.suspects = Suspects()
        self.circumstances = Circumstances()
        self.has_told = False
        self._attempt = attempt
        self._pod = pod
        self._actions = actions
        self._process: Who | None = None
        self._job = ""
        self._is_concerned = True  # Not between leaving one job and coming to another.
        self._to_report: Failure | None = None  # By the process, which may yet overcome it.
        self._heard: list[messages.Failed] = []  # Of any job.
        self._unanswered: dict[int, Failure] = {}  # By the number of the message.
        self._told_at = math.inf
        self._last_look = 0.0
        self._sent = 0
        self._logged: set[Hashable] = set()
        self._has_any_vanished = False

    @property
    def who(self) -> Who | None:
        """This host's process. It has the worker's name until it has a rank."""
        return self._process or self._pod.worker

    @property
    def is_waiting(self) -> bool:
        return bool(self._unanswered)

    @property
    def next_due(self) -> float:
        """When the hub's answer is given up."""
        if self._pod.stage is PodStage.MET:
            asked_at = max(self._told_at, self._pod.probed_at + inquiry.PROBE)
            return max(asked_at + _ANSWER_SECONDS, self._last_look)
        return self._told_at + (ECHO if self._pod.stage is PodStage.LOOKING else 0)

    @property
    def to_report(self) -> Failure | None:
        """The first failure, with whatever the process has added to it."""
        first = self.account.first
        own = self._to_report
        if first is None or own is None:
            return first or own
        return merged(first, own) if own.identity == first.identity else first

    @property
    def was_said_to_be_preempted(self) -> bool:
        """By the process, which has then chosen its status for that."""
        return self._to_report is not None and self._to_report.kind is Kind.PREEMPTED

    def is_in(self, job: str, process: Who | None) -> None:
        """The process is in that job, or with "" in none yet. What failed outside that is over."""
        if job != self._job:
            self._heard = [each for each in self._heard if each.job == job]
            self._start_afresh()
        self._process = process or self._process
        self._job = job
        self._is_concerned = True
        self._take_heard()

    def has_left(self) -> None:
        """The process goes on alone. If the job has failed by then, that stands."""
        if not self.is_waiting and self.account.first is None:
            self._job = messages.AFTER_ITS_JOB
            self._is_concerned = False

    def has_finished(self) -> None:
        """The process has ended well. Its shell may go on, to another job or to other work."""
        self._start_afresh()
        self._job = ""
        self._is_concerned = False

    def process_would_report(self, failure: Failure | None) -> None:
        self._to_report = failure
        if failure is not None and failure.kind in (Kind.BACKEND, Kind.CONNECT):
            self._logged.add(self._named(failure).identity)  # The process has done that.

    def tell(self, failure: Failure, now: float) -> None:
        """Have the hub place it. With no ``who``, an end is that of this host's process."""
        failed_start = self._to_report if self.account.first is None else None
        if failed_start is not None and failed_start.kind in (Kind.BACKEND, Kind.CONNECT):
            self._send(failed_start, now)  # It was not overcome after all.
        is_first = self.account.first is None and not self._may_be_finish(failure)
        for each in self.suspects.with_cause(failure, now) if is_first else [failure]:
            self._send(each, now)

    def hub_said(self, message: messages.Message, now: float) -> None:
        match message:
            case messages.Failed() if message.attempt == self._attempt:
                self._heard = [*self._heard, message][:_MOST_HEARD]
                self._take_heard()
            case messages.Settled(number):
                waiting = self._unanswered.items()
                self._unanswered = {key: each for key, each in waiting if key > number}
                self._told_at = now if self._unanswered else math.inf
            case messages.HasVanished(failure, job) if job == self._job:
                self._has_any_vanished = True
                self.suspects.take(Suspect(failure.rank or 0, failure), now)

    def hub_is_lost(self, lost: Failure) -> None:
        self._take_own(lost)

    def advance(self, now: float) -> None:
        if now < self.next_due:
            return
        pod = self._pod
        if pod.stage is PodStage.MET and now > self._last_look + inquiry.LAST_LOOK:
            self._last_look = now + inquiry.LAST_LOOK
            return
        is_hub_silent = pod.stage is PodStage.MET and not pod.has_hub
        may_be_why = self._job and any(map(deaths.may_follow_silence, self._unanswered.values()))
        if is_hub_silent and may_be_why and pod.worker_0 is not None:
            silence = deaths.of_silence(pod.worker_0)
            pod.tell(messages.Failed(silence, self._attempt, self._job))  # For when it wakes.
            self._take_own(silence)
        else:
            self._take_own()

    def log_the_rest(self) -> None:
        """Log a failed bring-up too, since the command is not left the time to meet it itself."""
        for failure in self.account.failures:
            if failure.kind is Kind.BRING_UP:
                self._log(failure)

    def _may_be_finish(self, failure: Failure) -> bool:
        """Once a process has gone with status 0, a closed connection is no failure by itself."""
        is_alike = failure.kind is Kind.CLOSED and self._has_any_vanished
        return is_alike or messages.is_finish(failure)

    def _start_afresh(self) -> None:
        self.account = Account()
        self.suspects = Suspects()
        self.circumstances = Circumstances()
        self.has_told = False
        self._has_any_vanished = False

    def _send(self, failure: Failure, now: float) -> None:
        self.has_told = True
        if self._job == messages.AFTER_ITS_JOB:
            self._take(replace(self._named(failure), order=Order.UNHEARD))
            return
        is_known = self.account.relation_of(self._named(failure)) is Relation.KNOWN
        if is_known and self.account.is_settled:
            return
        self._sent += 1
        self._pod.tell(messages.Failed(failure, self._attempt, self._job, self._sent))
        if len(self._unanswered) < _MOST_HEARD:
            self._unanswered[self._sent] = failure
        self._told_at = min(self._told_at, now)

    def _named(self, failure: Failure) -> Failure:
        is_own = failure.who is None and failure.kind in OF_ONE_PROCESS
        return replace(failure, who=self.who) if is_own else failure

    def _take_own(self, *seen_of_hub: Failure) -> None:
        """Place the failures that no hub will. Only the watch's word gives any of them an order."""
        own = [self._named(each) for each in self._unanswered.values()]
        self._unanswered = {}
        self._told_at = math.inf
        for failure in in_order([*seen_of_hub, *own]):
            is_unheard = failure.order is Order.UNPLACED and not seen_of_hub
            failure = replace(failure, order=Order.UNHEARD) if is_unheard else failure
            adds_nothing = self.account.first is not None and deaths.may_follow_silence(failure)
            if self._is_concerned and not adds_nothing and not self._may_be_finish(failure):
                self._take(failure)

    def _take_heard(self) -> None:
        for news in self._heard:
            if news.job == self._job and self._is_concerned:
                self._take(news.failure)

    def _take(self, failure: Failure) -> None:
        is_better = self.account.relation_of(failure) is Relation.BETTER
        news = self.account.add(failure)
        if is_better:
            self._logged.discard(failure.identity)
        # Each process raises a failed bring-up itself. And off a pod, only a death says more than
        # the command's own output and status.
        is_death = failure.kind in DEATHS and (failure.status or 0) - 128 in deaths.FATAL_SIGNALS
        is_plain = failure.who is None and failure.kind in OF_ONE_PROCESS and not is_death
        if news is not None and news.kind is not Kind.BRING_UP and not is_plain:
            self._log(news)

    def _log(self, failure: Failure) -> None:
        if failure.identity in self._logged:
            return
        self._logged.add(failure.identity)
        is_first = failure is self.account.first
        self._actions.append(Say(*wording.line(failure, is_first=is_first)))
        if is_first and self.circumstances.stood_still is not None:
            text, fields, _ = Line.of(self.circumstances.stood_still)
            self._actions.append(Say(text, fields))
