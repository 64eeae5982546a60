"""Who listens on a TCP port."""

from tpucluster._machine import paths
from tpucluster._machine.processes import Process, holders_of

_LISTEN = "0A"


def listening_sockets(port: int) -> set[str]:
    """The listeners on ``port``, named as the links in /proc/PID/fd name them."""
    found = set()
    for table in ("tcp", "tcp6"):
        for row in (paths.read(paths.PROC / "net" / table) or "").splitlines()[1:]:
            fields = row.split()
            if len(fields) > 9 and fields[3] == _LISTEN and fields[1].endswith(f":{port:04X}"):
                found.add(f"socket:[{fields[9]}]")
    return found


def port_holder(port: int) -> Process | None:
    sockets = listening_sockets(port)
    return next(iter(holders_of(sockets).visible), None) if sockets else None
