"""The watch's messages, in the roll call's wire format. docs/architecture.md describes each."""

import typing
from dataclasses import dataclass
from typing import Annotated

from tpucluster._net.wire import by_type
from tpucluster._rollcall.messages import HostName, Text

ROWS_PER_MESSAGE = 100
LONGEST_REMARK = 4000

# The kinds of Failure.
RAISED = "raised"  # An exception is ending the process. It may be a SystemExit.
BACKEND = "backend"
CONNECT = "connect"
LOST = "lost"

# A process's states. They appear in `tpucluster status --json`, and so are public.
WAITING = "waiting"
MISSING = "missing"
UNKNOWN = "unknown"
RUNNING = "running"
STARTING_BACKEND = "starting-backend"
FINISHED = "finished"
FAILED = "failed"
NO_ANSWER = "no-answer"
NOT_WATCHING = "not-watching"


@dataclass(frozen=True, slots=True)
class Failure:
    kind: str
    rank: int
    host: HostName = ""
    pid: int = 0
    error: str = ""  # The exception's type.
    message: Text = ""
    location: str = ""
    fix: Text = ""
    retryable: bool = False
    after: Annotated[tuple[int, ...], 1] = ()  # A rank that had finished before it, if any had.
    status: int | None = None  # With which the process exits.
    waited: int = 0  # The seconds for which it has been silent, or held in shutdown().
    is_ordered: bool = True  # Unless it cannot be told from another which came first.


@dataclass(frozen=True, slots=True)
class Overdue:
    """This process's failure has not come back yet, so process 0 is reading it late."""


@dataclass(frozen=True, slots=True)
class Held:
    """JAX's barrier is holding this process, which has an exception in hand."""

    failure: Failure


@dataclass(frozen=True, slots=True)
class Finished:
    """This process is about to wait for the rest."""


@dataclass(frozen=True, slots=True)
class Idle:
    """Its non-daemon threads have ended too, so ending it would lose nothing."""


@dataclass(frozen=True, slots=True)
class Stuck:
    """This process's TPU backend is taking long to start. It is answered with a Remark."""


@dataclass(frozen=True, slots=True)
class Where:
    number: int


@dataclass(frozen=True, slots=True)
class Here:
    number: int
    state: str
    location: str
    has_reached_backend: bool = False


@dataclass(frozen=True, slots=True)
class Survey:
    """Where is everyone? It is answered with Rows."""


@dataclass(frozen=True, slots=True)
class Row:
    rank: int
    name: str  # Such as "worker 17".
    state: str
    host: HostName = ""
    pid: int = 0
    location: str = ""


@dataclass(frozen=True, slots=True)
class Rows:
    rows: Annotated[tuple[Row, ...], ROWS_PER_MESSAGE]
    is_last: bool


@dataclass(frozen=True, slots=True)
class Remark:
    """A line for every host's log."""

    text: Annotated[str, LONGEST_REMARK]
    is_about_backend: bool = False


@dataclass(frozen=True, slots=True)
class EndJob:
    """A process has raised. With ``is_over``, there is no reason to wait out the grace."""

    wire_type = "doomed"

    is_over: bool = False


@dataclass(frozen=True, slots=True)
class Bye:
    """The close that follows is no failure."""


Message = (
    Failure
    | Overdue
    | Held
    | Finished
    | Idle
    | Stuck
    | Where
    | Here
    | Survey
    | Rows
    | Remark
    | EndJob
    | Bye
)
TYPES = by_type(typing.get_args(Message))
