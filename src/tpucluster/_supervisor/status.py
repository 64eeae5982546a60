"""Asking this host's supervisors about themselves, for `tpucluster status`."""

import contextlib

from tpucluster._base.deadline import Deadline
from tpucluster._base.text import duration
from tpucluster._net import local_names, wire
from tpucluster._supervisor import messages
from tpucluster._supervisor.messages import Description
from tpucluster._supervisor.parent import NAME_PREFIX

_SECONDS = 1.0
_STATES = {
    "started": "has not come to initialize() or the TPU backend",
    "arrived": "waits for the other hosts",
    "joined": "is in its job",
    "left": "has left its job",
}


def ask_local_supervisors() -> list[Description]:
    """Those of this user's that answer in time; for root, anyone's."""
    deadline = Deadline(_SECONDS)
    names = sorted(set(local_names.in_use(NAME_PREFIX).values()))
    found = []
    for connection in filter(None, map(local_names.connect, names)):
        with connection, contextlib.suppress(OSError, wire.ProtocolError):
            connection.settimeout(deadline.allow(_SECONDS, at_least=0.05))
            connection.sendall(wire.encode(messages.DescribeYourself()))
            decoder = wire.Decoder(messages.LOCAL_TYPES, wire.MAX_PEER_LINE)
            answers = decoder.feed(connection.recv(wire.MAX_PEER_LINE))
            found += [answer for answer in answers if isinstance(answer, Description)]
    return found


def as_line(supervisor: Description) -> str:
    text = "its command has ended"
    if supervisor.command_pid is not None:
        text = (
            f"its command, pid {supervisor.command_pid}, has run for "
            f"{duration(supervisor.seconds)} and {_STATES.get(supervisor.state, 'runs')}"
        )
    if supervisor.max_restarts:
        text += f", after {supervisor.restarts} of at most {supervisor.max_restarts} restarts"
    company = "has met the other hosts'" if supervisor.supervisors_met else "works alone"
    return f"Supervisor, pid {supervisor.pid}: {text}. It {company}.\n"
