"""Telling a signal for the supervisor alone from one that its whole process group has got.

The command is in that group, so that the terminal is its own. A signal for the group, such as
Ctrl-C, has reached it already, and must not be passed on a second time. The kernel marks those from
a terminal. For ``kill`` it does not say whom it was aimed at, so a sleeping ``cat`` with all
signals blocked stays in the group as a witness: what is pending there was sent to the group.
"""

import contextlib
import os
import signal
import subprocess
import time

_FROM_THE_KERNEL = 0x80  # SI_KERNEL
_DELIVERY_SECONDS = 0.005  # The kernel signals a group's processes one after another.
_NOT_PASSED_ON = {
    *(signal.SIGKILL, signal.SIGSTOP),  # These cannot be caught.
    *(signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU),  # The shell must see the supervisor stop.
    *(signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGPIPE),  # Its own.
}
AWAITED = signal.valid_signals() - _NOT_PASSED_ON


class GroupWitness:
    """Make it with ``AWAITED`` blocked. It ends when the supervisor does, as its input closes."""

    def __init__(self) -> None:
        self._cat = _start_cat()
        self._witnessed: set[int] = set()  # By an earlier cat, and still waiting for us.

    @property
    def pid(self) -> int | None:
        return self._cat.pid if self._cat else None

    def was_for_group(self, info: signal.struct_siginfo) -> bool:
        time.sleep(_DELIVERY_SECONDS)
        if info.si_signo in self._pending():
            self._replace()  # It could not show that signal again.
        is_witnessed = info.si_signo in self._witnessed
        self._witnessed &= signal.sigpending()
        # A terminal that hangs up tells only the session's leader.
        is_from_terminal = info.si_code == _FROM_THE_KERNEL and info.si_signo != signal.SIGHUP
        return is_witnessed or is_from_terminal

    def close(self) -> None:
        if self._cat is not None and self._cat.stdin is not None:
            self._cat.stdin.close()
            self._cat.kill()
            self._cat.wait()
        self._cat = None

    def _pending(self) -> set[int]:
        with contextlib.suppress(OSError), open(f"/proc/{self.pid}/status") as status:
            for line in status:
                if line.startswith("ShdPnd:"):
                    mask = int(line.split()[1], 16)
                    return {number for number in AWAITED if mask >> (number - 1) & 1}
        return set()

    def _replace(self) -> None:
        """Keep what the old cat has seen. The new one starts first, so that nothing is missed."""
        successor = _start_cat()
        self._witnessed |= self._pending()
        self.close()
        self._cat = successor


def _start_cat() -> subprocess.Popen[bytes] | None:
    try:
        return subprocess.Popen(
            ["cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=os.sep,
        )
    except OSError:  # An image may have no cat.
        return None
