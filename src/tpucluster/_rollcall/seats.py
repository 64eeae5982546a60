"""Process 0's record of who holds each rank."""

import itertools
import re
from collections.abc import Hashable
from dataclasses import dataclass

from tpucluster._rollcall.messages import MAX_RANGES, Absent, Hello

_MISSING, _PRESENT, _GAVE_UP = b"mpg"


@dataclass(slots=True)
class Member:
    link: Hashable
    hello: Hello
    awaited_pong: int = 0
    challenger: "Member | None" = None  # A second claim to its rank, waiting on that pong.


class Seats:
    def __init__(self, own: Hello) -> None:
        self.holders: dict[int, Member] = {}
        self.attendance = {0: own}  # Everyone who ever checked in.
        # One byte a rank, so that a regular expression finds the runs in a large pod quickly.
        self._states = bytearray([_MISSING]) * own.count

    @property
    def are_full(self) -> bool:
        return len(self.holders) == len(self._states)

    def take(self, member: Member) -> None:
        rank = member.hello.rank
        self.holders[rank], self.attendance[rank] = member, member.hello
        self._states[rank] = _PRESENT

    def vacate(self, rank: int, *, gave_up: bool) -> None:
        self._states[rank] = _GAVE_UP if gave_up else _MISSING
        if challenger := self.holders.pop(rank).challenger:
            self.take(challenger)

    def absent(self, most_ranges: int = MAX_RANGES) -> Absent:
        # A host that timed out first is not the culprit, unless there is no other.
        state = _MISSING if _MISSING in self._states else _GAVE_UP
        runs = itertools.islice(re.finditer(bytes([state]) + b"+", self._states), most_ranges)
        ranges = tuple((run.start(), run.end() - 1) for run in runs)
        return Absent(ranges, self._states.count(state), self._states.count(_GAVE_UP))
