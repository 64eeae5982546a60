"""Counting and naming the processes for which rows stand."""

from collections.abc import Iterable, Sequence

from tpucluster._watch.messages import Row
from tpucluster._watch.overview import ROWS_IN_BRIEF


def size(rows: Iterable[Row]) -> int:
    """The number of processes for which those rows stand."""
    return sum(1 + row.more for row in rows)


def named(rows: Sequence[Row]) -> str:
    """A few of them by name and host, and the number of the rest."""
    labels = [f"{row.name} ({row.host})" if row.host else row.name for row in rows[:ROWS_IN_BRIEF]]
    rest = size(rows) - len(labels)
    return ", ".join(labels) + (f" and {rest} more" if rest else "")
