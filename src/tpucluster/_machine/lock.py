"""libtpu's lock file. Never open it: closing it again would drop this process's own lock."""

import enum
import os
import re
import shlex
from typing import NamedTuple

from tpucluster._errors import Problem
from tpucluster._machine import paths
from tpucluster._machine.processes import Process, describe, open_files
from tpucluster._settings import Settings

# A row of /proc/locks. A waiter's row has "->" after the number, and so does not match.
_ROW = re.compile(r"^\d+: +\w+ +\w+ +\w+ +(-?\d+) +([0-9a-f]+):([0-9a-f]+):(\d+) ", re.MULTILINE)


class LockState(enum.Enum):
    ABSENT = enum.auto()
    HELD = enum.auto()
    STALE_OWN = enum.auto()
    STALE_FOREIGN = enum.auto()  # Another user's, but this user can open it.
    STALE_BLOCKING = enum.auto()
    HIDDEN = enum.auto()


class Lock(NamedTuple):
    state: LockState
    holder: Process | None = None
    owner: int = 0


def inspect_lock() -> Lock:
    try:
        file = os.stat(paths.LIBTPU_LOCK)
    except FileNotFoundError:
        return Lock(LockState.ABSENT)
    except OSError:
        return Lock(LockState.HIDDEN)
    table = paths.read(paths.PROC / "locks")
    if table is None:
        return Lock(LockState.HIDDEN)
    for pid, major, minor, inode in _ROW.findall(table):
        same_device = os.makedev(int(major, 16), int(minor, 16)) == file.st_dev
        if int(inode) == file.st_ino and (same_device or _has_it_open(int(pid))):
            return Lock(LockState.HELD, describe(int(pid)) if int(pid) > 0 else None)
    foreign = file.st_uid != os.geteuid()
    if not os.access(paths.LIBTPU_LOCK, os.R_OK | os.W_OK) or (foreign and _protected(file)):
        return Lock(LockState.STALE_BLOCKING, owner=file.st_uid)
    return Lock(LockState.STALE_FOREIGN if foreign else LockState.STALE_OWN, owner=file.st_uid)


def tpu_in_use(settings: Settings) -> Problem | None:
    """Another process holds the lock that this one's libtpu will need."""
    lock = inspect_lock()
    is_ours = lock.holder is not None and lock.holder.pid == os.getpid()
    is_in_the_way = lock.state is LockState.HELD and not is_ours and libtpu_takes_lock(settings)
    return held_lock(lock) if is_in_the_way else None


def held_lock(lock: Lock) -> Problem:
    path = shlex.quote(str(paths.LIBTPU_LOCK))
    return Problem(
        f"the TPU is already in use: {lock.holder or 'a hidden process'} holds {path}",
        fix=lock.holder.kill_command() if lock.holder else f"sudo lsof {path}",
    )


def libtpu_takes_lock(settings: Settings) -> bool:
    allowed = settings.text("ALLOW_MULTIPLE_LIBTPU_LOAD").lower() not in ("", "0", "false")
    bounds = settings.first("TPU_CHIPS_PER_PROCESS_BOUNDS", "TPU_CHIPS_PER_HOST_BOUNDS")
    return not allowed and (bounds is None or bounds.value == "2,2,1")


def _has_it_open(pid: int) -> bool:
    """On overlayfs and btrfs, stat() and /proc/locks give one file different devices."""
    try:
        return os.path.realpath(paths.LIBTPU_LOCK) in open_files(pid)
    except OSError:
        return False


def _protected(file: os.stat_result) -> bool:
    """fs.protected_regular keeps even root from reopening another user's file in /tmp."""
    folder = os.stat(paths.LIBTPU_LOCK.parent)
    setting = (paths.read(paths.PROC / "sys/fs/protected_regular") or "0").strip()
    return setting != "0" and folder.st_mode & 0o1002 == 0o1002 and folder.st_uid != file.st_uid
