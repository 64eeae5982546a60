"""This process's children that a signal has killed. Nothing here reaps one."""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator

from tpucluster._base.text import LONGEST_NAME, fitted, signal_name
from tpucluster._host import processes
from tpucluster._watch.messages import MOST_DEAD_CHILDREN, DeadChild

_WITHOUT_REAPING = os.WEXITED | os.WNOHANG | os.WNOWAIT


def dead_children() -> tuple[DeadChild, ...]:
    """A child that is reaped and forgotten, as a ``Pool``'s is, leaves no trace."""
    started = _started_by_multiprocessing()
    signals = {pid: -status for pid, (_, status) in started.items() if status < 0}
    # That is how a program ends its own.
    signals = {pid: number for pid, number in signals.items() if number != signal.SIGTERM}
    signals.update(_unreaped())
    found = []
    for pid, number in sorted(signals.items())[:MOST_DEAD_CHILDREN]:
        name = started[pid][0] if pid in started else processes.describe(pid).program
        found.append(DeadChild(pid, fitted(name, LONGEST_NAME), signal_name(number)))
    return tuple(found)


def _started_by_multiprocessing() -> dict[int, tuple[str, int]]:
    """Each one's name and last known status, by its pid. Asking for ``exitcode`` would reap it."""
    found = {}
    with contextlib.suppress(AttributeError, KeyError, RuntimeError):
        for child in list(sys.modules["multiprocessing.process"]._dangling):
            popen = vars(child).get("_popen")
            if popen is not None:
                found[popen.pid] = (str(child._name), popen.returncode or 0)
    return found


def _unreaped() -> Iterator[tuple[int, int]]:
    """The pid and the signal of each. A closed pipe is an ordinary end."""
    for pid in processes.pids() if _end_of(os.P_ALL, 0) else []:
        end = _end_of(os.P_PID, pid)
        if end and end.si_code != os.CLD_EXITED and end.si_status != signal.SIGPIPE:
            yield pid, end.si_status


def _end_of(kind: int, pid: int) -> "os.waitid_result | None":
    with contextlib.suppress(ChildProcessError):
        return os.waitid(kind, pid, _WITHOUT_REAPING)
    return None
