"""`tpucluster status`: asking this host's watching processes about their jobs.

Each listens on a local name that tells its job, rank and pid. It sends a caller a ``Greeting``,
asks process 0 where everyone is, and passes the ``Rows`` on. A frozen process cannot answer, so all
of a job's processes here are asked at once, and the fullest answer counts.
"""

import contextlib
import re
import selectors
import socket
import time
from typing import TYPE_CHECKING, Annotated

from tpucluster._base.text import printable
from tpucluster._compare.messages import Compared, Extent
from tpucluster._failure.policy import Policy
from tpucluster._failure.report import Report
from tpucluster._net import local_names, wire
from tpucluster._net.local_questions import ask
from tpucluster._watch import messages, timing
from tpucluster._watch.messages import Row, Rows, State
from tpucluster._watch.programs.messages import ComparePrograms, ProgramsCompared
from tpucluster._watch.sampling.messages import Sample, Sampled
from tpucluster._watch.wording.rows import size

if TYPE_CHECKING:  # It would slow the command down.
    from tpucluster._bringup.rollcall.plan import Plan

_PREFIX = "status/"
_NAME = re.compile(rf"{_PREFIX}([^/]*)/([0-9]+)/[^/]*/(.*)")  # The job, the rank and the address.
_WITHOUT_ANSWER = (State.MISSING, State.NO_ANSWER, State.LOST)
_IN_THE_JOB = (State.RUNNING, State.FINISHED, State.FAILED)
_GREETING_SECONDS = 0.2
_MOST_ASKED = 3  # Of one job's processes.


class Greeting(wire.Record):
    """What a process says of its job as soon as a caller connects."""

    coordinator_address: Annotated[str, 300]
    first_failure: Report | None = None
    extent: Extent | None = None  # Of the comparison on this host.
    count: int = 0
    idle: int | None = None  # The seconds since this process last computed.
    compared: Compared | None = None
    policy: Policy | None = None
    is_supervised: bool = False


_TYPES = wire.by_type([Greeting, messages.SharedSnapshot, Rows])


class Answer:
    """What one process has said of its job so far."""

    def __init__(self, job: Greeting, rows: list[Row], name: str = "") -> None:
        self.name = name  # The local one, of the process.
        self.job = job
        self.rows = rows
        self.is_complete = False
        self.programs: ProgramsCompared | None = None
        self.snapshots: dict[int, messages.Snapshot] = {}
        self.rows_so_far: list[Row] = []
        self.decoder = wire.Decoder(_TYPES, wire.MAX_COORDINATOR_LINE)

    @property
    def fullness(self) -> tuple[bool, int]:
        """The greater, the better the answer."""
        seen = (row for row in self.rows if row.state not in (State.UNKNOWN, State.NO_ANSWER))
        return self.is_complete, size(seen)

    @property
    def is_final(self) -> bool:
        """Whether no other process could improve on it."""
        return self.is_complete and all(row.state is not State.UNKNOWN for row in self.rows)

    @property
    def does_everyone_answer(self) -> bool:
        return not any(row.state in _WITHOUT_ANSWER for row in self.rows)


def name_for(plan: "Plan") -> str:
    """The local name on which that process answers."""
    own = f" {plan.hello.token}" if plan.hello.count == 1 else ""  # Those may share an address.
    job = local_names.digest(f"{plan.coordinator} {plan.hello.run} {plan.hello.job}{own}")
    address = str(plan.coordinator).encode("ascii", "replace").decode().replace(" ", "?")
    return f"{_PREFIX}{job}/{plan.hello.rank}/{plan.hello.token[:8]}/{address[:50]}"


def ask_local_jobs(*, is_brief: bool) -> list[Answer]:
    """One answer for each job that has a process of this user's here; for root, of anyone's."""
    began = time.monotonic()
    host = socket.gethostname()
    answers: dict[str, list[Answer]] = {}
    with selectors.DefaultSelector() as selector, contextlib.ExitStack() as stack:
        for name in sorted(set(local_names.in_use(_PREFIX).values())):
            parts = _NAME.fullmatch(name)
            if not parts or len(answers.get(parts[1], ())) >= _MOST_ASKED:
                continue
            connection = local_names.connect(name)
            process = connection and local_names.other_end(stack.enter_context(connection))
            if connection and process and process.would_trust_us:
                with contextlib.suppress(OSError):
                    connection.send(wire.encode(messages.StatusRequest(is_brief)))
                silent = Row(
                    int(parts[2]), f"process {parts[2]}", State.NO_ANSWER, host, process.pid
                )
                answer = Answer(Greeting(printable(parts[3])), [silent], name)
                answers.setdefault(parts[1], []).append(answer)
                selector.register(connection, selectors.EVENT_READ, (connection, answer))
        groups = answers.values()
        while selector.get_map() and not all(any(a.is_final for a in group) for group in groups):
            largest = max(each.job.count for group in groups for each in group)
            seconds = began + timing.status(largest) - time.monotonic()
            if seconds <= 0:
                break
            for key, _ in selector.select(seconds):
                if not _read(*key.data):
                    selector.unregister(key.fileobj)
    return [max(group, key=lambda answer: answer.fullness) for group in groups]


def compare_programs(answer: Answer) -> ProgramsCompared | None:
    """Ask that job where its programs differ. None if it cannot say."""
    is_up = any(row.rank == 0 and row.state in _IN_THE_JOB for row in answer.rows)
    if not (answer.is_complete and is_up):
        return None
    return ask(answer.name, ComparePrograms(), ProgramsCompared, timing.PROGRAMS)


def take_sample(answer: Answer, seconds: float) -> Sampled | None:
    """Have that job sample its main threads. None if no result comes."""
    if not answer.is_complete:
        return None
    return ask(answer.name, Sample(seconds), Sampled, seconds + timing.status(answer.job.count) + 1)


def seconds_idle(pid: int) -> int | None:
    """How long ago that process last computed, if it is watched and has."""
    for connection in filter(None, map(local_names.connect, local_names.in_use(_PREFIX).values())):
        with connection, contextlib.suppress(OSError):
            if local_names.other_end(connection).pid == pid:
                connection.settimeout(_GREETING_SECONDS)
                answer = Answer(Greeting(""), [])
                _read(connection, answer)
                return answer.job.idle
    return None


def _read(connection: socket.socket, answer: Answer) -> bool:
    """Read once into ``answer``, and return whether there is more to come."""
    try:
        data = connection.recv(wire.MAX_COORDINATOR_LINE)
        for message in answer.decoder.feed(data):
            if isinstance(message, Greeting):
                answer.job = message
            elif isinstance(message, messages.SharedSnapshot):
                answer.snapshots[message.number] = message.snapshot
            else:
                answer.rows_so_far += message.rows
                if message.is_last and answer.rows_so_far:
                    answer.rows = answer.rows_so_far
                    answer.is_complete = True
    except (OSError, wire.ProtocolError):
        return False
    return bool(data) and not answer.is_complete
