"""Other processes on this machine, as far as /proc shows them."""

import contextlib
import os
import time
from collections.abc import Collection, Iterator
from typing import NamedTuple

from tpucluster._machine import paths
from tpucluster._values.deadline import Deadline
from tpucluster._values.text import printable

_SCAN_SECONDS = 2.0
_MAX_ANCESTORS = 64
# Two copies of a program that agree on these would take the same rank on the same port.
_ROLE_VARIABLES = (
    "CLOUD_TPU_TASK_ID=",
    "JAX_COORDINATOR_ADDRESS=",
    "JAX_COORDINATOR_PORT=",
    "MEGASCALE_SLICE_ID=",
    "TPUCLUSTER_PROCESS_ID=",
    "TPU_WORKER_ID=",
)


class Process(NamedTuple):
    """Never its arguments: they hold secrets."""

    pid: int
    uid: int | None
    program: str

    def __str__(self) -> str:
        if self.uid is None:
            return f"pid {self.pid}"
        return f"pid {self.pid} ({self.program}, user {user_name(self.uid)})"

    def kill_command(self) -> str:
        ours = os.geteuid() in (0, self.uid)
        return f"{'' if ours else 'sudo '}kill {self.pid}"


class Holders(NamedTuple):
    visible: list[Process]
    hidden: int  # Processes whose open files could not be listed.


def describe(pid: int) -> Process:
    status = _read(pid, "status").split("\n")
    uid = next((int(line.split()[1]) for line in status if line.startswith("Uid:")), None)
    return Process(pid, uid, printable(_read(pid, "comm").strip(), 40))


def user_name(uid: int) -> str:
    import pwd  # Not on Windows, where install() must still be harmless.

    try:
        return printable(pwd.getpwuid(uid).pw_name, 40)
    except KeyError:
        return str(uid)


def holders_of(targets: Collection[str]) -> Holders:
    """The processes with a descriptor that links to one of ``targets``."""
    visible, hidden = [], 0
    deadline = Deadline(_SCAN_SECONDS)
    for pid in _pids():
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
    folder = f"{paths.PROC}/{pid}/fd"
    for descriptor in os.listdir(folder):
        with contextlib.suppress(FileNotFoundError):
            yield os.readlink(f"{folder}/{descriptor}")


def own_age() -> float:
    """Seconds since this process started; 0 where /proc does not say."""
    stat = _stat(os.getpid())
    return max(0.0, time.clock_gettime(time.CLOCK_BOOTTIME) - stat.started) if stat else 0.0


def has_younger_copy(known_pids: Collection[int]) -> bool:
    """Whether this program was started again, in the same role, outside ``known_pids``' trees."""
    me = os.getpid()
    own_stat, own_program, own_role = _stat(me), _program(me), _role(me)
    if own_stat is None or not own_program:
        return False
    family = {me, *known_pids}
    return any(
        _program(pid) == own_program
        and (stat := _stat(pid)) is not None
        and stat.started > own_stat.started
        and _role(pid) == own_role
        and family.isdisjoint(_lineage(pid))
        for pid in _pids()
    )


class _Stat(NamedTuple):
    parent: int
    started: float  # seconds after boot


def _stat(pid: int) -> _Stat | None:
    # The program's name comes first and may itself hold spaces and brackets.
    fields = _read(pid, "stat").rpartition(")")[2].split()
    if len(fields) < 20:
        return None
    return _Stat(int(fields[1]), int(fields[19]) / os.sysconf("SC_CLK_TCK"))


def _lineage(pid: int) -> Iterator[int]:
    for _ in range(_MAX_ANCESTORS):
        yield pid
        if (stat := _stat(pid)) is None:
            return
        pid = stat.parent


def _program(pid: int) -> list[str]:
    """The interpreter and the script or module that it runs."""
    return [word for word in _read(pid, "cmdline").split("\0") if word and word[0] != "-"][:2]


def _role(pid: int) -> set[str]:
    return {item for item in _read(pid, "environ").split("\0") if item.startswith(_ROLE_VARIABLES)}


def _read(pid: int, name: str) -> str:
    return paths.read(paths.PROC / str(pid) / name) or ""


def _pids() -> list[int]:
    try:
        return sorted(int(name) for name in os.listdir(paths.PROC) if name.isdigit())
    except OSError:
        return []
