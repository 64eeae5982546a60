"""Process 0's record of who holds each rank, and of what is known about those who do not."""

import itertools
import re
from collections.abc import Collection, Hashable
from dataclasses import dataclass

from tpucluster._base.address import is_ip
from tpucluster._bringup.rollcall import messages
from tpucluster._bringup.rollcall.messages import MAX_RANGES, Absent, Hello, Note, NoteKind

# The state of a rank, as a byte.
_MISSING = ord("m")
_PRESENT = ord("p")
_GAVE_UP = ord("g")


@dataclass(slots=True)
class Member:
    """A process that has claimed a rank."""

    link: Hashable
    hello: Hello
    born: float  # When its process started, by process 0's clock.
    awaited_pong: int = 0


class RankTable:
    """Who holds each rank, and what is known about those who do not."""

    def __init__(self, own: Hello) -> None:
        self.holders: dict[int, Member] = {}
        self.challengers: dict[int, Member] = {}  # Second claims, waiting on a ping of the first.
        self.attendance = {0: own}  # Everyone who ever checked in.
        # By rank, or by token for a process that failed before it knew its rank.
        self.notes: dict[int | str, Note] = {}
        self.troubles: dict[int | str, messages.Trouble] = {}  # Those that were passed on.
        self.host_list: tuple[str, ...] = ()  # Set only when ranks do not follow it.
        self.youngest_born = 0.0
        # One byte a rank, so that a regular expression finds the runs in a large pod quickly.
        self._states = bytearray([_MISSING]) * own.count

    @property
    def is_full(self) -> bool:
        return len(self.holders) == len(self._states)

    def use_host_list(self, hosts: tuple[str, ...]) -> None:
        self.host_list = hosts

    def take(self, member: Member) -> None:
        rank = member.hello.rank
        self.holders[rank] = member
        self.attendance[rank] = member.hello
        self._states[rank] = _PRESENT
        self.youngest_born = max(self.youngest_born, member.born)
        self.notes.pop(rank, None)
        self.notes.pop(member.hello.token, None)

    def vacate(self, rank: int, *, gave_up: bool) -> None:
        hello = self.holders.pop(rank).hello
        self._states[rank] = _GAVE_UP if gave_up else _MISSING
        if not gave_up:
            self.notes[rank] = note_about(hello, NoteKind.CLOSED)
        if rank in self.challengers:
            self.take(self.challengers.pop(rank))

    def absent(self, silent: Collection[int] = (), most_ranges: int = MAX_RANGES) -> Absent:
        """Who is missing. ``silent`` are connected, but have left a ping unanswered."""
        states = self._states.copy()
        for rank in silent:
            states[rank] = _MISSING
        # A host that timed out first is not the culprit, unless there is no other.
        state = _MISSING if _MISSING in states else _GAVE_UP
        runs = itertools.islice(re.finditer(bytes([state]) + b"+", states), most_ranges)
        unexplained = [rank for rank in silent if rank not in self.notes]
        notes = sorted(self.notes.values(), key=lambda note: note.kind == NoteKind.CLOSED)
        for rank in unexplained[: messages.MAX_NOTES]:
            notes.append(note_about(self.holders[rank].hello, NoteKind.SILENT))
        return Absent(
            ranges=tuple((run.start(), run.end() - 1) for run in runs),
            total=states.count(state),
            gave_up=states.count(_GAVE_UP),
            came=state == _GAVE_UP and _GAVE_UP in states,
            notes=tuple(notes[: messages.MAX_NOTES]),
            noted=len(self.notes) + len(unexplained),
            hosts=self._hosts_by_elimination(states, state),
        )

    def _hosts_by_elimination(self, states: bytearray, absent: int) -> tuple[str, ...]:
        """The list's hosts that no present process is on, if that is certain."""
        if not self.host_list or len(states) % len(self.host_list):
            return ()
        entries = {_first_label(host): host for host in self.host_list}
        left = dict.fromkeys(self.host_list)
        for hello in (hello for rank, hello in self.attendance.items() if states[rank] != absent):
            found = entries.get(hello.address) or entries.get(_first_label(hello.host))
            host = hello.listed or found
            if not host:
                return ()
            left.pop(host, None)
        return tuple(left)[: messages.MAX_HOSTS] if len(left) <= states.count(absent) else ()


def note_about(hello: Hello, kind: NoteKind, text: str = "") -> Note:
    return Note(kind, (hello.rank,), hello.listed or hello.address or hello.host, hello.pid, text)


def _first_label(host: str) -> str:
    return host if is_ip(host) else host.partition(".")[0]
