"""libtpu's lock file, and who holds it."""

import os
import re
import shlex

from tpucluster._base.settings import Settings
from tpucluster._errors import Problem
from tpucluster._host import paths
from tpucluster._host.processes import Process, describe, has_open

# A row of /proc/locks. A waiter's row has "->" after the number, and so does not match.
_ROW = re.compile(r"^\d+: +\w+ +\w+ +\w+ +(-?\d+) +([0-9a-f]+):([0-9a-f]+):(\d+) ", re.MULTILINE)


def lock_holder() -> Process | None:
    """Who holds the lock. It never opens the file, since closing it would drop our own lock."""
    try:
        file = os.stat(paths.LIBTPU_LOCK)
        path = os.path.realpath(paths.LIBTPU_LOCK)
    except OSError:
        return None
    for pid, major, minor, inode in _ROW.findall(paths.read(paths.PROC / "locks") or ""):
        # On overlayfs and btrfs, stat() and /proc/locks give one file different devices.
        same_device = os.makedev(int(major, 16), int(minor, 16)) == file.st_dev
        if int(inode) == file.st_ino and (same_device or has_open(int(pid), {path})):
            return describe(max(int(pid), 0))
    return None


def tpu_in_use(settings: Settings) -> Problem | None:
    """The problem, if another process holds the lock that this one's libtpu will need."""
    holder = lock_holder() if libtpu_takes_lock(settings) else None
    return held_lock(holder) if holder and holder.pid != os.getpid() else None


def held_lock(holder: Process) -> Problem:
    path = shlex.quote(str(paths.LIBTPU_LOCK))
    return Problem(
        f"the TPU is already in use: {holder if holder.pid else 'a hidden process'} holds {path}",
        fix=holder.kill_command() if holder.pid else f"sudo lsof {path}",
    )


def libtpu_takes_lock(settings: Settings) -> bool:
    allowed = settings.text("ALLOW_MULTIPLE_LIBTPU_LOAD").lower() not in ("", "0", "false")
    bounds = settings.first("TPU_CHIPS_PER_PROCESS_BOUNDS", "TPU_CHIPS_PER_HOST_BOUNDS")
    return not allowed and (bounds is None or bounds.value == "2,2,1")


def may_reopen_lock(file: os.stat_result) -> bool:
    """Whether this user may open that file. fs.protected_regular can keep even root from it."""
    folder = os.stat(paths.LIBTPU_LOCK.parent)
    setting = (paths.read(paths.PROC / "sys/fs/protected_regular") or "0").strip()
    is_protected = setting != "0" and folder.st_mode & 0o1002 == 0o1002
    is_foreign = file.st_uid not in (os.geteuid(), folder.st_uid)
    return os.access(paths.LIBTPU_LOCK, os.R_OK | os.W_OK) and not (is_protected and is_foreign)
