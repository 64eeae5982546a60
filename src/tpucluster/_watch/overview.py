"""Where every process of a job is, and the messages that carry that."""

import collections
import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tpucluster._net.wire import Batch
from tpucluster._watch import messages
from tpucluster._watch.messages import Row, Rows, Snapshot

ROWS_IN_BRIEF = 8  # Of those that are alike.


@dataclass
class Overview:
    """A row for each process in rank order, and the snapshots to which they refer."""

    rows: Sequence[Row]
    snapshots: dict[int, Snapshot]

    @functools.cached_property
    def in_full(self) -> Batch:
        return self._batch(self.rows, is_brief=False)

    @functools.cached_property
    def in_brief(self) -> Batch:
        """Only a few of the rows that are alike, so that its size does not grow with the job's."""
        groups = collections.defaultdict(list)
        for row in self.rows:
            groups[row.state, row.location, row.snapshot, row.is_still].append(row)
        rows = []
        for group in groups.values():
            *named, last = group[:ROWS_IN_BRIEF]
            rows += [*named, replace(last, more=len(group) - len(named) - 1)]
        return self._batch(rows, is_brief=True)

    def _batch(self, rows: Sequence[Row], *, is_brief: bool) -> Batch:
        size = messages.ROWS_PER_MESSAGE
        starts = range(0, len(rows), size)
        shared = (messages.SharedSnapshot(*each) for each in self.snapshots.items())
        parts = (Rows(tuple(rows[n : n + size]), n == starts[-1], is_brief) for n in starts)
        return Batch((*shared, *parts))
