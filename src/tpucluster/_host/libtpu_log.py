"""libtpu's verdict on a halt, which it writes to its own log and not into the exception."""

import contextlib
import glob
import os
import re
import socket

from tpucluster._base.threads import call_within
from tpucluster._host.processes import CLOCK_SLACK

_SECONDS = 1.0  # A network file system can hang.
_TAIL_BYTES = 1 << 20
_VERDICT = re.compile(rb"observed errors are: (\[[\w ,]{1,80}\])")


def verdict_in(folder: str, pid: int, started: float) -> str:
    """The last verdict that process has logged, such as "[USER]"; empty if there is none.

    The folder keeps the logs of earlier runs, which in a container have the same pid. So only what
    was written since ``started``, a time of day, counts.
    """
    with contextlib.suppress(OSError, ValueError):
        return call_within(_SECONDS, lambda: _last_verdict(folder, pid, started)) if folder else ""
    return ""


def _last_verdict(folder: str, pid: int, started: float) -> str:
    names = glob.glob(f"tpu_driver.*.log.*.{pid}", root_dir=folder)
    # Hosts may share the folder.
    own = [name for name in names if name.startswith(f"tpu_driver.{socket.gethostname()}.")]
    found = []
    for path in (os.path.join(folder, name) for name in own or names):
        status = os.stat(path)
        if status.st_mtime >= started - CLOCK_SLACK and os.path.isfile(path):
            with open(path, "rb") as file:
                file.seek(max(0, status.st_size - _TAIL_BYTES))
                found += [
                    (status.st_mtime, each)
                    for each in _VERDICT.findall(file.read(_TAIL_BYTES))[-1:]
                ]
    return max(found)[1].decode() if found else ""
