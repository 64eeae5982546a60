"""One round of asking where everyone is, and its result in the forms that are sent."""

import collections
import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tpucluster._net.wire import Batch
from tpucluster._watch import messages
from tpucluster._watch.messages import Here, Row, Rows, Snapshot
from tpucluster._watch.timing import Timer

ROWS_IN_BRIEF = 8  # Of those that are alike.
_MOST_SNAPSHOTS = 100  # Processes beyond that many different ones have only their location.


class Reply(NamedTuple):
    state: str
    location: str = ""
    snapshot: int = 0  # As in a Row.
    has_reached_backend: bool = False
    moved_at: float | None = None
    mover: str = ""


@dataclass
class SurveyRound:
    number: int
    awaited: set[int]
    replies: dict[int, Reply] = field(default_factory=dict)
    snapshots: dict[Snapshot, int] = field(default_factory=dict)
    askers: set[tuple[Hashable, bool]] = field(default_factory=set)  # Whether each wants it brief.
    purposes: set[Timer] = field(default_factory=set)  # The coordinator's own.
    has_excuse: bool = False
    is_any_computing: bool = False

    def add(self, rank: int, here: Here, now: float) -> None:
        self.awaited.discard(rank)
        number = 0
        if (snapshot := here.snapshot) is not None:
            number = self.snapshots.get(snapshot, 0)
            room = _MOST_SNAPSHOTS * (2 if snapshot.dead_threads else 1)
            if not number and len(self.snapshots) < room:
                number = self.snapshots[snapshot] = len(self.snapshots) + 1
            self.has_excuse |= any(each.doing == messages.COMPILING for each in snapshot.stacks)
        self.has_excuse |= here.is_excused
        self.is_any_computing |= here.is_computing
        moved_at = None if here.still is None else now - here.still / 1000
        self.replies[rank] = Reply(
            here.state, here.location, number, here.has_reached_backend, moved_at, here.mover
        )


@dataclass
class Overview:
    rows: Sequence[Row]
    snapshots: dict[int, Snapshot]

    @functools.cached_property
    def in_full(self) -> Batch:
        return self._batch(self.rows, is_brief=False)

    @functools.cached_property
    def in_brief(self) -> Batch:
        """Its size does not grow with the job's."""
        groups = collections.defaultdict(list)
        for row in self.rows:
            groups[row.state, row.location, row.snapshot].append(row)
        rows = []
        for group in groups.values():
            *named, last = group[:ROWS_IN_BRIEF]
            rows += [*named, replace(last, more=len(group) - len(named) - 1)]
        return self._batch(rows, is_brief=True)

    def _batch(self, rows: Sequence[Row], *, is_brief: bool) -> Batch:
        size = messages.ROWS_PER_MESSAGE
        starts = range(0, len(rows), size)
        shared = (messages.Shared(*each) for each in self.snapshots.items())
        parts = (Rows(tuple(rows[n : n + size]), n == starts[-1], is_brief) for n in starts)
        return Batch((*shared, *parts))
