"""Labels: empty files in memory, whose names show in /proc/PID/fd for as long as they are open.

A label takes the place of a local name in a process that is to keep no socket of ours. Unlike the
name it excludes nobody, and only its own user and root can see it.
"""

import contextlib
import io
import re

from tpucluster._host import processes
from tpucluster._net import sockets

_LINK = re.compile(r"/memfd:tpucluster/(\S+)")


def put_on(name: str) -> io.FileIO:
    """Label this process, until the result is closed. A forked child does not keep it."""
    with sockets.no_fork:
        return sockets.track(io.FileIO(processes.file_in_memory(f"tpucluster/{name}")))


def of(pid: int) -> list[str]:
    """That process's labels; none if it has gone or is hidden."""
    with contextlib.suppress(OSError):
        return [found[1] for found in map(_LINK.match, processes.open_files(pid)) if found]
    return []


def holder_of(name: str) -> int | None:
    """The pid of a process with that label. It looks at every process, and so is not quick."""
    return next((pid for pid in processes.pids() if name in of(pid)), None)
