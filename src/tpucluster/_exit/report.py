"""The first failure, for launchers: a JSON file, and Kubernetes' termination message."""

import contextlib
import dataclasses
import json
import os
import time
from pathlib import Path
from typing import Annotated

from tpucluster._errors import Problem, TpuClusterError
from tpucluster._log import warn
from tpucluster._machine import paths
from tpucluster._settings import Settings
from tpucluster._values.text import printable, quoted

BRING_UP = "bring-up"
BACKEND = "backend"
RUNNING = "running"

_TERMINATION_BYTES = 4096  # Kubernetes keeps the last that many, and the cause comes first.

_written: dict[Path, bytes] = {}  # By this process, which may therefore replace it.


def time_of(seconds_ago: float = 0) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - seconds_ago))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Report:
    """A stored format: fields may be added, and none may change."""

    version: int = 1
    error: str
    message: Annotated[str, 4000]
    fix: Annotated[str, 4000]
    retryable: bool
    ranks: tuple[int, ...]
    hosts: tuple[Annotated[str, 255], ...]
    phase: str
    time: str = dataclasses.field(default_factory=time_of)
    run_id: Annotated[str, 255] | None = None
    status: int | None = None  # With which the failed process exits, if that is known.
    picture: tuple[Annotated[str, 1000], ...] = ()  # Where everyone was, if the job stood still.
    last_computation: str | None = None  # This process's.

    @classmethod
    def of_error(cls, error: BaseException, phase: str) -> "Report":
        problem = Problem.of(error)
        facts = vars(error) if isinstance(error, TpuClusterError) else {}
        return cls(
            error=type(error).__name__,
            message=problem.message,
            fix=problem.fix,
            retryable=problem.retryable,
            ranks=facts.get("missing_ranks") or facts.get("ranks") or (),
            hosts=facts.get("missing_hosts") or facts.get("hosts") or (),
            phase=phase,
        )

    def of_launch(self, settings: Settings) -> "Report":
        return dataclasses.replace(self, run_id=settings.text("TPUCLUSTER_RUN_ID") or None)

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))


def publish(report: Report, settings: Settings) -> None:
    """Write it wherever that is asked for. Trouble with that changes nothing else."""
    report = report.of_launch(settings)
    if name := settings.text("TPUCLUSTER_REPORT"):
        try:
            _replace(Path(settings.path("TPUCLUSTER_REPORT")), f"{report.to_json()}\n".encode())
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            warn(f"cannot write the report to {quoted(name)} (TPUCLUSTER_REPORT): {reason}.")
    if settings.in_kubernetes:
        log, text = paths.TERMINATION_LOG, f"{report.error}: {report.message} {report.fix}"
        data = printable(text, _TERMINATION_BYTES).encode()[:_TERMINATION_BYTES]
        with contextlib.suppress(OSError):
            if log.is_file() and log.read_bytes() in (b"", _written.get(log)):
                _written[log] = data.decode(errors="ignore").encode()
                log.write_bytes(_written[log])


def retract() -> None:
    """This process has connected after all, so what it wrote of an earlier attempt is untrue."""
    while _written:
        path, data = _written.popitem()
        with contextlib.suppress(OSError):
            if path.read_bytes() == data and path == paths.TERMINATION_LOG:
                path.write_bytes(b"")
            elif path.read_bytes() == data:
                path.unlink()


def _replace(path: Path, data: bytes) -> None:
    if path.exists() and not path.is_file():
        raise ValueError("it is not a regular file")  # A rename would destroy /dev/null.
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    _written[path] = data
