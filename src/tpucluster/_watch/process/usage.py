"""Counters of the work that this process has done: CPU time, and bytes read and written."""

import contextlib
import os
import re
import threading
import time
from dataclasses import dataclass

from tpucluster._host import paths, processes

_TRANSFERRED = re.compile(r"^[rw]char: (\d+)", re.MULTILINE)


@dataclass(frozen=True)
class Usage:
    """The counters at one moment."""

    thread_seconds: dict[int, float]  # By each thread's native id.
    python_threads: set[int]
    # Of all threads, those that have ended too: before the others were read, and after.
    process_seconds: tuple[float, float]
    child_seconds: float
    transferred: int  # Bytes through read() and write(), its children's included.

    def cpu_seconds_since(self, earlier: "Usage") -> float:
        """Of all Python threads and child processes together.

        A thread that has ended meanwhile has no clock any more. It counts with whatever the process
        has used beyond its native threads.
        """
        used = {
            thread: max(0.0, seconds - earlier.thread_seconds.get(thread, 0.0))
            for thread, seconds in self.thread_seconds.items()
        }
        living = sum(used.get(thread, 0.0) for thread in self.python_threads)
        native = sum(used.values()) - living
        not_native = self.process_seconds[0] - earlier.process_seconds[1] - native
        return max(living, not_native) + max(0.0, self.child_seconds - earlier.child_seconds)


class UsageReader:
    """Reads the counters. It remembers which of the machine's processes descend from this one."""

    def __init__(self) -> None:
        self._is_descendant: dict[int, bool] = {}

    def read(self) -> Usage:
        descendants = self._descendants()
        stats = filter(None, map(processes.stat, descendants))
        living_seconds = sum(stat.cpu_ticks for stat in stats) / os.sysconf("SC_CLK_TCK")
        times = os.times()
        before = time.process_time()
        python_threads = _python_threads()
        threads = python_threads.union(_all_threads())
        return Usage(
            thread_seconds={thread: _cpu_seconds(thread) for thread in threads},
            python_threads=python_threads,
            process_seconds=(before, time.process_time()),
            child_seconds=living_seconds + times.children_user + times.children_system,
            transferred=sum(map(_bytes_transferred, [os.getpid(), *descendants])),
        )

    def _descendants(self) -> list[int]:
        """The pids of our descendants. Each ancestry is read once, since a TPU VM has thousands."""
        own_pid = os.getpid()
        listed = processes.pids() if _has_children() else []
        known = {**self._is_descendant, own_pid: True}
        for pid in listed:
            verdicts = (known[each] for each in processes.lineage(pid) if each in known)
            known[pid] = next(verdicts, False)
        self._is_descendant = {pid: known[pid] for pid in listed}
        return [pid for pid in listed if known[pid] and pid != own_pid]


def _python_threads() -> set[int]:
    """The threads that Python started. The TPU runtime may poll for ever on its own."""
    return {
        thread.native_id
        for thread in threading.enumerate()
        if thread.native_id and not thread.name.startswith(("Dummy-", "tpucluster-"))
    }


def _all_threads() -> list[int]:
    with contextlib.suppress(OSError):
        return [int(name) for name in os.listdir(paths.PROC / "self/task")]
    return []


def _cpu_seconds(native_id: int) -> float:
    """A thread's CPU time, by Linux's number for its clock: pthreads may crash if it has gone."""
    with contextlib.suppress(OSError):
        return time.clock_gettime(~native_id << 3 | 6)
    return 0.0


def _bytes_transferred(pid: int) -> int:
    """What that process has read and written; zero in a sandbox that lacks the file."""
    return sum(map(int, _TRANSFERRED.findall(processes.read(pid, "io"))))


def _has_children() -> bool:
    with contextlib.suppress(ChildProcessError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # It reaps nothing.
        return True
    return False
