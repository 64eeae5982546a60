"""The watch's messages, in the roll call's wire format."""

import enum
from dataclasses import field
from typing import Annotated, get_args

from tpucluster._bringup.rollcall.messages import HostName
from tpucluster._compare import messages as comparison
from tpucluster._failure.account import Suspect
from tpucluster._failure.failure import MOST_RANKS, Failure, Text
from tpucluster._net.wire import Record, by_type
from tpucluster._watch.programs import messages as programs
from tpucluster._watch.sampling import messages as sampling

ROWS_PER_MESSAGE = 100
LONGEST_REMARK = 4000
LONGEST_DETAIL = 1000
MOST_DETAILS = 48
MOST_FRAMES = 12
MOST_THREADS = 8
MOST_DEAD_THREADS = 3
MOST_DEAD_CHILDREN = 3
MAX_LINE = 64 * 1024  # From a peer.

Details = Annotated[tuple[Annotated[str, LONGEST_DETAIL], ...], MOST_DETAILS]
Ranks = Annotated[tuple[int, ...], MOST_RANKS]


class State(str, enum.Enum):
    """What a process is doing. The values appear in `tpucluster status --json`, and are public."""

    WAITING = "waiting"
    MISSING = "missing"
    UNKNOWN = "unknown"
    RUNNING = "running"
    STARTING_BACKEND = "starting-backend"
    FINISHED = "finished"
    FAILED = "failed"
    LOST = "lost"
    NO_ANSWER = "no-answer"
    NOT_WATCHING = "not-watching"


class Activity(str, enum.Enum):
    """What makes a process count as moving."""

    COMPUTING = "computing"
    COMPILING = "compiling"
    IN_MAY_TAKE = "in-may-take"
    BUSY = "busy"
    TRANSFERRING = "transferring"
    UNMEASURED = "unmeasured"  # It does not look for stalls.


COMPILING = "compiling"
WAITING_IN_JAX = "waiting in JAX"


class Frame(Record):
    """One call in a stack."""

    file: str
    line: int
    function: str
    # The first lines of the loops around it, if they are known.
    loops: tuple[int, ...] | None = field(default=None, compare=False)


class Stack(Record):
    """Where one thread is."""

    thread: str
    frames: Annotated[tuple[Frame, ...], MOST_FRAMES]  # Outermost first.
    doing: str = ""  # WAITING_IN_JAX, COMPILING, or "in" and a library.
    is_own: bool = True  # Else it runs no own code, and the frames are a library's.


class DeadThread(Record):
    """A thread that an exception has ended."""

    thread: str
    error: Annotated[str, 300]
    location: str


class DeadChild(Record):
    """A child process that a signal has killed."""

    pid: int
    name: str
    signal: str


class Snapshot(Record):
    """Where a process's threads are. The first stack is the main thread's."""

    location: str = ""
    stacks: Annotated[tuple[Stack, ...], MOST_THREADS] = ()
    dead_threads: Annotated[tuple[DeadThread, ...], MOST_DEAD_THREADS] = ()
    has_unfinished_computation: bool = False
    dead_children: Annotated[tuple[DeadChild, ...], MOST_DEAD_CHILDREN] = ()
    is_at_checkpoint_barrier: bool = False  # On any thread.
    waits_for_input: bool = False  # The main thread does.

    @property
    def runs_own_code(self) -> bool:
        return any(stack.is_own and stack.frames for stack in self.stacks[:1])


class Row(Record):
    """One process in the answer to `tpucluster status`."""

    rank: int
    name: str  # Such as "worker 17".
    state: State
    host: HostName = ""
    pid: int = 0
    location: str = ""
    snapshot: int = 0  # The number of a SharedSnapshot, or 0.
    more: int = 0  # In a brief answer, how many rows like it are left out.
    is_still: bool = False


class Picture(Record):
    """Where everyone is, in a job in which some processes stand still."""

    still: int  # How many do.
    count: int
    seconds: int
    lines: Details = ()
    ranks: Ranks = ()  # The processes that stand out.
    next_step: Text = ""


# From a process to the coordinator.


class Finished(Record):
    """This process's program is over, or it has called shutdown()."""


class Idle(Record):
    """Its non-daemon threads have ended too, so ending it would lose nothing."""


class InShutdown(Record):
    """This process has waited a while in shutdown(), with an exception in hand."""

    failure: Failure


class BackendIsSlow(Record):
    """This process's TPU backend is taking long to start. It is answered with a Remark."""


class NotMoving(Record):
    """This process has not moved for that long. It is answered with Heard."""

    milliseconds: int


class Moving(Record):
    """This process moves again."""


class Here(Record):
    """The answer to Where."""

    number: int
    state: State
    has_reached_backend: bool = False
    snapshot: Snapshot | None = None
    milliseconds_still: int = 0
    activity: Activity | None = None  # None if it stands still.


class StatusRequest(Record):
    """Where is everyone? It is answered with SharedSnapshots, and then Rows."""

    is_brief: bool = False  # Of rows that are alike, a few will do.


# From the coordinator to a process.


class Probe(Record):
    """Are you there? It is answered with Heard."""


class Where(Record):
    """Where are you? A process that moves by one of ``spared`` answers without a snapshot."""

    number: int
    spared: tuple[Activity, ...] = ()


class SharedSnapshot(Record):
    """A snapshot that rows refer to by its number."""

    number: int
    snapshot: Snapshot


class Rows(Record):
    """A part of the answer to StatusRequest."""

    rows: Annotated[tuple[Row, ...], ROWS_PER_MESSAGE]
    is_last: bool
    is_brief: bool = False


class Remark(Record):
    """A line for every host's log. Apart from its texts, the fields are public, as json_fields."""

    kind: str
    text: Annotated[str, LONGEST_REMARK]
    ranks: Ranks = ()  # The processes to look at.
    seconds: int | None = None
    picture: Details = ()
    next_step: Text = ""


class EndJob(Record):
    """A process has ended, so TPUCLUSTER_EXIT_AFTER starts."""

    is_all_idle: bool = False  # There is then no reason to wait.


class KeepPicture(Record):
    """A picture to be logged only if the job dies. None withdraws it."""

    picture: Picture | None = None


# In both directions.


class Heard(Record):
    """The sender is there."""


class BackendStarted(Record):
    """That process has started its backend after all, so its failure is withdrawn."""

    rank: int


class Sigterm(Record):
    """JAX has seen a process get SIGTERM."""

    time: str


class Bye(Record):
    """The close that follows is no failure. The coordinator gives process 0's state."""

    state: State = State.RUNNING


FromProcess = Finished | Idle | InShutdown | BackendIsSlow | NotMoving | Moving | Here
ToProcess = Probe | Where | SharedSnapshot | Rows | Remark | EndJob | KeepPicture | Suspect
BothWays = Failure | Heard | BackendStarted | Sigterm | Bye
OfOtherParts = comparison.Message | programs.Message | sampling.Message
Message = FromProcess | ToProcess | BothWays | StatusRequest | OfOtherParts
TYPES = by_type(get_args(Message))
