"""Names for ranks that a person can act on, short however many there are."""

import itertools
from collections.abc import Iterable, Iterator, Mapping

from tpucluster._bringup.rollcall.messages import MAX_RANGES, Absent, Hello
from tpucluster._detect.cluster import Cluster

_MOST_NAMED_SINGLY = 16
_MOST_PARTS = 16


class RankNames:
    """Names each rank by its worker number and its host, as far as this process knows them."""

    def __init__(
        self, cluster: Cluster, coordinator: str, hellos: Mapping[int, Hello] | None = None
    ) -> None:
        self.count = cluster.num_processes
        self._cluster = cluster
        self._coordinator = coordinator
        self._hellos = hellos or {}
        # With an overridden id or count, ranks need not follow the host list.
        size = len(cluster.hosts)
        slices = cluster.num_slices or 0
        self.follows_list = cluster.slice_id is not None and size * slices == cluster.num_processes
        self._size = size if self.follows_list else 0
        self._is_multislice = slices > 1

    def with_hellos(self, hellos: Mapping[int, Hello]) -> "RankNames":
        """The names as process 0 knows them, which has heard from every host."""
        return RankNames(self._cluster, self._coordinator, hellos)

    def ranks(self, absent: Absent) -> tuple[int, ...]:
        return tuple(rank for first, last in self._clamp(absent) for rank in range(first, last + 1))

    def host(self, rank: int) -> str:
        if self._size and rank // self._size == self._cluster.slice_id:
            return self._cluster.hosts[rank % self._size]
        hello = self._hellos.get(rank)
        if rank != 0 and hello is not None:
            return hello.listed or hello.address or hello.host
        return self._coordinator if rank == 0 else ""

    def title(self, first: int, last: int | None = None) -> str:
        """The name of one rank, or of a run of them."""
        last = first if last is None else last
        if not self._size:
            return _span("process", "processes", first, last)
        if first // self._size != last // self._size:
            return f"all of slices {first // self._size}-{last // self._size}"
        name = _span("worker", "workers", first % self._size, last % self._size)
        return f"slice {first // self._size} {name}" if self._is_multislice else name

    def label(self, rank: int, host: str = "", pid: int = 0) -> str:
        """One process's name and host. ``host`` is for when this host's own list does not say."""
        details = filter(None, [self.host(rank) or host, pid and f"pid {pid}"])
        return f"{self.title(rank)} ({', '.join(map(str, details))})".removesuffix(" ()")

    def of(self, ranks: Iterable[int]) -> str:
        return self.list(as_absent(ranks))

    def list(self, absent: Absent) -> str:
        """The names of those ranks, singly if they are few."""
        runs: Iterable[tuple[int, int]] = self._by_slice(self._clamp(absent))
        if absent.total <= _MOST_NAMED_SINGLY:
            runs = ((rank, rank) for rank in self.ranks(absent))
        shown = list(itertools.islice(runs, _MOST_PARTS))
        rest = absent.total - sum(last - first + 1 for first, last in shown)
        names = ", ".join(self._name(*run) for run in shown)
        return f"{names} and {rest} more" if rest > 0 else names

    def _clamp(self, absent: Absent) -> Iterator[tuple[int, int]]:
        count = self._cluster.num_processes
        return ((first, min(last, count - 1)) for first, last in absent.ranges if first < count)

    def _by_slice(self, runs: Iterable[tuple[int, int]]) -> Iterator[tuple[int, int]]:
        """Cut each run into the end of one slice, whole slices, and the start of another."""
        size = self._size or self._cluster.num_processes
        for first, last in runs:
            cuts = {first, last + 1, -(-first // size) * size, (last + 1) // size * size}
            edges = sorted(cut for cut in cuts if first <= cut <= last + 1)
            yield from ((start, end - 1) for start, end in itertools.pairwise(edges))

    def _name(self, first: int, last: int) -> str:
        name = self.title(first, last)
        hosts = [self.host(rank) for rank in dict.fromkeys((first, last))]
        is_bare = "" in hosts or name.startswith("all of")
        return name if is_bare else f"{name} ({' ... '.join(hosts)})"


def _span(one: str, many: str, first: int, last: int) -> str:
    return f"{one} {first}" if first == last else f"{many} {first}-{last}"


def as_absent(ranks: Iterable[int]) -> Absent:
    """Those ranks as runs, as many as a message has room for."""
    ordered = sorted(ranks)
    runs = [list(run) for _, run in itertools.groupby(enumerate(ordered), lambda x: x[1] - x[0])]
    return Absent(tuple((run[0][1], run[-1][1]) for run in runs[:MAX_RANGES]), len(ordered))
