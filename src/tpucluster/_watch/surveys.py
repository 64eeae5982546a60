"""One round of asking where everyone is, and its result in the forms that are sent."""

import collections
import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

from tpucluster._watch import messages
from tpucluster._watch.messages import Here, Row, Snapshot

ROWS_IN_BRIEF = 8  # Of those that are alike.
_MOST_SNAPSHOTS = 100  # Processes beyond that many different ones have only their location.


@dataclass
class Survey:
    number: int
    awaited: set[int]
    answers: dict[int, tuple[str, str, int]] = field(default_factory=dict)  # As in a Row.
    at_backend: set[int] = field(default_factory=set)
    snapshots: dict[Snapshot, int] = field(default_factory=dict)
    askers: set[tuple[Hashable, bool]] = field(default_factory=set)  # Whether each wants it brief.
    purposes: set[str] = field(default_factory=set)  # The hub's own.

    def add(self, rank: int, here: Here) -> None:
        self.awaited.discard(rank)
        number = 0
        if (snapshot := here.snapshot) is not None:
            number = self.snapshots.get(snapshot, 0)
            room = _MOST_SNAPSHOTS * (2 if snapshot.dead_threads else 1)
            if not number and len(self.snapshots) < room:
                number = self.snapshots[snapshot] = len(self.snapshots) + 1
        self.answers[rank] = (here.state, here.location, number)
        if here.has_reached_backend:
            self.at_backend.add(rank)


@dataclass
class Result:
    rows: Sequence[Row]
    snapshots: dict[int, Snapshot]

    @functools.cached_property
    def in_full(self) -> tuple[messages.Message, ...]:
        return self._parts(self.rows, is_brief=False)

    @functools.cached_property
    def in_brief(self) -> tuple[messages.Message, ...]:
        """Its size does not grow with the job's."""
        groups = collections.defaultdict(list)
        for row in self.rows:
            groups[row.state, row.location, row.snapshot].append(row)
        rows = []
        for group in groups.values():
            *named, last = group[:ROWS_IN_BRIEF]
            rows += [*named, replace(last, more=len(group) - len(named) - 1)]
        return self._parts(rows, is_brief=True)

    def _parts(self, rows: Sequence[Row], *, is_brief: bool) -> tuple[messages.Message, ...]:
        size = messages.ROWS_PER_MESSAGE
        starts = range(0, len(rows), size)
        return (
            *(messages.Shared(*each) for each in self.snapshots.items()),
            *(
                messages.Rows(tuple(rows[at : at + size]), at == starts[-1], is_brief)
                for at in starts
            ),
        )
