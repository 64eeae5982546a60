"""The comparison of hosts, as the roll call holds it."""

from collections.abc import Mapping

from tpucluster._bringup.rollcall.messages import Hello
from tpucluster._bringup.rollcall.naming import RankNames
from tpucluster._compare import wording
from tpucluster._compare.comparison import Comparison
from tpucluster._compare.messages import Compared, Items


class RollCallComparison:
    """It needs no wait of its own: a host sends its items ahead of its answer to the last ping."""

    def __init__(self, names: RankNames) -> None:
        self.result: Compared | None = None  # None unless two hosts have been compared.
        self._names = names
        self._comparison = Comparison({})

    def begin(self, hellos: Mapping[int, Hello]) -> set[int]:
        """Returns the ranks that are to be asked for their items."""
        digests = {rank: hello.digests for rank, hello in hellos.items() if hello.digests}
        self._comparison = Comparison(digests)
        return self._comparison.awaited

    def take(self, rank: int, items: Items) -> None:
        self._comparison.take(rank, items)

    def finish(self, hellos: Mapping[int, Hello]) -> Compared | None:
        if self._comparison.size > 1:
            self.result = wording.result_of(self._comparison, self._names.with_hellos(hellos).of)
        self._comparison = Comparison({})
        return self.result
