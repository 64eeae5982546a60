"""Comparing the hosts' programs: after a halt, at a stall, and for `status`.

Every process sends a digest of its ledger. If those differ, one process of the largest group and
of a few others sends the ledger itself. So the cost hardly grows with the job.
"""

import collections
import math
from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from tpucluster._watch import timing
from tpucluster._watch.coordinator.members import Members
from tpucluster._watch.programs import messages, wording
from tpucluster._watch.programs.messages import Ledger, LedgerDigest, ProgramsCompared
from tpucluster._watch.timers import Timer

_MOST_LEDGERS = 8
_MOST_ROUNDS_AFTER_HALTS = 3


@dataclass
class _Round:
    """One comparison. It is for the digests until ``groups`` is set, and then for the ledgers."""

    number: int
    awaited: set[int]
    is_after_halt: bool
    digests: dict[int, LedgerDigest] = field(default_factory=dict)
    groups: list[list[int]] | None = None
    ledgers: dict[int, Ledger] = field(default_factory=dict)


class ProgramRounds:
    """Holds one round at a time, for everyone who has a use for it."""

    def __init__(self, members: Members) -> None:
        self._members = members
        self._round: _Round | None = None
        self._number = 0
        self._start = Timer()
        self._patience = Timer()
        self._askers: set[Hashable] = set()
        self._is_for_stall = False
        self._is_halt_unserved = False
        self._halted: set[int] = set()
        self._after_halts: list[ProgramsCompared] = []
        self._latest = ProgramsCompared()
        self._fresh_until = -math.inf  # Until then it serves a whole pod that asks at once.

    @property
    def next_due(self) -> float:
        return self._start.due if self._round is None else self._patience.due

    def asked_for_status(self, link: Hashable, now: float) -> None:
        if now < self._fresh_until:
            self._members.tell(link, self._latest)
            return
        self._askers.add(link)
        self._start_unless_begun(now)

    def stalled(self, now: float) -> None:
        self._is_for_stall = True
        self._start_unless_begun(now)

    def halted(self, link: Hashable, now: float) -> None:
        """That process waits for a result. The others get a moment to come to the halt too."""
        told = self._after_halts
        if told and (told[-1].advice or len(told) >= _MOST_ROUNDS_AFTER_HALTS):
            self._members.tell(link, told[-1])
            return
        self._halted.add(self._members.links[link])
        if self._round is None or not self._round.is_after_halt:  # An earlier one may miss it.
            self._is_halt_unserved = True
            have_all_halted = len(self._halted) >= len(self._members.links)
            self._start.start(now + (0 if have_all_halted else timing.HALTS))

    def digest_came(self, rank: int, digest: LedgerDigest) -> None:
        if self._round and self._round.groups is None and digest.number == self._round.number:
            self._round.digests[rank] = digest
            self._round.awaited.discard(rank)

    def ledger_came(self, rank: int, ledger: Ledger) -> None:
        if self._round and self._round.groups is not None and rank in self._round.awaited:
            self._round.ledgers[rank] = ledger
            self._round.awaited.discard(rank)

    def closed(self, rank: int) -> None:
        if self._round is not None:
            self._round.awaited.discard(rank)

    def advance(self, now: float) -> None:
        if self._round is None and self._start.expire(now):
            self._ask_for_digests(now)
        while self._round and (not self._round.awaited or now >= self._patience.due):
            self._patience.cancel()
            if self._round.groups is None:
                self._ask_for_ledgers(self._round, now)
            else:
                self._conclude(self._round, now)

    def _start_unless_begun(self, due: float) -> None:
        if self._round is None and not self._is_halt_unserved:
            self._start.start(due)

    def _ask_for_digests(self, now: float) -> None:
        members = self._members
        self._number += 1
        self._round = _Round(self._number, set(members.links.values()), self._is_halt_unserved)
        self._is_halt_unserved = False
        self._patience.start(now + timing.BODIES + timing.survey(members.count))
        members.tell_all(messages.SendLedgerDigest(self._number))

    def _ask_for_ledgers(self, current: _Round, now: float) -> None:
        link_of = {rank: link for link, rank in self._members.links.items()}
        groups = _telling_groups(current.digests)
        current.groups = groups if len(groups) > 1 else []
        speakers = (next(filter(link_of.__contains__, group), None) for group in current.groups)
        current.awaited = {rank for rank in speakers if rank is not None}
        self._patience.start(now + timing.LEDGERS)
        for rank in current.awaited:
            self._members.tell(link_of[rank], messages.SendLedger())

    def _conclude(self, current: _Round, now: float) -> None:
        members = self._members
        known = [
            wording.Group(group, current.ledgers[rank])
            for group in current.groups or ()
            for rank in group
            if rank in current.ledgers
        ]
        result = wording.result_of(known, members.names, is_running=not current.is_after_halt)
        self._latest = result
        self._fresh_until = now + timing.reuse(members.count)
        while self._askers:
            members.tell(self._askers.pop(), result)
        for_log = replace(result, is_for_log=True, is_after_halt=current.is_after_halt)
        if current.is_after_halt:
            self._after_halts.append(for_log)
        if current.is_after_halt or (self._is_for_stall and result.finding):
            members.tell_all(for_log)
        self._round = None
        self._is_for_stall = False


def _telling_groups(digests: dict[int, LedgerDigest]) -> list[list[int]]:
    """The largest group of ranks that are alike, and then a few of the rarest.

    In a job that runs, the counts differ anyway. So groups with programs of their own come first.
    """
    by_programs: dict[str, dict[str, list[int]]] = collections.defaultdict(dict)
    for rank, digest in sorted(digests.items()):
        by_programs[digest.programs].setdefault(digest.launches, []).append(rank)
    kinds = [sorted(each.values(), key=len, reverse=True) for each in by_programs.values()]
    kinds.sort(key=lambda groups: sum(map(len, groups)), reverse=True)
    leaders = [groups[0] for groups in kinds]
    rest = sorted((group for groups in kinds for group in groups[1:]), key=len)
    return [*leaders[:1], *sorted(leaders[1:], key=len), *rest][:_MOST_LEDGERS]
