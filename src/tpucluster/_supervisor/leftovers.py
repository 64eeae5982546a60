"""Killing what the command has started, and waiting until what it held is free."""

import contextlib
import os
import signal
from collections.abc import Collection

from tpucluster._base.deadline import Deadline
from tpucluster._base.settings import Settings
from tpucluster._host import processes, tcp, tpu
from tpucluster._host.libtpu_lock import tpu_in_use

FREE_SECONDS = 30.0  # Freeing a large process's memory takes a while.


def kill_family(root: int, spared: Collection[int | None]) -> bool:
    """Send SIGKILL to ``root`` and its descendants, and return whether any was alive.

    Only descendants of this process are killed, and none of those of ``spared``.
    """
    own_pid = os.getpid()
    stats = {pid: processes.stat(pid) for pid in processes.pids()}
    children: dict[int, list[int]] = {}
    for pid, stat in stats.items():
        if stat is not None and pid not in spared and not stat.has_exited:
            children.setdefault(stat.parent, []).append(pid)
    family = _descendants(root, children) if root == own_pid else []
    if root in _descendants(own_pid, children):
        family = [root, *_descendants(root, children)]
    for pid in family:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)
    return bool(family)


def kill_all(spared: Collection[int | None], deadline: Deadline) -> None:
    """Kill every descendant, and wait for that. Orphans have come to this process."""
    deadline.wait_until(lambda: not kill_family(os.getpid(), spared))


def wait_until_free(port: int, settings: Settings, deadline: Deadline) -> None:
    """Wait for the chips and the port. If they stay taken, the next attempt names their holder."""
    deadline.wait_until(lambda: not (port and tcp.listening_sockets(port)))
    if not settings.first("TPU_VISIBLE_CHIPS", "TPU_VISIBLE_DEVICES"):  # Else a job may share them.
        nodes = [str(node) for node in tpu.device_nodes()] if tpu.find_chips() else []
        deadline.wait_until(lambda: not tpu_in_use(settings))
        deadline.wait_until(lambda: not (nodes and processes.holders_of(nodes).visible))


def _descendants(root: int, children: dict[int, list[int]]) -> list[int]:
    found = list(children.get(root, []))
    for pid in found:  # It grows as it is read.
        found += children.get(pid, [])
    return found
