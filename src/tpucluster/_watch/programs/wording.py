"""Choosing which difference between the hosts' programs to tell, and its words."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

from tpucluster._base.text import fitted
from tpucluster._bringup.rollcall.naming import RankNames
from tpucluster._failure.failure import MOST_RANKS
from tpucluster._watch.programs.difference import Difference, Kind, difference
from tpucluster._watch.programs.messages import Ledger, ProgramsCompared

_LONGEST = 1200
_MOST_NAMED = 3
_ONE_THREAD = "Launch them from one thread, in a fixed order."
_ADVICE = {
    Kind.BODY: (
        "Usually a constant, a static argument, a sharding or a flag differs by host. Give every "
        "host the same value, or pass it to the function as an array."
    ),
    Kind.SHAPES: (
        "Usually a size comes from something local, such as free memory or a batch's length. Fix "
        "that size, or share one host's with multihost_utils.broadcast_one_to_all."
    ),
    Kind.COUNT: (
        "Usually one host's data ends sooner, or it alone takes a branch, as to save. Give every "
        "host the same branches, and the same number of batches, by padding or dropping the rest."
    ),
    Kind.PROGRAM: (
        "Usually a branch depends on the rank, the clock or local data. Have every host take the "
        "same branch."
    ),
    Kind.ORDER: (
        f"Usually threads race, or a loop runs over a set or a folder's listing. {_ONE_THREAD}"
    ),
    Kind.ORDER_OF_THREADS: f"Threads launched these, and each host orders its own. {_ONE_THREAD}",
}


class Group(NamedTuple):
    """Processes that have the same ledger."""

    ranks: list[int]
    ledger: Ledger


def result_of(groups: Sequence[Group], names: RankNames, *, is_running: bool) -> ProgramsCompared:
    """Compare the others with the first group. In a job that ``is_running``, a lag is normal."""
    if not groups:
        return ProgramsCompared()
    usual = list(groups[0].ranks)
    odd: dict[Difference, list[int]] = collections.defaultdict(list)
    for ranks, ledger in groups[1:]:
        found = difference(ledger, groups[0].ledger)
        if found is None:
            usual += ranks
            continue
        lagging = {Kind.BEHIND: ledger, Kind.AHEAD: groups[0].ledger}.get(found.kind)
        if lagging is None or lagging.is_idle or not is_running:
            odd[found] += ranks
    if not odd:
        return ProgramsCompared()
    first = min(odd, key=lambda each: (each.kind not in _ADVICE, len(odd[each])))
    if first.kind is Kind.AHEAD:
        return _told(Difference(Kind.BEHIND, first.second, first.first), usual, odd[first], names)
    return _told(first, odd[first], usual, names)


def _told(
    found: Difference, odd: list[int], usual: list[int], names: RankNames
) -> ProgramsCompared:
    who = (
        names.of(odd)
        if len(odd) <= _MOST_NAMED
        else f"{names.label(odd[0])} and {len(odd) - 1} more"
    )
    others = f"{len(usual)} others"
    if len(usual) == 1:
        others = names.label(usual[0])
    elif len(odd) + len(usual) == names.count:
        others = f"the other {len(usual)}"
    finding = (
        f"the hosts run different programs: {who} launched {found.first}, where {others} launched "
        f"{found.second}."
    )
    if found.kind is Kind.BEHIND:
        finding = (
            f"{who} {'is' if len(odd) == 1 else 'are'} behind, having launched {found.first}, "
            f"where {others} launched {found.second}."
        )
    ranks = tuple(sorted(odd)[:MOST_RANKS])
    return ProgramsCompared(fitted(finding, _LONGEST), _ADVICE.get(found.kind, ""), ranks)
