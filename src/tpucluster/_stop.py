"""Ending the processes on this host that hold the chips, libtpu's lock or a rank."""

import contextlib
import errno
import os
import signal
import time
from collections.abc import Callable, Iterator

from tpucluster._doctor.holders import Holder, find_holdings
from tpucluster._machine import paths, processes
from tpucluster._values.deadline import Deadline

_ROUNDS = 3  # Others may become holders meanwhile.
_KILL_SECONDS = 30.0  # Freeing a large process's memory takes a while.
_TAKEOVER_SECONDS = 0.5  # A process that has been waiting for a rank takes it within this.
_POLL = 0.02


def stop(grace: float, tell: Callable[[str], None]) -> None:
    """Ask each to end, kill it after ``grace`` seconds, and wait for it to go."""
    tried: set[tuple[int, float | None]] = set()
    for _ in range(_ROUNDS):
        targets = [
            each for each in may_be_stopped() if (each.process.pid, each.started) not in tried
        ]
        if not targets:
            return
        tried.update((each.process.pid, each.started) for each in targets)
        for holder in targets:
            tell(f"stopping {holder}")
        # SIGCONT, because a stopped process would not see the request.
        asked = [each for each in targets if _send(each, signal.SIGTERM, signal.SIGCONT)]
        stubborn = _wait(asked, grace)
        for holder in stubborn:
            tell(f"killing pid {holder.process.pid}, which has not ended within {grace:g} s")
            _send(holder, signal.SIGKILL)
        _wait(stubborn, _KILL_SECONDS)
        time.sleep(_TAKEOVER_SECONDS)


def may_be_stopped() -> Iterator[Holder]:
    return (each for each in find_holdings().holders if not obstacle(each))


def obstacle(holder: Holder) -> str:
    """Why this command leaves it alone, if it does."""
    if holder.process.pid in processes.lineage(os.getpid()):
        return "It started this command, and so is left alone."
    if os.geteuid() not in (0, holder.process.uid):
        return f"Stopping it needs sudo: {holder.process.kill_command()}"
    return ""


def _is_alive(holder: Holder) -> bool:
    found = processes.stat(holder.process.pid)
    return found is not None and found.started == holder.started and not found.has_exited


def _send(holder: Holder, *signals: int) -> bool:
    """Through its folder in /proc, which goes on naming that process if the pid is reused."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        folder = os.open(paths.PROC / str(holder.process.pid), os.O_DIRECTORY)
        stack.callback(os.close, folder)
        for number in signals:
            if not _is_alive(holder):
                break
            try:
                signal.pidfd_send_signal(folder, number)
            except (AttributeError, OSError) as error:
                if getattr(error, "errno", None) == errno.ESRCH:
                    break
                os.kill(holder.process.pid, number)  # An older kernel, a sandbox, or this Python.
        return True
    return False


def _wait(holders: list[Holder], seconds: float) -> list[Holder]:
    """Returns those that are left."""
    deadline = Deadline(seconds)
    while (holders := [*filter(_is_alive, holders)]) and not deadline.expired():
        deadline.sleep(_POLL)
    return holders
