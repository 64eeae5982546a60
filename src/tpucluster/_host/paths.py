"""Where the machine's facts are. Tests point these at fixtures."""

from pathlib import Path

SYS = Path("/sys")
DEV = Path("/dev")
PROC = Path("/proc")
TERMINATION_LOG = Path("/dev/termination-log")
LIBTPU_LOCK = Path("/tmp/libtpu_lockfile")


def read(path: Path) -> str | None:
    """The file's text, or None when it is absent or not ours to read."""
    try:
        return path.read_bytes().decode(errors="replace")
    except OSError:
        return None
