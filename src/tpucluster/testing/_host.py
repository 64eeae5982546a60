"""One emulated host's process, seen from outside."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tpucluster._values.deadline import Deadline
from tpucluster.testing._result import HostResult
from tpucluster.testing._sockets import JOIN_SECONDS

_MAX_OUTPUT_BYTES = 1 << 20
_POLL = 0.02


class Host:
    """A running host. Get one from ``Pod.start()``; it ends with its pod at the latest."""

    def __init__(
        self,
        host: int,
        address: str,
        job: Mapping[str, Any],
        env: Mapping[str, str],
        on_release: Callable[[], None],
        hold: bool,
    ) -> None:
        self._host, self._address = host, address
        self._lifetime = Deadline(job["lifetime"])
        self._on_release = on_release
        self._hold = hold
        self._report: dict[str, Any] = {}
        self._ready = threading.Event()
        self._finished = threading.Event()
        self._result: HostResult | None = None
        self._gone_at: float | None = None
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._control, theirs = socket.socketpair()
        with theirs:
            worker = ["-m", "tpucluster.testing._worker", str(theirs.fileno()), json.dumps(job)]
            # Only for show: a relaunch is recognised by the program on a command line.
            program = ["run", *job["command"]] if job["command"] else []
            self._process = subprocess.Popen(
                [sys.executable, "-u", *worker, *program],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._reader = threading.Thread(target=self._read_reports, daemon=True)
        self._reader.start()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def output(self) -> str:
        """The last MiB that it has printed so far."""
        if self._output.closed:
            return self.wait().output
        descriptor = self._output.fileno()
        start = max(0, os.fstat(descriptor).st_size - _MAX_OUTPUT_BYTES)
        return os.pread(descriptor, _MAX_OUTPUT_BYTES, start).decode(errors="replace")

    def wait_until_ready(self) -> None:
        """Wait until it has imported JAX and is about to call ``initialize()``, or has ended."""
        self._ready.wait(self._lifetime.remaining())

    def release(self) -> None:
        """Let a host that was started with ``hold=True`` call ``initialize()``."""
        self.wait_until_ready()
        self._let_go()

    def wait(self) -> HostResult:
        """Wait until its program has finished, or has outlived the pod's time limit."""
        if self._result is None:
            while not has_ended(self):
                self._finished.wait(_POLL)
            if "total" in self._report:  # It stays up, since its exit would abort the others.
                self._result = self._summarise(0)
            else:
                self._end(natural=not self._lifetime.expired() or self._has_exited())
        assert self._result is not None
        return self._result

    def kill(self) -> None:
        """End it, and anything that it started, with SIGKILL."""
        self._end(natural=True)

    def _has_exited(self) -> bool:
        return self._exit() is not None

    def _exit(self) -> "os.waitid_result | None":
        # Not reaped yet, so that its process group's id cannot be reused before the kill.
        return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)

    def _end(self, *, natural: bool) -> None:
        if self._output.closed:
            return
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        returncode = self._process.wait(JOIN_SECONDS)
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)
        self._reader.join(JOIN_SECONDS)
        self._result = self._result or self._summarise(returncode if natural else None)
        self._control.close()
        self._output.close()

    def _summarise(self, returncode: int | None) -> HostResult:
        report = dict(self._report)
        # A program that failed may be stuck in JAX's exit barrier, with its status decided.
        status = report.pop("status", None)
        returncode = status if returncode is None else returncode
        if returncode:
            report.setdefault("failed_at", self._gone_at)
        return HostResult(
            host=self._host,
            address=self._address,
            pid=self.pid,
            returncode=returncode,
            output=self.output,
            **report,
        )

    def _let_go(self) -> None:
        self._on_release()
        with contextlib.suppress(OSError):
            self._control.sendall(b"go\n")

    def _read_reports(self) -> None:
        with contextlib.suppress(OSError, ValueError), self._control.makefile("rb") as stream:
            for line in stream:
                report = json.loads(line)
                if report.pop("ready", False):
                    self._ready.set()
                    if not self._hold:
                        self._let_go()
                if "called_at" in report:
                    self._report = {}
                self._report.update(report)
                if "total" in report:
                    self._finished.set()
                if "status" in report:
                    self._ready.set()
        self._gone_at = time.monotonic()
        self._ready.set()


def has_ended(host: Host) -> bool:
    """Whether ``wait()`` would return at once."""
    is_over = host._result is not None or host._finished.is_set() or host._lifetime.expired()
    return is_over or host._has_exited()


def wait_for_all(hosts: Sequence[Host], grace: float) -> tuple[HostResult, ...]:
    """After a failure the rest get ``grace`` seconds, since JAX would hold them for minutes."""
    limit: Deadline | None = None
    while not all(map(has_ended, hosts)) and not (limit and limit.expired()):
        if limit is None and any(map(_has_failed, hosts)):
            limit = Deadline(grace)
        time.sleep(_POLL)
    # Before any is killed, which would fill the others' output with consequences.
    for host in hosts:
        if not has_ended(host):
            host._result = host._summarise(None)
    return tuple(host.wait() for host in hosts)


def _has_failed(host: Host) -> bool:
    if "error_type" in host._report:
        return False  # In initialize(), where the others are about to raise errors of their own.
    ending = None if host._output.closed else host._exit()
    return "status" in host._report or bool(ending and ending.si_status)
