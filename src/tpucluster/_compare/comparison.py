"""Process 0's side of one comparison, without I/O.

Hosts with equal digests form a group, and one speaks for each group. Only the largest few are
heard, so the cost is bounded even if every host differs.
"""

import collections
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tpucluster._compare import messages
from tpucluster._compare.messages import Digests, Item, Subject

MOST_SPEAKERS = 16  # For the code, and as many for the options.

Key = tuple[Subject, str]
Groups = dict[int, list[int]]  # The ranks for which each speaker speaks.


class Side(NamedTuple):
    """The hosts that agree on an item."""

    ranks: tuple[int, ...]
    item: Item | None  # None if they lack it.


class Split(NamedTuple):
    """An item on which the hosts do not agree."""

    subject: Subject
    name: str
    sides: list[Side]  # The largest first.
    unheard: int  # The hosts that may be on any side.
    not_imported: int  # The hosts that may yet join any side.


class Comparison:
    """Send SendItems to ``awaited``, and pass the answers to ``take``."""

    def __init__(self, digests: Mapping[int, Digests]) -> None:
        self.size = len(digests)
        self.is_strict = any(each.is_strict for each in digests.values())
        options = {rank: each.options for rank, each in digests.items()}
        if len(set(options.values())) > MOST_SPEAKERS:
            options = {rank: each.masked_options for rank, each in digests.items()}
        self._option_groups = _largest_groups(options)
        self._code_groups = _largest_groups({rank: each.code for rank, each in digests.items()})
        witnesses = (ranks[-1] for ranks in self._option_groups.values())
        self.awaited = {*self._option_groups, *witnesses, *self._code_groups}
        self._items: dict[int, dict[Key, Item]] = {rank: {} for rank in self.awaited}

    def take(self, rank: int, part: messages.Items) -> None:
        if rank not in self.awaited:
            return
        items = self._items[rank]
        if len(items) < messages.MOST_CODE_ITEMS + messages.MOST_OPTION_ITEMS:
            items.update({(item.subject, item.name): item for item in part.items if item.digests})
        if part.is_last:
            self.awaited.remove(rank)

    def splits(self) -> list[Split]:
        """The differences among those that have answered."""
        return [
            *self._splits_among(self._code_groups, is_code=True),
            *self._splits_among(self._option_groups, is_code=False),
        ]

    def _splits_among(self, groups: Groups, *, is_code: bool) -> Iterator[Split]:
        heard = {speaker: groups[speaker] for speaker in groups if speaker not in self.awaited}
        unheard = self.size - sum(map(len, heard.values()))
        keys = {key for speaker in heard for key in self._items[speaker]}
        for subject, name in sorted(key for key in keys if key[0].is_code == is_code):
            found = {speaker: self._item_of(heard[speaker], (subject, name)) for speaker in heard}
            items = {speaker: item for speaker, item in found.items() if item or not is_code}
            camps = _camps(items, heard)
            if len(camps) > 1:
                sides = [Side(_ranks_of(camp, heard), items[camp[0]]) for camp in camps]
                not_imported = sum(len(heard[each]) for each in heard if each not in items)
                yield Split(subject, name, sides, unheard, not_imported)

    def _item_of(self, group: Sequence[int], key: Key) -> Item | None:
        """The speaker's, read only in ways that suit the group's last host too.

        On rank 0 alone, every number could be one to which the rank has been added.
        """
        item = self._items[group[0]].get(key)
        witness = self._items.get(group[-1], {}).get(key)
        if item is None or witness is None or len(item.digests) == 1:
            return item
        shared = tuple(digest for digest in item.digests if digest in witness.digests)
        return replace(item, digests=shared or item.digests)


def _largest_groups(digests: Mapping[int, str]) -> Groups:
    """Empty if all agree."""
    groups = collections.defaultdict(list)
    for rank in sorted(digests):
        groups[digests[rank]].append(rank)
    largest = sorted(groups.values(), key=len, reverse=True)[:MOST_SPEAKERS]
    return {ranks[0]: ranks for ranks in largest} if len(groups) > 1 else {}


def _camps(items: Mapping[int, Item | None], groups: Groups) -> list[list[int]]:
    """The speakers, by the digest that most hosts share, then by the next, and so on."""
    readings = {speaker: item.digests if item else ("",) for speaker, item in items.items()}
    votes: dict[str, int] = collections.defaultdict(int)
    for speaker, digests in readings.items():
        for digest in set(digests):
            votes[digest] += len(groups[speaker])
    as_they_stand = {digests[0] for digests in readings.values()}
    camps = collections.defaultdict(list)
    for speaker, digests in readings.items():
        best = max(digests, key=lambda digest: (votes[digest], digest in as_they_stand, digest))
        camps[best].append(speaker)
    return sorted(camps.values(), key=lambda camp: -sum(len(groups[each]) for each in camp))


def _ranks_of(speakers: Sequence[int], groups: Groups) -> tuple[int, ...]:
    return tuple(sorted(rank for speaker in speakers for rank in groups[speaker]))
