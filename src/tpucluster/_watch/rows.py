"""A job's processes as one process sees them, when it has no hub to ask."""

import contextlib
import socket
from dataclasses import replace

from tpucluster._net import wire
from tpucluster._rollcall import messages as roll_call
from tpucluster._rollcall.channel import Dialler
from tpucluster._rollcall.peer import Status, Unreachable
from tpucluster._rollcall.plan import Plan
from tpucluster._values.deadline import Deadline
from tpucluster._watch import messages
from tpucluster._watch.messages import Row

_INQUIRY_SECONDS = 1.0


def rows_with(
    plan: Plan, own: Row, known: dict[int, str], rest: str = messages.UNKNOWN
) -> list[Row]:
    """``known`` has the states of some ranks, and ``rest`` is that of the others."""
    names = plan.names
    return [
        own
        if rank == own.rank
        else Row(rank, names.title(rank), known.get(rank, rest), names.host(rank) or "")
        for rank in range(plan.hello.count)
    ]


def roll_call_rows(plan: Plan, own: Row, last_heard: Status | None) -> list[Row]:
    own = replace(own, state=messages.WAITING, location="")  # So that it is grouped with the rest.
    if isinstance(last_heard, Unreachable):
        return rows_with(plan, own, {0: messages.MISSING})
    if (absent := _inquire(plan) or last_heard) is None:
        return rows_with(plan, own, {})
    missing = dict.fromkeys(plan.names.ranks(absent), messages.MISSING)
    is_whole = len(missing) == absent.total and (absent.came or not absent.gave_up)
    return rows_with(plan, own, missing, messages.WAITING if is_whole else messages.UNKNOWN)


def _inquire(plan: Plan) -> roll_call.Absent | None:
    """Ask the roll call afresh, since its last ping may be seconds old."""
    deadline = Deadline(_INQUIRY_SECONDS)
    connection = Dialler.after_look_up(plan.coordinator, deadline).dial(deadline)
    if not isinstance(connection, socket.socket):
        return None
    decoder = wire.Decoder(roll_call.TYPES, wire.MAX_COORDINATOR_LINE)
    with connection, contextlib.suppress(OSError, wire.ProtocolError):
        connection.sendall(wire.encode(roll_call.Inquiry()))
        while not deadline.expired() and (data := connection.recv(wire.MAX_COORDINATOR_LINE)):
            for message in decoder.feed(data):
                return message.absent if isinstance(message, roll_call.Ping) else None
    return None
