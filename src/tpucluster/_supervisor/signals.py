"""Telling a signal for the supervisor alone from one that the command has got too.

The command is in the supervisor's process group, so that the terminal is its own, and its words are
part of the supervisor's command line. So Ctrl-C, a signal for the group and `pkill -f NAME` reach
both, and must not be passed on a second time. The kernel does not say whom a signal was aimed at.
Instead two small processes sleep in the group as witnesses. One has no name, and the other has the
command's own. What either gets from the same sender has reached the command.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

from tpucluster._host import processes

_FROM_THE_KERNEL = 0x80  # SI_KERNEL
_DELIVERY_SECONDS = (0.005, 0.045)  # A sender signals its targets one after another.
_MOST_EXTRA_PAUSES = 10
_ANSWER_SECONDS = 2.0
_PROGRAM = os.path.join(os.path.dirname(__file__), "witness_program.py")
_LONGEST_NAME = 100_000  # The kernel takes no argument of 128 kB.
_NOT_PASSED_ON = {
    *(signal.SIGKILL, signal.SIGSTOP),  # These cannot be caught.
    *(signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU),  # The shell must see the supervisor stop.
    *(signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGPIPE),  # Its own.
}
AWAITED = signal.valid_signals() - _NOT_PASSED_ON


class Witness:
    """A process with that command line. Make it with ``AWAITED`` blocked."""

    def __init__(self, name: str, die_with_parent: Callable[[], None]) -> None:
        self.name = name
        self._seen: set[tuple[int, int]] = set()  # Each signal's number and sender.
        self._process: subprocess.Popen[bytes] | None = None
        ours = ("PYTHON", "TPUCLUSTER_")
        environ = {key: text for key, text in os.environ.items() if not key.startswith(ours)}
        # Under another name, Python would not find its library.
        environ.update(PYTHONHOME=f"{sys.base_prefix}:{sys.base_exec_prefix}", PYTHONNOUSERSITE="1")
        with contextlib.suppress(OSError), open(_PROGRAM, "rb") as program:
            self._process = subprocess.Popen(
                [name[:_LONGEST_NAME]],
                executable=sys.executable,
                stdin=program,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                cwd=os.sep,
                env=environ,
                preexec_fn=die_with_parent,
            )

    @property
    def pid(self) -> int:
        return self._process.pid if self._process else 0

    def has_got(self, info: signal.struct_siginfo) -> bool:
        self._catch_up()
        return (info.si_signo, info.si_pid) in self._seen

    def forget_all_but(self, pending: set[signal.Signals]) -> None:
        self._seen = {each for each in self._seen if each[0] in pending}

    def has_ended(self) -> None:
        """It has been reaped, so its pid means nothing any more."""
        if self._process is not None and self._process.stdout is not None:
            self._process.returncode = 0
            self._process.stdout.close()
        self._process = None

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()
        self.has_ended()

    def _catch_up(self) -> None:
        """Read all that it has got. The highest signal is delivered last, and so marks the end."""
        if self._process is None or self._process.stdout is None:
            return
        os.kill(self.pid, signal.SIGRTMAX)
        mark = b"%d %d\n" % (signal.SIGRTMAX, os.getpid())
        lines = b""
        pipe = self._process.stdout.fileno()
        while mark not in lines and select.select([pipe], [], [], _ANSWER_SECONDS)[0]:
            data = os.read(pipe, 65536)
            lines += data or mark
        numbers = list(map(int, lines.split()))
        self._seen.update(zip(numbers[::2], numbers[1::2], strict=False))


class Witnesses:
    """See the module's docstring."""

    def __init__(self, die_with_parent: Callable[[], None]) -> None:
        self._die_with_parent = die_with_parent
        self._nameless = Witness("witness", die_with_parent)
        self._namesake: Witness | None = None

    @property
    def pids(self) -> list[int]:
        return [witness.pid for witness in self._both]

    def take_name_of(self, pid: int) -> None:
        """Call it again when that process may have become another program."""
        name = _command_line_of(pid)
        old = self._namesake
        if name and (old is None or old.name != name):
            self._namesake = Witness(name, self._die_with_parent)
            if old is not None:
                old.close()

    def reach_of(self, info: signal.struct_siginfo, command_pid: int) -> tuple[bool, bool]:
        """Whether the signal was for the whole group, and whether for the command by its name."""
        namesake = self._namesake
        if namesake is not None and _command_line_of(command_pid) not in ("", namesake.name):
            namesake = None  # The command has become another program.
        # A terminal that hangs up tells only the session's leader.
        was_for_group = info.si_code == _FROM_THE_KERNEL and info.si_signo != signal.SIGHUP
        was_by_name = False
        for seconds in _pauses_for(info.si_pid):
            time.sleep(seconds)
            was_for_group |= self._nameless.has_got(info)
            was_by_name = namesake is not None and namesake.has_got(info)
            if was_for_group or was_by_name:
                break
        for witness in self._both:
            witness.forget_all_but(signal.sigpending())
        return was_for_group, was_by_name

    def child_ended(self, pid: int) -> None:
        for witness in self._both:
            if witness.pid == pid:
                witness.has_ended()

    def close(self) -> None:
        for witness in self._both:
            witness.close()

    @property
    def _both(self) -> list[Witness]:
        return list(filter(None, [self._nameless, self._namesake]))


def _pauses_for(sender: int) -> Iterator[float]:
    """On a busy machine, a sender that still runs may not have come to its other targets."""
    yield from _DELIVERY_SECONDS
    for _ in range(_MOST_EXTRA_PAUSES):
        stat = processes.stat(sender)
        is_running = stat is not None and stat.is_running
        yield _DELIVERY_SECONDS[-1] * is_running
        if not is_running:
            return


def _command_line_of(pid: int) -> str:
    """As pkill sees it. It is empty for a process that has ended."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
        return os.fsdecode(file.read().rstrip(b"\0").replace(b"\0", b" "))
    return ""
