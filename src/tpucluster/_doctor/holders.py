"""The processes on this host that hold the chips, libtpu's lock or a rank, or supervise those."""

import collections
import re
from typing import NamedTuple

from tpucluster._host import processes
from tpucluster._host.libtpu_lock import lock_holder
from tpucluster._host.tpu import device_nodes, find_chips
from tpucluster._net import labels, local_names

CHIPS = "the chips"
LOCK = "libtpu's lock"
SUPERVISION = "a command under `tpucluster run`"


class Holder(NamedTuple):
    """A process, and what it holds."""

    process: processes.Process
    started: float | None  # With the pid, it names one process for good. None if it is hidden.
    held: list[str]

    @property
    def identity(self) -> tuple[int, float | None]:
        return self.process.pid, self.started

    def __str__(self) -> str:
        return f"{self.process}, which holds {' and '.join(self.held)}"


class Holdings(NamedTuple):
    """Who holds what on this host, as far as can be seen."""

    holders: list[Holder]
    held_by_unseen: list[str]
    blind_spot: str  # Why others may have the chips open too, if they may.


def find_holdings() -> Holdings:
    # Read first: a pid that is reused after this then has another start time.
    stats = {pid: processes.stat(pid) for pid in processes.pids()}
    started = {pid: stat.started for pid, stat in stats.items() if stat}
    held: dict[int, list[str]] = collections.defaultdict(list)  # Under 0 if the pid is not seen.
    blind_spot = ""
    if find_chips():  # Elsewhere, /dev/vfio has other devices.
        found_chips = processes.holders_of([str(node) for node in device_nodes()])
        for process in found_chips.visible:
            held[process.pid].append(CHIPS)
        others = "other users' open files are visible only to root" if found_chips.hidden else ""
        blind_spot = processes.why_some_are_unlisted() or others
    if holder := lock_holder():
        held[holder.pid].append(LOCK)
    for link, name in sorted(local_names.in_use("rank/").items()):
        rank = name.rpartition("/")[2]
        if rank.isdecimal():
            for pid in _holders_of_name(link, name):
                held[pid].append(f"rank {rank}")
    for pid in stats:
        for name in labels.of(pid):
            if rank_label := re.fullmatch(r"rank/\w+/([0-9]+)", name):
                held[pid].append(f"rank {rank_label[1]}")
    for link, name in sorted(local_names.in_use("supervisor/").items()):
        for pid in _holders_of_name(link, name):
            held[pid].append(SUPERVISION)
    unseen = list(dict.fromkeys(held.pop(0, [])))
    holders = [
        Holder(processes.describe(pid), started.get(pid), list(dict.fromkeys(things)))
        for pid, things in sorted(held.items())
    ]
    return Holdings(holders, unseen, blind_spot)


def _holders_of_name(link: str, name: str) -> list[int]:
    if visible := processes.holders_of([link]).visible:
        return [process.pid for process in visible]
    caller = local_names.holder_of(name)
    if caller is None:
        return []
    # The kernel remembers who began to listen. If we may look at that pid, it is another by now.
    return [0 if caller.would_trust_us else caller.pid]
