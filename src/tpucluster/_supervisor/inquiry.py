"""The hub's inquiry into one job's failures, which gives every host the same account.

Failures are collected for a moment, since news of a cause can be slower than its effects. Before
the first is named, two things are ruled out. A closed connection waits for that host's supervisor
to say why. And when processes are aborted, every supervisor is asked whether it is there, because
that is what JAX does to the rest of a job in which one host is silent.
"""

import math
from collections.abc import Hashable
from dataclasses import replace

from tpucluster._failure.account import MOST_TOLD, Account, Relation, in_order, likeness
from tpucluster._failure.failure import STALLS, Failure, Kind, Order
from tpucluster._supervisor import deaths, messages
from tpucluster._supervisor.members import Member, Members
from tpucluster._watch.timers import Timer

SETTLE = 0.15  # Long enough for the watch's word to come too.
EXPLANATION = 1.0
PROBE = 3.0
# Whoever is about to blame a silence may have been frozen itself, and have an answer yet to read.
LAST_LOOK = 0.3


class Inquiry:
    """See the module's docstring."""

    def __init__(self, members: Members, attempt: int, job: str) -> None:
        self.account = Account()
        self.timer = Timer()
        self._members = members
        self._attempt = attempt
        self._job = job
        self._unsettled: dict[Hashable, Failure] = {}  # A whole pod may tell of the same.
        self._tellers: dict[Hashable, int] = {}  # Each with the number of its last word.
        self._began = math.inf
        self._probed_at: float | None = None
        self._last_look = 0.0
        self._unanswered: set[Member] = set()
        self._stopped: set[Member] = set()

    @property
    def news(self) -> list[messages.Failed]:
        """All that has been told."""
        return [messages.Failed(each, self._attempt, self._job) for each in self.account.failures]

    def add(self, failure: Failure, now: float) -> None:
        order = Order.UNPLACED if failure.order is Order.UNHEARD else failure.order
        self._unsettled.setdefault((failure.identity, failure.kind), replace(failure, order=order))
        self._began = min(self._began, now)
        self.timer.start(max(now, self._began + SETTLE))

    def answer_when_settled(self, link: Hashable, number: int) -> None:
        self._tellers[link] = number

    def answered(self, member: Member, now: float, *, is_stopped: bool = False) -> None:
        """That supervisor is there, or has closed its connection."""
        if member in self._unanswered:
            self._unanswered.remove(member)
            self._stopped.update([member] if is_stopped else [])
            self.timer.start(math.inf if self._unanswered else now)

    def advance(self, now: float) -> None:
        if not self.timer.expire(now):
            return
        due = self._look_for_cause(now)
        if due > now:
            self.timer.start(due)
        else:
            self.settle(now)

    def settle(self, now: float) -> None:
        """Tell of the failures that have come in."""
        has_probe_ended = self._probed_at is not None and now >= self._probed_at + PROBE
        silent = [*self._stopped, *(self._unanswered if has_probe_ended else ())]
        suspects = sorted((member.who for member in silent), key=lambda who: who.rank)
        failures = self._in_order()
        if suspects and failures and deaths.may_follow_silence(failures[0]):
            failures = [*map(deaths.of_silence, suspects[:1]), *failures]
        for failure in failures:
            news = self.account.add(failure) if self._is_worth_telling(failure) else None
            if news is not None:
                self._members.tell_all(messages.Failed(news, self._attempt, self._job))
        for link, number in self._tellers.items():
            self._members.tell(link, messages.Settled(number))
        self._tellers = {}
        self._unsettled = {}
        self._began = math.inf
        self._probed_at = None
        self._unanswered = set()
        self._stopped = set()

    def _in_order(self) -> list[Failure]:
        """The unsettled ones, with whatever their own supervisors have said of closed processes."""
        failures = []
        for failure in self._unsettled.values():
            member = self._member_behind(failure)
            end = member.end if member else None
            if end is None:
                failures.append(failure)
            elif not messages.is_finish(end):
                failures += [end, failure]
        return in_order(failures)

    def _member_behind(self, failure: Failure) -> Member | None:
        """The supervisor that can say why that connection has closed."""
        if failure.kind is not Kind.CLOSED or failure.who is None:
            return None
        return self._members.by_process.get(failure.who.rank)

    def _look_for_cause(self, now: float) -> float:
        """Returns the time until which that is worth a wait."""
        failures = self._in_order()
        if self.account.is_settled or not failures or not deaths.may_follow_silence(failures[0]):
            return now
        closed = self._member_behind(failures[0])
        may_be_explained = closed is not None and closed.link in self._members.by_link
        if may_be_explained and now < self._began + EXPLANATION:
            return self._began + EXPLANATION
        if self._probed_at is None and self._job:
            self._probed_at = now
            self._members.tell_all(messages.Probe())
            linked = self._members.by_link.values()
            self._unanswered = {each for each in linked if each.job == self._job and not each.end}
        if self._probed_at is None or not self._unanswered:
            return now
        if now >= self._probed_at + PROBE and now > self._last_look + LAST_LOOK:
            self._last_look = now + LAST_LOOK
        return max(self._probed_at + PROBE, self._last_look)

    def _is_worth_telling(self, failure: Failure) -> bool:
        """A consequence adds nothing, unless it is a stall, which may end the job sooner."""
        relation = self.account.relation_of(failure)
        told = self.account.failures
        if relation is Relation.CONSEQUENCE:
            return failure.kind in STALLS and all(each.kind not in STALLS for each in told)
        is_new = likeness(failure) not in map(likeness, told)
        return relation is not Relation.OTHER or (is_new and len(told) < MOST_TOLD)
