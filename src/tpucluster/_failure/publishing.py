"""Writing the report: to a JSON file, and as Kubernetes' termination message."""

import contextlib
import os
from pathlib import Path

from tpucluster._base.log import warn
from tpucluster._base.settings import Settings
from tpucluster._base.text import printable, quoted
from tpucluster._base.threads import attempt, call_within
from tpucluster._failure.policy import Policy
from tpucluster._failure.report import Report
from tpucluster._host import paths, processes

_FILE_SECONDS = 2.0  # A network file system can hang.
_TERMINATION_BYTES = 4096  # Kubernetes keeps the last that many, and the cause comes first.

_SIGNATURE = b" (tpucluster)"

_written: dict[Path, bytes] = {}  # By this process, which may therefore replace it.


def publish(report: Report, policy: Policy) -> None:
    """Write it wherever that is asked for. Trouble with that changes nothing else."""
    attempt(lambda: _publish(report, policy.report_path), _FILE_SECONDS)


def _publish(report: Report, path: str) -> None:
    if path:
        try:
            _replace(Path(path), f"{report.to_json()}\n".encode())
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            warn(f"cannot write the report to {quoted(path)} (TPUCLUSTER_REPORT): {reason}.")
    if Settings().in_kubernetes:
        with contextlib.suppress(OSError):
            _write_termination_message(report)


def was_written_by_another(policy: Policy) -> bool:
    """Whether another process has written the report since this one started."""
    with contextlib.suppress(OSError, ValueError):
        return call_within(_FILE_SECONDS, lambda: _is_anothers(Path(policy.report_path)))
    return False


def _is_anothers(path: Path) -> bool:
    is_recent = path.is_file() and path.stat().st_mtime >= processes.own_start()
    return is_recent and path.resolve() not in _written


def retract() -> None:
    """Remove what this process wrote of a failure that it has since overcome."""
    if _written:
        attempt(_retract, _FILE_SECONDS)


def _retract() -> None:
    while _written:
        path, data = _written.popitem()
        with contextlib.suppress(OSError):
            if path.read_bytes() != data:
                continue
            if path == paths.TERMINATION_LOG:
                path.write_bytes(b"")
            else:
                path.unlink()


def _write_termination_message(report: Report) -> None:
    """Only if Kubernetes has provided the file, and the script has left it empty."""
    log = paths.TERMINATION_LOG
    if log.is_file() and log.read_bytes() in (b"", _written.get(log)):
        text = printable(f"{report.error}: {report.message} {report.fix}", _TERMINATION_BYTES)
        room = _TERMINATION_BYTES - len(_SIGNATURE)
        whole_characters = text.encode()[:room].decode(errors="ignore")
        _written[log] = whole_characters.encode() + _SIGNATURE
        log.write_bytes(_written[log])


def _replace(path: Path, data: bytes) -> None:
    """Write the file atomically."""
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
