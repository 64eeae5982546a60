"""What became of an emulated pod."""

import signal
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_TAIL_LINES = 20
_KILL_SEEN_LATE = 0.5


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
    hosts: tuple[HostResult, ...]  # Those that were started.
    ok: bool  # Every host connected with its own rank, and its program succeeded.

    def check(self) -> None:
        """Raise AssertionError unless ``ok``, with the traceback of the host that failed first."""
        __tracebackhide__ = True  # pytest then shows the caller.
        if self.ok:
            return
        if (host := first_to_fail(self.hosts)) is None:
            places = [(each.process_id, each.num_processes) for each in self.hosts]
            raise AssertionError(
                f"The hosts did not form the whole pod. Their ranks and counts: {places}"
            )
        details = host.traceback or "\n".join(host.output.splitlines()[-_TAIL_LINES:])
        raise AssertionError(
            f"Host {host.host} ({host.address}) {trouble_of(host)}.\n{details}".rstrip()
        )


def first_to_fail(hosts: tuple[HostResult, ...]) -> HostResult | None:
    """One that never connected counts before those that were left waiting for it."""
    never = [host for host in hosts if host.called_at is None and host.failed_at is None]
    failed = sorted((host for host in hosts if host.failed_at), key=_moment_of_failure)
    finished = [host for host in never if host.returncode == 0]
    return next(iter([*finished, *failed, *never, *filter(trouble_of, hosts)]), None)


def _moment_of_failure(host: HostResult) -> float:
    """A kill is seen from outside, and so later than the exceptions that it causes."""
    return (host.failed_at or 0) - _KILL_SEEN_LATE * (host.returncode == -signal.SIGKILL)


def trouble_of(host: HostResult) -> str:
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
    cause = (
        f"it caught {host.error_type}"
        if host.error_type
        else "it never called jax.distributed.initialize()"
    )
    return f"never connected: {cause}"
