"""The roll call's messages."""

import enum
import itertools
from dataclasses import replace
from typing import Annotated, get_args

from tpucluster._compare.messages import Compared, Digests, Items, SendItems
from tpucluster._net.wire import Record, by_type

MAX_RANGES = 2000
MAX_PROBLEMS = 8
MAX_NOTES = 8
MAX_HOSTS = 32
LONGEST_TEXT = 600


class Purpose(str, enum.Enum):
    """What a meeting is for. All but a job's yield the coordinator's port to a job."""

    JOB = "job"
    DOCTOR = "doctor"
    BACKEND = "backend"  # Hosts that start the TPU backend without initialize().


class NoteKind(str, enum.Enum):
    """Why a process is not ready."""

    FAILED = "failed"  # By itself, before it could check in.
    UNCONFIRMED = "unconfirmed"  # It will not confirm while another launch may be on its host.
    CLOSED = "closed"
    SILENT = "silent"
    OTHER_LAUNCH = "other-launch"
    OTHER_RELEASE = "other-release"


class ConflictKind(str, enum.Enum):
    """Why two processes cannot be in one job."""

    RANK = "rank"
    COUNT = "count"
    VERSION = "version"
    EARLIER_RUN = "earlier-run"  # Two processes 0, of which neither is known to be the newer.
    LAUNCH = "launch"
    ATTEMPT = "attempt"


class Destination(str, enum.Enum):
    """Where a released process goes."""

    JAX = "jax"
    WATCH = "watch"  # Into JAX too, but both ends keep the connection.
    JAX_ALONE = "jax-alone"  # The roll call is abandoned, and some hosts may be missing.


HostName = Annotated[str, 255]
Text = Annotated[str, LONGEST_TEXT]


class Hello(Record):
    """A process claims a rank."""

    rank: int
    count: int
    token: str  # Names the process; host names and pids repeat across containers.
    purpose: Purpose = Purpose.JOB
    host: str = ""
    pid: int = 0
    age: int = 0  # Of the process, in milliseconds.
    jax: str = ""
    jaxlib: str = ""
    libtpu: str = ""
    port_taken: bool = False  # A process 0 that could not bind is asking who holds its port.
    problems: Annotated[tuple[Annotated[str, 200], ...], MAX_PROBLEMS] = ()  # The doctor's.
    address: str = ""  # Where it dialled from; process 0 fills this in.
    run: str = ""  # TPUCLUSTER_RUN_ID
    attempt: int = 0  # TPUCLUSTER_RESTART_COUNT
    listed: HostName = ""  # Its entry in its slice's list.
    watch: bool = False  # It would keep this connection for the watch.
    rank_source: str = ""  # The argument, variable or key that gave its rank.
    ends_stalls: bool = False  # It has TPUCLUSTER_STALL_EXIT.
    libtpu_logs: Annotated[str, 200] = ""  # The folder, on a TPU host.
    job: str = ""  # Tells apart jobs that share both their hosts and the coordinator's port.
    digests: Digests | None = None  # Of what it runs, unless it is not to be compared.

    def __post_init__(self) -> None:
        if self.rank >= self.count:
            raise ValueError("rank")

    @property
    def yields_port(self) -> bool:
        """Whether it gives the port up to a job."""
        return self.purpose is not Purpose.JOB

    @property
    def may_join_jax(self) -> bool:
        """Whether it may go on without the roll call. JAX checks no launch and no attempt."""
        return not (self.run or self.attempt)

    def aged(self, seconds: float) -> "Hello":
        return replace(self, age=self.age + int(seconds * 1000))


class Note(Record):
    """What is known of a process that started, but is not ready."""

    kind: NoteKind
    ranks: Annotated[tuple[int, ...], 1] = ()  # Empty if it failed before it knew its own.
    host: HostName = ""
    pid: int = 0
    text: Text = ""
    fix: Text = ""
    retryable: bool = True


class Absent(Record):
    """Who is missing. ``ranges`` are inclusive, and may cover less than ``total``."""

    ranges: Annotated[tuple[tuple[int, int], ...], MAX_RANGES] = ()
    total: int = 0
    gave_up: int = 0  # Came, but timed out; in ``ranges`` only when nobody else is missing.
    came: bool = False  # ``ranges`` are those.
    notes: Annotated[tuple[Note, ...], MAX_NOTES] = ()
    noted: int = 0  # How many notes there would be without that limit.
    hosts: Annotated[tuple[HostName, ...], MAX_HOSTS] = ()  # Found by elimination.

    def __post_init__(self) -> None:
        is_apart = all(one[1] < other[0] for one, other in itertools.pairwise(self.ranges))
        if not is_apart or any(first > last for first, last in self.ranges):
            raise ValueError("ranges")


class Welcome(Record):
    """The claim is heard."""

    process_0: Hello


class Ping(Record):
    """Who is missing, and what is known of them. It is answered with a Pong."""

    number: int
    absent: Absent
    is_last: bool = False  # Everyone is there, and the release follows the pongs.
    youngest: int = 0  # The age of the job's youngest process, in milliseconds.
    left: int | None = None  # The milliseconds until process 0's time is up.


class Trouble(Record):
    """A process says why it is not ready, and process 0 passes that on."""

    note: Note
    token: str
    purpose: Purpose = Purpose.JOB
    run: str = ""


class Listing(Record):
    """A process whose rank was given has looked up its entry in its slice's list."""

    listed: HostName


class Inquiry(Record):
    """Who is missing? It comes on a connection of its own, and is answered with a Ping."""


class Pong(Record):
    """The answer to the Ping with that number."""

    number: int


class Leave(Record):
    """A peer's time is up. It is answered with Release or TimedOut."""


class Unwatched(Record):
    """These processes have not asked for the watch, and others have. The release follows."""

    processes: Absent


class Release(Record):
    """The wait is over."""

    to: Destination = Destination.JAX


class TimedOut(Record):
    """The time is up, and these are missing."""

    absent: Absent


class Conflict(Record):
    """Two processes cannot be in one job. Of two launches or attempts, ``first`` is the older."""

    reason: ConflictKind
    first: Hello
    second: Hello


class Busy(Record):
    """This roll call is not the caller's. A job dials again; the doctor stands down."""

    is_other_job: bool = False  # It is a like meeting, after which the caller's own may follow.


Verdict = Release | TimedOut | Conflict | Busy | Compared  # The last only if it is fatal.
Gathering = Hello | Welcome | Ping | Inquiry | Pong | Trouble | Listing | Leave | Unwatched
Message = Gathering | SendItems | Items | Verdict
TYPES = by_type(get_args(Message))
