"""The kernel's count of out-of-memory kills, and the limit on this process's memory."""

import re
from collections.abc import Iterator
from pathlib import Path

from tpucluster._host import paths

_COUNT = re.compile(r"^oom_kill (\d+)", re.MULTILINE)


def oom_counter() -> Path:
    """The file that has the count: this cgroup's if it has one, and else the machine's."""
    for folder in _cgroup_folders():
        for name in ("memory.events", "memory.oom_control"):
            if oom_kills(folder / name) is not None:
                return folder / name
    return paths.PROC / "vmstat"


def oom_kills(counter: Path) -> int | None:
    found = _COUNT.search(paths.read(counter) or "")
    return int(found[1]) if found else None


def memory_limit() -> int | None:
    """In bytes: the least of the machine's memory and the limits of the cgroups around us."""
    limits = []
    total = re.search(r"^MemTotal: +(\d+) kB", paths.read(paths.PROC / "meminfo") or "", re.M)
    if total:
        limits.append(1024 * int(total[1]))
    for folder in _cgroup_folders():
        for name in ("memory.max", "memory.limit_in_bytes"):
            text = (paths.read(folder / name) or "").strip()
            if text.isdecimal():
                limits.append(int(text))
    return min(limits, default=None)


def _cgroup_folders() -> Iterator[Path]:
    """This process's cgroup and those around it, innermost first, in either version."""
    for line in (paths.read(paths.PROC / "self/cgroup") or "").splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers == "" or "memory" in controllers.split(","):
            root = paths.SYS / "fs/cgroup" / controllers
            own = Path(name.lstrip("/"))
            yield from (root / each for each in (own, *own.parents))
