"""Grouping the processes whose time goes alike."""

import collections
from collections.abc import Mapping

from tpucluster._base.text import counted, fitted
from tpucluster._bringup.rollcall.naming import RankNames
from tpucluster._failure.failure import LONGEST_TEXT, MOST_RANKS
from tpucluster._watch.sampling import messages
from tpucluster._watch.sampling.messages import Group, Profile, Sampled, Share

Percents = dict[tuple[str, str], float]  # By location and function.

_ALIKE = 20  # Profiles that differ by fewer percent of their time go together.
_MOST_NAMED = 4


def grouped(profiles: Mapping[int, Profile], names: RankNames) -> Sampled:
    """The smallest group comes first, and those that have not answered last."""
    percents: dict[int, Percents] = {
        rank: {(each.location, each.function): each.percent for each in profile.shares}
        for rank, profile in sorted(profiles.items())
    }
    groups: list[list[int]] = []
    for rank, own in percents.items():
        distances = [_distance(own, percents[group[0]]) for group in groups]
        if min(distances, default=_ALIKE) >= _ALIKE and len(groups) < messages.MOST_GROUPS:
            groups.append([rank])
        else:
            groups[distances.index(min(distances))].append(rank)
    usual = _mean(list(percents.values()))
    groups.sort(key=lambda group: (len(group), -_distance(percents[group[0]], usual)))
    told = [_group(ranks, _mean([percents[rank] for rank in ranks]), names) for ranks in groups]
    silent = [rank for rank in range(names.count) if rank not in profiles]
    return Sampled((*told, _group(silent, {}, names)) if silent else tuple(told))


def _distance(one: Percents, other: Percents) -> float:
    return sum(abs(one.get(line, 0) - other.get(line, 0)) for line in one.keys() | other) / 2


def _mean(profiles: list[Percents]) -> Percents:
    mean: Percents = collections.defaultdict(float)
    for profile in profiles:
        for line, percent in profile.items():
            mean[line] += percent / len(profiles)
    return mean


def _group(ranks: list[int], percents: Percents, names: RankNames) -> Group:
    who = names.of(ranks) if len(ranks) <= _MOST_NAMED else counted(len(ranks), "process")
    largest = sorted(percents.items(), key=lambda each: -each[1])[: messages.MOST_LINES]
    shares = tuple(Share(*line, round(percent)) for line, percent in largest if percent >= 1)
    return Group(fitted(who, LONGEST_TEXT), len(ranks), tuple(ranks[:MOST_RANKS]), shares)
