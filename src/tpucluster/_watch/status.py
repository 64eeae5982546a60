"""`tpucluster status`: asking this host's watching processes about their jobs.

Each listens on a local name that tells its job, rank and pid. It sends a caller a ``Greeting``,
asks process 0 where everyone is, and passes the ``Rows`` on. A frozen process cannot answer, so all
of a job's processes here are asked at once, and the fullest answer counts.
"""

import contextlib
import selectors
import socket
import time
from dataclasses import dataclass, field
from typing import Annotated

from tpucluster._exit.report import Report
from tpucluster._net import local_names, wire
from tpucluster._rollcall.plan import Plan
from tpucluster._values.text import printable
from tpucluster._watch import messages, timing
from tpucluster._watch.messages import Row, Rows
from tpucluster._watch.text import size

_PREFIX = "status/"
_MOST_ASKED = 3  # Of one job's processes.


class Greeting(wire.Record):
    wire_type = "job"

    coordinator_address: Annotated[str, 300]
    failures: Annotated[tuple[Report, ...], 1] = ()  # The first, if there is one.
    count: int = 0
    idle: int | None = None  # The seconds since this process last computed.


@dataclass
class Answer:
    job: Greeting
    rows: list[Row] = field(default_factory=list)
    snapshots: dict[int, messages.Snapshot] = field(default_factory=dict)
    is_complete: bool = False

    @property
    def fullness(self) -> tuple[bool, int]:
        unseen = (messages.UNKNOWN, messages.NO_ANSWER)
        return self.is_complete, size(row for row in self.rows if row.state not in unseen)


_TYPES = wire.by_type([Greeting, messages.Shared, Rows])


def name_for(plan: Plan) -> str:
    own = f" {plan.hello.token}" if plan.hello.count == 1 else ""  # Those may share an address.
    job = local_names.digest(f"{plan.coordinator} {plan.hello.run}{own}")
    address = str(plan.coordinator).encode("ascii", "replace").decode().replace(" ", "?")
    return f"{_PREFIX}{job}/{plan.hello.rank}/{plan.hello.token[:8]}/{address[:50]}"


def ask_local_jobs(*, is_brief: bool) -> list[Answer]:
    """One answer for each job that has a process of this user's here; for root, of anyone's."""
    began = time.monotonic()
    answers: dict[str, list[Answer]] = {}
    with selectors.DefaultSelector() as selector, contextlib.ExitStack() as stack:
        for name in sorted(set(local_names.in_use(_PREFIX).values())):
            parts = name.split("/", 4)
            is_wanted = (
                len(parts) == 5
                and parts[2].isdecimal()
                and len(answers.get(parts[1], ())) < _MOST_ASKED
            )
            if not is_wanted or (connection := local_names.connect(name)) is None:
                continue
            process = local_names.other_end(stack.enter_context(connection))
            if process.would_trust_us:
                with contextlib.suppress(OSError):
                    connection.send(wire.encode(messages.Survey(is_brief)))
                rank = int(parts[2])
                silent = Row(
                    rank, f"process {rank}", messages.NO_ANSWER, socket.gethostname(), process.pid
                )
                answer = Answer(Greeting(printable(parts[4])), [silent])
                answers.setdefault(parts[1], []).append(answer)
                decoder = wire.Decoder(_TYPES, wire.MAX_COORDINATOR_LINE)
                selector.register(
                    connection, selectors.EVENT_READ, (connection, decoder, answer, [])
                )
        while selector.get_map() and not _are_settled(answers):
            largest = max(each.job.count for group in answers.values() for each in group)
            if (seconds := began + timing.status(largest) - time.monotonic()) <= 0:
                break
            for key, _ in selector.select(seconds):
                if not _read(*key.data):
                    selector.unregister(key.fileobj)
    return [max(group, key=lambda answer: answer.fullness) for group in answers.values()]


def seconds_idle(pid: int) -> int | None:
    """How long ago that process last computed, if it is watched and has."""
    for connection in filter(None, map(local_names.connect, local_names.in_use(_PREFIX).values())):
        with connection, contextlib.suppress(OSError):
            if local_names.other_end(connection).pid == pid:
                connection.settimeout(timing.REQUEST)
                decoder = wire.Decoder(_TYPES, wire.MAX_COORDINATOR_LINE)
                _read(connection, decoder, answer := Answer(Greeting("")), [])
                return answer.job.idle
    return None


def _are_settled(answers: dict[str, list[Answer]]) -> bool:
    """Whether each job has an answer that no other process could improve on."""
    return all(
        any(
            each.is_complete and all(row.state != messages.UNKNOWN for row in each.rows)
            for each in group
        )
        for group in answers.values()
    )


def _read(
    connection: socket.socket, decoder: wire.Decoder, answer: Answer, rows: list[Row]
) -> bool:
    """Returns whether there is more to come."""
    try:
        data = connection.recv(wire.MAX_COORDINATOR_LINE)
        for message in decoder.feed(data):
            if isinstance(message, Greeting):
                answer.job = message
                continue
            if isinstance(message, messages.Shared):
                answer.snapshots[message.number] = message.snapshot
                continue
            rows += message.rows
            if message.is_last and rows:
                answer.rows, answer.is_complete = rows, True
    except (OSError, wire.ProtocolError):
        return False
    return bool(data) and not answer.is_complete
