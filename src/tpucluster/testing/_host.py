"""One emulated host's process as it is seen from outside, and what became of it and its pod."""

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
from dataclasses import dataclass, field
from math import inf
from typing import Any

from tpucluster._base.deadline import Deadline

_JOIN_SECONDS = 5.0
_TAIL_LINES = 20
_KILL_SEEN_LATE = 0.5
_MAX_OUTPUT_BYTES = 1 << 20


@dataclass(frozen=True, kw_only=True)
class HostResult:
    """What became of one host. The JAX fields describe its last call of ``initialize()``."""

    host: int  # Its place in the pod, which is the rank that it should get.
    address: str
    pid: int
    returncode: int | None  # None when it was killed, at the time limit or after another failed.
    output: str  # The last MiB of its standard output and error.
    process_id: int | None = None
    num_processes: int | None = None
    coordinator_address: str | None = None
    retries: int = 0  # Of metadata requests, by tpucluster.
    called_at: float | None = None  # These three are time.monotonic() readings.
    returned_at: float | None = None
    failed_at: float | None = None
    total: int | None = None  # The default program's sum of rank + 1 across all processes.
    error_type: str | None = None
    error: str | None = None
    error_attributes: Mapping[str, Any] = field(default_factory=dict)
    traceback: str | None = None  # Of the exception that ended its program.

    @property
    def connected(self) -> bool:
        return self.process_id is not None

    @property
    def seconds(self) -> float | None:
        """The time spent in ``initialize()``."""
        if self.called_at is None or self.returned_at is None:
            return None
        return self.returned_at - self.called_at


@dataclass(frozen=True, kw_only=True)
class PodResult:
    """What became of a pod."""

    hosts: tuple[HostResult, ...]  # Those that were started.
    ok: bool  # Every host connected with its own rank, and its program succeeded.

    def check(self) -> None:
        """Raise AssertionError unless ``ok``, with the traceback of the host that failed first."""
        __tracebackhide__ = True  # pytest then shows the caller.
        if self.ok:
            return
        host = first_to_fail(self.hosts)
        if host is None:
            places = [(each.process_id, each.num_processes) for each in self.hosts]
            cause = f"The hosts did not form the whole pod. Their ranks and counts: {places}"
            raise AssertionError(cause)
        details = host.traceback or "\n".join(host.output.splitlines()[-_TAIL_LINES:])
        cause = f"Host {host.host} ({host.address}) {trouble_of(host)}."
        raise AssertionError(f"{cause}\n{details}".rstrip())


def first_to_fail(hosts: tuple[HostResult, ...]) -> HostResult | None:
    """The host to blame. One that never connected comes before those that waited for it."""
    never = [host for host in hosts if host.called_at is None and host.failed_at is None]
    failed = sorted((host for host in hosts if host.failed_at), key=_moment_of_failure)
    finished = [host for host in never if host.returncode == 0]
    return next(iter([*finished, *failed, *never, *filter(trouble_of, hosts)]), None)


def _moment_of_failure(host: HostResult) -> float:
    """When it failed. A kill is seen from outside, and so later than its effects."""
    return (host.failed_at or 0) - _KILL_SEEN_LATE * (host.returncode == -signal.SIGKILL)


def trouble_of(host: HostResult) -> str:
    """Words for what went wrong with it; empty if nothing did."""
    if host.traceback:
        return "raised an exception"
    if host.returncode is None:
        return "was still running, so it was killed"
    if host.returncode < 0:
        return f"died of signal {-host.returncode} ({signal.strsignal(-host.returncode)})"
    if host.returncode > 0:
        return f"exited with status {host.returncode}"
    if host.connected:
        return ""
    if host.error_type:
        return f"never connected: it caught {host.error_type}"
    return "never connected: it never called jax.distributed.initialize()"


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
        self._host = host
        self._address = address
        self._lifetime = Deadline(job["lifetime"])
        self._on_release = on_release
        self._hold = hold
        self._report: dict[str, Any] = {}
        self._ready = threading.Event()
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
            self._lifetime.wait_until(lambda: has_ended(self))
            if "total" in self._report:  # It stays up, since its exit would abort the others.
                self._result = self._summarise(0)
            else:
                self._end(natural=not self._lifetime.expired() or self._exit() is not None)
        assert self._result is not None
        return self._result

    def kill(self) -> None:
        """End it, and anything that it started, with SIGKILL."""
        self._end(natural=True)

    def _exit(self) -> "os.waitid_result | None":
        # Not reaped yet, so that its process group's id cannot be reused before the kill.
        return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)

    def _end(self, *, natural: bool) -> None:
        if self._output.closed:
            return
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        returncode = self._process.wait(_JOIN_SECONDS)
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)
        self._reader.join(_JOIN_SECONDS)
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
        report.update(host=self._host, address=self._address, pid=self.pid, output=self.output)
        return HostResult(returncode=returncode, **report)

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
                if "status" in report:
                    self._ready.set()
        self._gone_at = time.monotonic()
        self._ready.set()


def has_ended(host: Host) -> bool:
    """Whether ``wait()`` would return at once."""
    is_over = host._result is not None or "total" in host._report or host._lifetime.expired()
    return is_over or host._exit() is not None


def wait_for_all(hosts: Sequence[Host], grace: float) -> tuple[HostResult, ...]:
    """Wait for the hosts. After a failure the rest get ``grace`` seconds, not JAX's minutes."""
    Deadline(inf).wait_until(lambda: all(map(has_ended, hosts)) or any(map(_has_failed, hosts)))
    Deadline(grace).wait_until(lambda: all(map(has_ended, hosts)))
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
