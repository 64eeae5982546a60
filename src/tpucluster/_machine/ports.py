"""Who uses a TCP port. Sockets are named as the links in /proc/PID/fd name them."""

from tpucluster._machine import paths
from tpucluster._machine.processes import Process, holders_of

_LOCAL, _REMOTE = 1, 2  # Columns of /proc/net/tcp.


def listening_sockets(port: int) -> set[str]:
    return _sockets("0A", _LOCAL, port)


def connected_sockets(port: int) -> set[str]:
    """Those that have dialled ``port``."""
    return _sockets("01", _REMOTE, port)


def port_holder(port: int) -> Process | None:
    sockets = listening_sockets(port)
    return next(iter(holders_of(sockets).visible), None) if sockets else None


def _sockets(state: str, end: int, port: int) -> set[str]:
    found = set()
    for table in ("tcp", "tcp6"):
        for row in (paths.read(paths.PROC / "net" / table) or "").splitlines()[1:]:
            fields = row.split()
            if len(fields) > 9 and fields[3] == state and fields[end].endswith(f":{port:04X}"):
                found.add(f"socket:[{fields[9]}]")
    return found
