"""Ending processes that the command has started, and waiting until what they held is free.

Only descendants of this process are ever signalled. Orphans have come to it.
"""

import contextlib
import os
import signal
from collections.abc import Callable, Collection

from tpucluster._base.deadline import Deadline
from tpucluster._base.settings import Settings
from tpucluster._host import processes, tcp, tpu
from tpucluster._host.libtpu_lock import tpu_in_use

GRACE = 5.0  # Between SIGTERM and SIGKILL.
FREE_SECONDS = 30.0  # Freeing a large process's memory takes a while.

# These free the shared memory and the semaphores of Python's processes, once all have gone.
_RESOURCE_TRACKERS = ("multiprocessing.resource_tracker", "loky.backend.resource_tracker")


def descendants(spared: Collection[int] = ()) -> list[int]:
    """Those that are alive, without ``spared`` and theirs."""
    children: dict[int, list[int]] = {}
    for pid in processes.pids():
        stat = processes.stat(pid)
        if stat is not None and pid not in spared and not stat.has_exited:
            children.setdefault(stat.parent, []).append(pid)
    found = list(children.get(os.getpid(), []))
    for pid in found:  # It grows as it is read.
        found += children.get(pid, [])
    return found


def end(pids: Collection[int]) -> None:
    _end(lambda: [pid for pid in descendants() if pid in pids])


def end_all(spared: Collection[int]) -> None:
    """End every descendant. A resource tracker goes last, and gets the time to do its work."""
    _end(lambda: [pid for pid in descendants(spared) if not _is_resource_tracker(pid)])
    _end(lambda: descendants(spared))


def end_chip_holders(spared: Collection[int]) -> None:
    if nodes := {str(node) for node in tpu.device_nodes()}:
        _end(lambda: [pid for pid in descendants(spared) if processes.has_open(pid, nodes)])


def wait_until_gone(pid: int) -> None:
    """There is no limit: whoever has asked it to end sets that."""
    began = getattr(processes.stat(pid), "started", None)

    def has_gone() -> bool:
        stat = processes.stat(pid)
        if stat is None or stat.started != began:
            return True
        return stat.has_exited and stat.parent != os.getpid()  # Else its status is on its way.

    while not Deadline(FREE_SECONDS).wait_until(has_gone):
        pass


def wait_until_free(port: int, settings: Settings) -> None:
    """Wait for the chips and the port. If they stay taken, the next attempt names their holder."""
    deadline = Deadline(FREE_SECONDS)
    deadline.wait_until(lambda: not (port and tcp.listening_sockets(port)))
    if not settings.first("TPU_VISIBLE_CHIPS", "TPU_VISIBLE_DEVICES"):  # Else a job may share them.
        nodes = [str(node) for node in tpu.device_nodes()] if tpu.find_chips() else []
        deadline.wait_until(lambda: not tpu_in_use(settings))
        deadline.wait_until(lambda: not (nodes and processes.holders_of(nodes).visible))


def send(pids: Collection[int], *numbers: int) -> bool:
    """Send each process those signals, and return whether there was any."""
    for pid in pids:
        for number in numbers:
            with contextlib.suppress(OSError):
                os.kill(pid, number)
    return bool(pids)


def _end(find: Callable[[], list[int]]) -> None:
    """SIGTERM, a grace, and then SIGKILL. A stopped process is woken to take the first."""
    if send(find(), signal.SIGTERM, signal.SIGCONT):
        Deadline(GRACE).wait_until(lambda: not find())
        Deadline(FREE_SECONDS).wait_until(lambda: not send(find(), signal.SIGKILL))


def _is_resource_tracker(pid: int) -> bool:
    return any(name in processes.read(pid, "cmdline") for name in _RESOURCE_TRACKERS)
