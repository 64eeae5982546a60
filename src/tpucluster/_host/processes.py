"""Other processes on this machine and their open files, as far as /proc shows them."""

import contextlib
import ctypes
import glob
import os
import re
import signal
import time
from collections.abc import Collection, Iterator
from typing import NamedTuple

from tpucluster._base.deadline import Deadline
from tpucluster._base.text import LONGEST_NAME, printable
from tpucluster._host import paths

CLOCK_SLACK = 0.03  # The times of files and of processes are both coarse.

_SCAN_SECONDS = 2.0
_MAX_ANCESTORS = 64
_CLOSE_ON_EXEC = 1  # MFD_CLOEXEC
_HOSTS_OWN_NAMESPACE = "pid:[4026531836]"  # Linux gives the first one this number.
_FORKED_WITHOUT_EXEC = 0x40  # A flag in /proc/PID/stat.


class Process(NamedTuple):
    """A process, without its arguments, which hold secrets. In another container its pid is 0."""

    pid: int
    uid: int | None
    program: str

    def __str__(self) -> str:
        if self.uid is None:
            return f"pid {self.pid}" if self.pid else "a process that is not visible from here"
        return f"pid {self.pid} ({self.program}, user {user_name(self.uid)})"

    def kill_command(self) -> str:
        ours = os.geteuid() in (0, self.uid)
        return f"{'' if ours else 'sudo '}kill -9 {self.pid}"  # JAX swallows SIGTERM.


class Holders(NamedTuple):
    """The processes that have something open."""

    visible: list[Process]
    hidden: int  # Processes whose open files could not be listed.


def describe(pid: int) -> Process:
    status = read(pid, "status").split("\n")
    uid = next((int(line.split()[1]) for line in status if line.startswith("Uid:")), None)
    return Process(pid, uid, printable(read(pid, "comm").strip(), LONGEST_NAME))


def user_name(uid: int) -> str:
    import pwd  # Not on Windows, where install() must still be harmless.

    try:
        return printable(pwd.getpwuid(uid).pw_name, LONGEST_NAME)
    except KeyError:
        return str(uid)


def holders_of(targets: Collection[str]) -> Holders:
    """The processes with a descriptor that links to one of ``targets``."""
    visible = []
    hidden = 0
    deadline = Deadline(_SCAN_SECONDS)
    for pid in pids():
        try:
            if deadline.expired():
                hidden += 1
            elif any(link in targets for link in open_files(pid)):
                visible.append(describe(pid))
        except PermissionError:
            hidden += 1
        except OSError:
            continue  # It has exited.
    return Holders(visible, hidden)


def open_files(pid: int) -> Iterator[str]:
    """The targets of the process's descriptors. Raises OSError if it has gone or is hidden."""
    folder = f"{paths.PROC}/{pid}/fd"
    for descriptor in os.listdir(folder):
        with contextlib.suppress(FileNotFoundError):
            yield os.readlink(f"{folder}/{descriptor}")


def has_open(pid: int, targets: set[str]) -> bool:
    """Whether it has one of ``targets`` open; False too if it has gone or is hidden."""
    try:
        return not targets.isdisjoint(open_files(pid))
    except OSError:
        return False


def since_boot() -> float:
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def own_age() -> float:
    """Seconds since this process started; 0 where /proc does not say."""
    own = stat(os.getpid())
    return max(0.0, since_boot() - own.started) if own else 0.0


def own_start() -> float:
    """The time of day at which this process started, to set beside a file's."""
    age = own_age()  # First, since it reads a file, and the clock goes on meanwhile.
    return time.time() - age


class Stat(NamedTuple):
    """What /proc/PID/stat says."""

    parent: int
    started: float  # seconds after boot
    is_mere_fork: bool  # It has run no program of its own.
    has_exited: bool  # All its threads have, and only its parent's wait is left.
    cpu_ticks: int  # With those of the children that it has waited for.
    is_stopped: bool = False
    is_running: bool = False  # Or waiting for a core.


def stat(pid: int) -> Stat | None:
    # The program's name comes first and may itself hold spaces and brackets.
    fields = read(pid, "stat").rpartition(")")[2].split()
    if len(fields) < 20:
        return None
    started = int(fields[19]) / os.sysconf("SC_CLK_TCK")
    has_exited = fields[0] in "ZX" and int(fields[17]) <= 1
    is_mere_fork = bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)
    ticks = sum(map(int, fields[11:15]))
    states = (fields[0] == "T", fields[0] == "R")
    return Stat(int(fields[1]), started, is_mere_fork, has_exited, ticks, *states)


def lineage(pid: int) -> Iterator[int]:
    """The process and its ancestors."""
    for _ in range(_MAX_ANCESTORS):
        yield pid
        found = stat(pid)
        if found is None or not found.parent:
            return
        pid = found.parent


def why_some_are_unlisted() -> str:
    """Why /proc may not even list every process of this host, if it may not."""
    with contextlib.suppress(OSError):
        if os.readlink(paths.PROC / "self/ns/pid") != _HOSTS_OWN_NAMESPACE:
            return "processes outside this container are not visible from here"
    mounts = paths.read(paths.PROC / "mounts") or ""
    if os.geteuid() != 0 and re.search(r"(?m)^\S+ /proc proc \S*hidepid=(?!0|off)", mounts):
        return "other users' processes are not visible (hidepid)"
    return ""


def read(pid: int, name: str) -> str:
    """One of the process's files in /proc; empty if that cannot be read."""
    return paths.read(paths.PROC / str(pid) / name) or ""


def pids() -> list[int]:
    return sorted(int(name) for name in glob.glob("*", root_dir=paths.PROC) if name.isdigit())


def file_in_memory(name: str) -> int:
    """The descriptor of a new one. It comes from libc: conda's Pythons lack ``memfd_create``."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def die_of_sigint() -> None:
    """End this process, from any thread. It returns in a container's first process."""
    ctypes.CDLL(None).signal(signal.SIGINT, None)  # SIG_DFL
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    signal.raise_signal(signal.SIGINT)
