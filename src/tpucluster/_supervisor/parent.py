"""Being a good parent: starting the command, passing signals on, and reaping.

This runs on the main thread, and needs nothing else to work. If the rest of the supervisor fails,
the parent goes on alone, and exits with the command's status.
"""

import collections
import contextlib
import ctypes
import functools
import math
import os
import resource
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, NoReturn

from tpucluster._host.processes import die_of_sigint, lineage
from tpucluster._supervisor.signals import AWAITED, Witnesses
from tpucluster._supervisor.standard_input import StandardInput

NAME_PREFIX = "supervisor/"  # Of the local name on which it listens.
RESTART_COUNT = "TPUCLUSTER_RESTART_COUNT"

_SET_PARENT_DEATH_SIGNAL = 1
_SET_CHILD_SUBREAPER = 36
_ANSWER_SECONDS = 30.0  # For the rest of the supervisor to act on the command's end.


class Setup(NamedTuple):
    """What is fixed before the command first starts."""

    words: Sequence[str]  # The command, as the user gave it.
    max_restarts: int
    listener: socket.socket | None  # For the command's processes, and for `status`.
    crash_file: int  # A descriptor.
    oom_kills: int  # The kernel's count, from before the command started.
    other_children: Sequence[int]  # This process had them before it became the supervisor.
    standard_input: StandardInput


class ChildEnded(NamedTuple):
    """The command, or an orphan that has come to this process, has exited or died."""

    pid: int
    status: int  # As a shell gives it: 128 plus the signal, after one.
    signal: int  # 0 if it has exited.
    peak_memory: int  # In bytes.


class SignalCame(NamedTuple):
    """The supervisor has got a signal, which the command has got too."""

    number: int
    is_from_command: bool  # Or from a process that it has started.
    was_for_group: bool


Event = ChildEnded | SignalCame


class Inheritance:
    """What this process was started with and has changed since, to be given to the command."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._pid = os.getpid()
        self._file_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._on_sigchld = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._blocked = signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED)
        self._libc.prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def die_with_parent(self) -> None:
        """Runs in a child, before its program takes its place."""
        self._libc.prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)
        if os.getppid() != self._pid:
            os._exit(1)  # The supervisor died just before that.

    def hand_down(self) -> None:
        """Runs in the child, before the command takes its place."""
        self.die_with_parent()
        resource.setrlimit(resource.RLIMIT_NOFILE, self._file_limit)
        signal.signal(signal.SIGCHLD, self._on_sigchld)
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._blocked)


class Parent:
    """The methods up to ``start_command`` are for other threads, and leave orders for ``serve``."""

    def __init__(self, command: Sequence[str], environ: Mapping[str, str]) -> None:
        self._command = command
        self._environ = environ
        self._inheritance = Inheritance()
        self._witnesses = Witnesses(self._inheritance.die_with_parent)
        self._child: subprocess.Popen[bytes] | None = None
        self._orders = collections.deque[Callable[[], object]]()
        self._events: list[Event] = []  # Until someone listens.
        self._listener: Callable[[Event], None] | None = None
        self._status = 0
        self._exits_at = math.inf

    @property
    def command_pid(self) -> int:
        return self._child.pid if self._child else 0

    @property
    def witness_pids(self) -> list[int]:
        return self._witnesses.pids

    def listen(self, listener: Callable[[Event], None]) -> None:
        """Send every event to ``listener``, which from then on says when to exit."""
        self._order(functools.partial(self._listen, listener))

    def go_on_alone(self) -> None:
        """The rest of the supervisor has failed."""
        self._order(functools.partial(self._listen, None))

    def wait_longer(self, seconds: float) -> None:
        """The command has ended, and what follows may take that long."""
        self._order(lambda: self._exit_in(seconds + _ANSWER_SECONDS))

    def look_at_command(self) -> None:
        """It may have become another program."""
        self._order(self._name_witness)

    def restart(self, count: int, on_start: Callable[[OSError | None], None]) -> None:
        self._order(functools.partial(self._restart, count, on_start))

    def exit(self, status: int) -> None:
        self._order(functools.partial(self._exit_in, 0, status))

    def start_command(self, restart_count: int) -> None:
        """Raises OSError if it cannot be started."""
        self._child = subprocess.Popen(
            self._command,
            env={**self._environ, RESTART_COUNT: str(restart_count)},
            close_fds=False,
            preexec_fn=self._inheritance.hand_down,
        )
        self._exits_at = math.inf
        self._name_witness()

    def serve(self) -> NoReturn:
        """After Ctrl-C it dies as the command did, since only then does a shell stop its loop."""
        while time.monotonic() < self._exits_at:
            if self._exits_at == math.inf:
                info: signal.struct_siginfo | None = signal.sigwaitinfo(AWAITED)
            else:
                info = signal.sigtimedwait(AWAITED, max(0, self._exits_at - time.monotonic()))
            if info is not None and info.si_signo != signal.SIGCHLD:
                self._pass_on(info)
            self._reap()
            while self._orders:
                self._orders.popleft()()
        self._witnesses.close()
        was_interrupted = self._child is not None and self._child.returncode == -signal.SIGINT
        if was_interrupted and self._status == 128 + signal.SIGINT:
            die_of_sigint()
        os._exit(self._status)

    @property
    def _is_running(self) -> bool:
        return self._child is not None and self._child.returncode is None

    def _order(self, order: Callable[[], object]) -> None:
        self._orders.append(order)
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGCHLD)

    def _listen(self, listener: Callable[[Event], None] | None) -> None:
        self._listener = listener or self._on_event_alone
        self._name_witness()
        for event in self._events:
            self._listener(event)
        self._events.clear()
        if listener is None and not self._is_running:
            self._exit_in(0)

    def _on_event_alone(self, event: Event) -> None:
        if not self._is_running:
            self._exit_in(0)

    def _exit_in(self, seconds: float, status: int | None = None) -> None:
        if not self._is_running:
            self._exits_at = time.monotonic() + seconds
            self._status = self._status if status is None else status

    def _restart(self, count: int, on_start: Callable[[OSError | None], None]) -> None:
        try:
            self.start_command(count)
        except OSError as error:
            on_start(error)
        else:
            on_start(None)

    def _tell(self, event: Event) -> None:
        if self._listener is None:
            self._events.append(event)
        else:
            self._listener(event)

    def _name_witness(self) -> None:
        if self._is_running:
            self._witnesses.take_name_of(self.command_pid)

    def _pass_on(self, info: signal.struct_siginfo) -> None:
        pid = self.command_pid
        is_from_command = info.si_pid != 0 and not {pid, os.getpid()}.isdisjoint(
            lineage(info.si_pid)
        )
        was_for_group, was_by_name = self._witnesses.reach_of(info, pid)
        if signal.getsignal(info.si_signo) is not signal.SIG_IGN:  # As SIGHUP is under nohup.
            self._tell(SignalCame(info.si_signo, is_from_command, was_for_group or was_by_name))
        with contextlib.suppress(OSError):
            is_in_group = self._is_running and os.getpgid(pid) == os.getpgrp()
            if self._is_running and not (was_by_name or (was_for_group and is_in_group)):
                os.kill(pid, info.si_signo)

    def _reap(self) -> None:
        """Collect the command, and any orphan that has come to this process."""
        with contextlib.suppress(ChildProcessError):
            pid, status, usage = os.wait4(-1, os.WNOHANG)
            while pid:
                self._child_ended(pid, os.waitstatus_to_exitcode(status), usage.ru_maxrss * 1024)
                pid, status, usage = os.wait4(-1, os.WNOHANG)

    def _child_ended(self, pid: int, returncode: int, peak_memory: int) -> None:
        number = max(0, -returncode)
        status = 128 + number if number else returncode
        self._witnesses.child_ended(pid)
        if self._child is not None and pid == self._child.pid:
            self._child.returncode = returncode
            if info := signal.sigtimedwait([signal.SIGTERM], 0):  # It may be why.
                self._pass_on(info)
            has_nothing_to_tell = status == 0 and self._listener is None and not self._events
            self._exit_in(0 if has_nothing_to_tell else _ANSWER_SECONDS, status)
        self._tell(ChildEnded(pid, status, number, peak_memory))
