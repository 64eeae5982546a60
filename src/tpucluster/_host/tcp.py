"""This machine's TCP sockets, as /proc lists them."""

from tpucluster._host import paths

# The columns of /proc/net/tcp, and the states that it shows.
_LOCAL = 1
_REMOTE = 2
_LISTENING = "0A"
_ESTABLISHED = "01"


def listening_sockets(port: int) -> set[str]:
    return _sockets(_LISTENING, _LOCAL, port)


def connected_sockets(port: int) -> set[str]:
    """Those that have dialled ``port``."""
    return _sockets(_ESTABLISHED, _REMOTE, port)


def _sockets(state: str, end: int, port: int) -> set[str]:
    """The sockets in that state with ``port`` at that end, as /proc/PID/fd names them."""
    found = set()
    for table in ("tcp", "tcp6"):
        for row in (paths.read(paths.PROC / "net" / table) or "").splitlines()[1:]:
            fields = row.split()
            if len(fields) > 9 and fields[3] == state and fields[end].endswith(f":{port:04X}"):
                found.add(f"socket:[{fields[9]}]")
    return found
