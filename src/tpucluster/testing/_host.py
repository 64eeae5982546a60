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
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tpucluster._values.deadline import Deadline
from tpucluster.testing._sockets import JOIN_SECONDS

_MAX_OUTPUT_BYTES = 1 << 20
_POLL = 0.02


@dataclass(frozen=True, kw_only=True)
class HostResult:
    """What became of one host. The JAX fields describe its last call of ``initialize()``."""

    host: int  # Its place in the pod, which is the rank that it should get.
    address: str
    pid: int
    returncode: int | None  # None when it ran out of time and was killed.
    output: str  # The last MiB of its standard output and error.
    process_id: int | None = None
    num_processes: int | None = None
    coordinator_address: str | None = None
    retries: int = 0  # Of metadata requests, by tpucluster.
    called_at: float | None = None  # These two are time.monotonic() readings.
    returned_at: float | None = None
    total: int | None = None  # The default program's sum of rank + 1 across all processes.
    error_type: str | None = None
    error: str | None = None
    error_attributes: Mapping[str, Any] = field(default_factory=dict)

    @property
    def connected(self) -> bool:
        return self.process_id is not None

    @property
    def seconds(self) -> float | None:
        """The time spent in ``initialize()``."""
        if self.called_at is None or self.returned_at is None:
            return None
        return self.returned_at - self.called_at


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
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._control, theirs = socket.socketpair()
        with theirs:
            worker = ["-m", "tpucluster.testing._worker", str(theirs.fileno()), json.dumps(job)]
            self._process = subprocess.Popen(
                [sys.executable, "-u", *worker],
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
            while not (
                self._finished.wait(_POLL) or self._has_exited() or self._lifetime.expired()
            ):
                pass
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
        # Not reaped yet, so that its process group's id cannot be reused before the kill.
        return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None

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
        return HostResult(
            host=self._host,
            address=self._address,
            pid=self.pid,
            returncode=returncode,
            output=self.output,
            **self._report,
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
        self._ready.set()
