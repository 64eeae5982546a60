"""The watch's messages, in the roll call's wire format. Fields only ever get added."""

import enum
from dataclasses import dataclass
from typing import Annotated, get_args

from tpucluster._net.wire import Record, by_type
from tpucluster._rollcall.messages import HostName, Text

ROWS_PER_MESSAGE = 100
LONGEST_REMARK = 4000
LONGEST_DETAIL = 1000
MOST_DETAILS = 48
MOST_RANKS = 100
MOST_FRAMES = 12
MOST_THREADS = 8
MOST_DEAD_THREADS = 3
MAX_LINE = 32 * 1024  # From a peer.

COMPILING = "compiling"

# The kinds of Failure.
RAISED = "raised"  # An exception is ending the process. It may be a SystemExit.
BACKEND = "backend"
CONNECT = "connect"
LOST = "lost"
STALLED = "stalled"  # This and the next come only in messages that earlier releases ignore.
LEFT_EARLY = "left-early"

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


class Activity(enum.Enum):
    """What makes a process count as moving."""

    COMPUTING = "it computes"
    COMPILING = "it compiles"
    IN_MAY_TAKE = "it is inside may_take()"
    BUSY = "it keeps a core busy"
    TRANSFERRING = "it reads or writes"
    UNMEASURED = "it does not look for stalls"


@dataclass(frozen=True)
class Movement:
    """A process's last known movement, and since when all its counters have been read."""

    activity: Activity
    at: float
    measured_since: float


class Failure(Record):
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
    lasted: int = 0  # Seconds; 0 if it was sudden.
    is_ordered: bool = True  # Unless it cannot be told from another which came first.

    @property
    def was_held(self) -> bool:
        """It is an exception that shutdown() has held for the whole grace."""
        return self.kind == RAISED and self.lasted > 0


class Overdue(Record):
    """This process's failure has not come back yet, so process 0 is reading it late."""


class Held(Record):
    """JAX's barrier is holding this process, which has an exception in hand."""

    failure: Failure


class Finished(Record):
    """This process's program is over. Without a barrier, process 0 tells its peers so too."""


class Idle(Record):
    """Its non-daemon threads have ended too, so ending it would lose nothing."""


class Stuck(Record):
    """This process's TPU backend is taking long to start. It is answered with a Remark."""


class Frame(Record):
    file: str
    line: int
    function: str


class Stack(Record):
    thread: str
    frames: Annotated[tuple[Frame, ...], MOST_FRAMES]  # Outermost first.
    doing: str = ""  # "waiting in JAX", "compiling", or "in" and a library.
    is_own: bool = True  # Else it runs no own code, and the frames are a library's.


class DeadThread(Record):
    thread: str
    error: Annotated[str, 300]
    location: str


class Snapshot(Record):
    """Where a process's threads are. The first is its main one."""

    stacks: Annotated[tuple[Stack, ...], MOST_THREADS] = ()
    dead_threads: Annotated[tuple[DeadThread, ...], MOST_DEAD_THREADS] = ()
    has_unfinished_computation: bool = False
    location: str = ""


class Where(Record):
    number: int  # 0 asks only whether the process is there.
    wants_snapshot: bool = False  # An earlier release's coordinator has no room for one.
    spares_the_busy: bool = False  # A process that computes need not read its frames.


class Here(Record):
    number: int
    state: str
    location: str
    has_reached_backend: bool = False
    snapshot: Snapshot | None = None
    still: int | None = None  # The milliseconds since it last moved.
    mover: Annotated[str, 300] = ""  # What made it count as moving then.
    is_excused: bool = False  # By a compile or may_take(), so that a wait for it is no stall.
    is_computing: bool = False


class Survey(Record):
    """Where is everyone? It is answered with Shared snapshots, and then Rows."""

    is_brief: bool = False  # Of rows that are alike, a few will do.


class Shared(Record):
    """A snapshot that rows refer to by its number."""

    number: int
    snapshot: Snapshot


class Row(Record):
    rank: int
    name: str  # Such as "worker 17".
    state: str
    host: HostName = ""
    pid: int = 0
    location: str = ""
    snapshot: int = 0  # The number of a Shared, or 0.
    more: int = 0  # In a brief answer, how many rows like it are left out.


class Rows(Record):
    rows: Annotated[tuple[Row, ...], ROWS_PER_MESSAGE]
    is_last: bool
    is_brief: bool = False


class Remark(Record):
    """A line for every host's log."""

    text: Annotated[str, LONGEST_REMARK]
    is_about_backend: bool = False
    details: Annotated[tuple[Annotated[str, LONGEST_DETAIL], ...], MOST_DETAILS] = ()
    kind: str = "remark"  # These three are public, as json_fields.
    ranks: Annotated[tuple[int, ...], MOST_RANKS] = ()  # The processes to look at.
    seconds: int | None = None


class EndJob(Record):
    """A process has raised. With ``is_over``, there is no reason to wait out the grace."""

    is_over: bool = False


class Still(Record):
    """This process has not moved for that long. It is answered with Noted."""

    milliseconds: int


class Noted(Record):
    pass


class Moved(Record):
    pass


class Stalled(Record):
    """No process has moved for TPUCLUSTER_STALL_EXIT, so the job ends."""

    failure: Failure


class Picture(Record):
    """A remark on a stall, to be logged only if the job dies. None withdraws it."""

    remark: Remark | None = None


class Sigterm(Record):
    """JAX has seen a process get SIGTERM."""

    time: str


class Suspect(Record):
    """From ``seconds`` on, JAX may abort the job because of this process. None withdraws that."""

    rank: int
    failure: Failure | None = None
    seconds: int = 0


class Bye(Record):
    """The close that follows is no failure."""


FromProcess = Overdue | Held | Finished | Idle | Stuck | Here | Survey | Still | Moved
ToProcess = Where | Shared | Rows | Remark | EndJob | Noted | Stalled | Picture | Sigterm | Suspect
Message = FromProcess | ToProcess | Failure | Bye
TYPES = by_type(get_args(Message))
