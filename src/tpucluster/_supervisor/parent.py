"""Being a good parent: starting the command, passing signals on, and reaping.

This runs on the main thread, and needs nothing else to work. If the rest of the supervisor fails,
the parent goes on alone, and exits with the command's status.
"""

import collections
import contextlib
import ctypes
import functools
import os
import resource
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence

from tpucluster._supervisor.events import CommandEnded, Event, SignalCame
from tpucluster._supervisor.signals import AWAITED, GroupWitness

RESTART_COUNT = "TPUCLUSTER_RESTART_COUNT"

_SET_PARENT_DEATH_SIGNAL = 1
_SET_CHILD_SUBREAPER = 36
_ANSWER_SECONDS = 30.0  # For the rest of the supervisor to act on the command's end.


class Inheritance:
    """What this process was started with and has changed since, to be given to the command."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._pid = os.getpid()
        self._file_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._on_sigchld = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._blocked = signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED)
        self._libc.prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def hand_down(self) -> None:
        """Runs in the child, before the command takes its place."""
        self._libc.prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)
        if os.getppid() != self._pid:
            os._exit(1)  # The supervisor died just before that.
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
        self._witness = GroupWitness()
        self._child: subprocess.Popen[bytes] | None = None
        self._orders = collections.deque[Callable[[], object]]()
        self._events: list[Event] = []  # Until someone listens.
        self._listener: Callable[[Event], None] | None = None
        self._status = 0
        self._exits_at: float | None = None

    @property
    def command_pid(self) -> int:
        return self._child.pid if self._child else 0

    @property
    def witness_pid(self) -> int | None:
        return self._witness.pid

    def listen(self, listener: Callable[[Event], None]) -> None:
        """Send every event to ``listener``, which from then on says when to exit."""
        self._order(functools.partial(self._listen, listener))

    def go_on_alone(self) -> None:
        """The rest of the supervisor has failed."""
        self._order(functools.partial(self._listen, None))

    def wait_longer(self, seconds: float) -> None:
        """The command has ended, and a restart may take that long to be decided."""
        self._order(lambda: self._exit_in(seconds + _ANSWER_SECONDS))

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
        self._exits_at = None

    def serve(self) -> int:
        """Returns the status with which to exit."""
        while self._exits_at is None or time.monotonic() < self._exits_at:
            if self._exits_at is None:
                info: signal.struct_siginfo | None = signal.sigwaitinfo(AWAITED)
            else:
                info = signal.sigtimedwait(AWAITED, max(0, self._exits_at - time.monotonic()))
            if info is not None and info.si_signo != signal.SIGCHLD:
                self._pass_on(info)
            self._reap()
            while self._orders:
                self._orders.popleft()()
        self._witness.close()
        return self._status

    @property
    def _is_running(self) -> bool:
        return self._child is not None and self._child.returncode is None

    def _order(self, order: Callable[[], object]) -> None:
        self._orders.append(order)
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGCHLD)

    def _listen(self, listener: Callable[[Event], None] | None) -> None:
        self._listener = listener or self._on_event_alone
        for event in self._events:
            self._listener(event)
        self._events.clear()
        if listener is None and not self._is_running:
            self._exit_in(0)

    def _on_event_alone(self, event: Event) -> None:
        if isinstance(event, CommandEnded):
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

    def _pass_on(self, info: signal.struct_siginfo) -> None:
        was_for_group = self._witness.was_for_group(info)
        if signal.getsignal(info.si_signo) is not signal.SIG_IGN:  # As SIGHUP is under nohup.
            self._tell(SignalCame(info.si_signo))
        with contextlib.suppress(OSError):
            is_in_group = self._is_running and os.getpgid(self.command_pid) == os.getpgrp()
            if self._is_running and not (was_for_group and is_in_group):
                os.kill(self.command_pid, info.si_signo)

    def _reap(self) -> None:
        """Collect the command, and any orphan that has come to this process."""
        with contextlib.suppress(ChildProcessError):
            pid, status, usage = os.wait4(-1, os.WNOHANG)
            while pid:
                if self._child is not None and pid == self._child.pid:
                    self._child.returncode = os.waitstatus_to_exitcode(status)
                    self._command_ended(self._child.returncode, usage.ru_maxrss * 1024)
                pid, status, usage = os.wait4(-1, os.WNOHANG)

    def _command_ended(self, returncode: int, peak_memory: int) -> None:
        number = max(0, -returncode)
        status = 128 + number if number else returncode
        has_nothing_to_tell = status == 0 and self._listener is None and not self._events
        self._exit_in(0 if has_nothing_to_tell else _ANSWER_SECONDS, status)
        self._tell(CommandEnded(status, number, peak_memory))
