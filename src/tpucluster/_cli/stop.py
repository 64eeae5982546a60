"""tpucluster stop: ending this host's processes that hold the chips, libtpu's lock or a rank."""

import argparse
import contextlib
import errno
import os
import signal
import socket
import sys
import time
from collections.abc import Iterator
from typing import TextIO

from tpucluster._base.deadline import Deadline
from tpucluster._base.text import printable
from tpucluster._doctor.holders import SUPERVISION, Holder, find_holdings
from tpucluster._host import paths, processes
from tpucluster._watch.status import seconds_idle

_ROUNDS = 3  # Others may become holders meanwhile.
_KILL_SECONDS = 30.0  # Freeing a large process's memory takes a while.
_TAKEOVER_SECONDS = 0.5  # A process that has been waiting for a rank takes it within this.
_FAREWELL_SECONDS = 2.0
_RECENT = 30  # seconds
_SURVIVED = "It has not ended."
_RESPAWNED = "It was not signalled: it is new, so first stop whatever keeps starting these."


def stop(options: argparse.Namespace) -> int:
    tried = set() if options.dry_run else end_holders(options.grace)
    holders, unseen, blind_spot = find_holdings()
    for holder in holders:
        if options.dry_run and not obstacle(holder):
            _tell(f"would stop {_described(holder)}")
        else:
            reason = obstacle(holder) or (_SURVIVED if holder.identity in tried else _RESPAWNED)
            _tell(f"left {holder}. {reason}", sys.stderr)
    if unseen:
        _tell(
            f"a process that is not visible from here holds {' and '.join(unseen)}. Run this in "
            "its container, or as root on the host.",
            sys.stderr,
        )
    if not holders and not unseen:
        _tell(f"no {'visible ' * bool(blind_spot)}process holds the chips, libtpu's lock or a rank")
    if blind_spot:
        _tell(f"{blind_spot}. To be sure of the chips, run this with sudo on the host.", sys.stderr)
    return int(bool(unseen or [each for each in holders if not options.dry_run or obstacle(each)]))


def _tell(text: str, stream: TextIO | None = None) -> None:
    """Print a line that names its host, because a pod's output arrives interleaved."""
    host = printable(socket.gethostname().partition(".")[0], 40)
    print(f"[{host}] {text}", file=stream, flush=True)


def _described(holder: Holder) -> str:
    idle = seconds_idle(holder.process.pid)
    is_recent = idle is not None and idle < _RECENT
    return f"{holder}. Its job is still computing, last {idle} s ago" if is_recent else str(holder)


def end_holders(grace: float) -> set[tuple[int, float | None]]:
    """Ask each to end, kill it after ``grace`` seconds, and wait. Returns those that it tried."""
    tried: set[tuple[int, float | None]] = set()
    for _ in range(_ROUNDS):
        targets = [each for each in may_be_stopped() if each.identity not in tried]
        if not targets:
            break
        tried.update(each.identity for each in targets)
        for holder in targets:
            _tell(f"stopping {_described(holder)}")
        _ask_to_end(targets)
        _wait_for_end(targets, grace)
        # Supervisors last, so that they can still tell the other hosts what became of their own.
        supervisors = [each for each in targets if SUPERVISION in each.held]
        _kill([each for each in targets if each not in supervisors], grace)
        _wait_for_end(supervisors, _FAREWELL_SECONDS)
        _kill(supervisors, grace)
        time.sleep(_TAKEOVER_SECONDS)
    return tried


def _ask_to_end(holders: list[Holder]) -> None:
    """Send each SIGTERM once. A supervisor passes its own on to its command."""
    supervisors = {each.process.pid for each in holders if SUPERVISION in each.held}
    for holder in holders:
        found = processes.stat(holder.process.pid)
        if found is not None and found.parent not in supervisors:
            _send(holder, signal.SIGTERM)
        _send(holder, signal.SIGCONT)  # A stopped process would not see the request.


def _kill(holders: list[Holder], grace: float) -> None:
    killed = []
    for holder in filter(_is_alive, holders):
        _tell(f"killing pid {holder.process.pid}, which has not ended within {grace:g} s")
        if _send(holder, signal.SIGKILL):
            killed.append(holder)
    _wait_for_end(killed, _KILL_SECONDS)


def may_be_stopped() -> Iterator[Holder]:
    return (each for each in find_holdings().holders if not obstacle(each))


def obstacle(holder: Holder) -> str:
    """Why this command leaves it alone, if it does."""
    if holder.process.pid in processes.lineage(os.getpid()):
        return "It started this command, and so is left alone."
    if os.geteuid() not in (0, holder.process.uid):
        return f"Stopping it needs sudo: {holder.process.kill_command()}"
    return ""


def _wait_for_end(holders: list[Holder], seconds: float) -> None:
    Deadline(seconds).wait_until(lambda: not any(map(_is_alive, holders)))


def _is_alive(holder: Holder) -> bool:
    found = processes.stat(holder.process.pid)
    return found is not None and found.started == holder.started and not found.has_exited


def _send(holder: Holder, *signals: int) -> bool:
    """Signal it through its folder in /proc, which still names it if the pid is reused."""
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
