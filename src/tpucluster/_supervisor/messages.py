"""The messages among supervisors, and to `tpucluster status`, in the roll call's wire format."""

import enum
from typing import Annotated, get_args

from tpucluster._bringup.rollcall.messages import HostName
from tpucluster._net.wire import Record, by_type

MAX_LINE = 16 * 1024
LONGEST_TEXT = 2000
MOST_WORDS = 64
MOST_READINGS = 16  # Of one word.

LongText = Annotated[str, LONGEST_TEXT]
WordFingerprint = Annotated[tuple[str, ...], MOST_READINGS]


class Stage(str, enum.Enum):
    """How far a supervisor's command has come."""

    STARTED = "started"
    ARRIVED = "arrived"  # At initialize() or the backend's start, where it waits for the rest.
    JOINED = "joined"
    LEFT = "left"


class Fate(str, enum.Enum):
    """What has become of a process. Of causes that come together, the earlier here goes first."""

    HOST_LOST = "host-lost"
    KILLED = "killed"
    CRASHED = "crashed"
    FAILED = "failed"  # On an exception, or with an exit status.
    REPORTED = "reported"  # It has logged a failure of the job, which need not be its own.
    RUNTIME_ERROR = "runtime-error"  # These two are what becomes of a failed process's peers.
    ABORTED = "aborted"


class Cause(Record):
    """Why an attempt may be over."""

    fate: Fate
    rank: int
    error: str  # As in the report.
    text: LongText  # Without the process as its subject, unless ``is_whole``.
    fix: LongText = ""
    retryable: bool = False
    status: int | None = None
    phase: str = ""
    is_whole: bool = False
    ranks: Annotated[tuple[int, ...], 100] = ()  # The processes to look at, if not ``rank``.
    host: HostName = ""
    attempt: int = 0
    job: str = ""  # The token of the job that it was in, if any.


class Join(Record):
    """A supervisor asks to take part. It is answered with Admitted, or with a close."""

    key: str  # Of the cluster and the run id.
    rank: int
    command: Annotated[tuple[WordFingerprint, ...], MOST_WORDS]
    age: int  # In milliseconds.
    host: HostName = ""


class Admitted(Record):
    """The answer to Join."""

    age: int  # The hub's, in milliseconds.


class Complete(Record):
    """Every host's supervisor has taken part."""


class Reached(Record):
    """The sender's command has reached that stage."""

    stage: Stage
    job: str = ""
    patience: int = 0  # The milliseconds after which a wait is worth a remark.


class WhyNotThere(Record):
    """Others wait for the receiver's command. It is answered with NotThereYet."""


class NotThereYet(Record):
    """The sender's command runs, and has not arrived."""

    seconds: int
    has_imported_jax: bool
    location: str = ""


class Absence(Record):
    """A line on hosts for which the rest wait."""

    text: LongText
    ranks: Annotated[tuple[int, ...], 100] = ()


class HadSigterm(Record):
    """The supervisor of that rank has got SIGTERM."""

    rank: int


class NoRestart(Record):
    """Nobody may start again."""

    reason: LongText


class Ready(Record):
    """Nothing is left of that attempt on the sender's host, and it would start again."""

    attempt: int


class Restart(Record):
    """Every supervisor is ready for that attempt."""

    attempt: int


class Farewell(Record):
    """The close that follows is no lost host."""

    is_superseded: bool = False  # By a newer launch, whose supervisor may take its place.


ToHub = Join | Reached | NotThereYet | Ready
FromHub = Admitted | Complete | WhyNotThere | Absence | Restart
Message = ToHub | FromHub | Cause | HadSigterm | NoRestart | Farewell
TYPES = by_type(get_args(Message))


class NewerLaunch(Record):
    """A supervisor of the same command and rank has started on this host."""

    age: int  # In milliseconds.


class DescribeYourself(Record):
    """The question of `tpucluster status`."""


class Description(Record):
    """The answer to DescribeYourself. Its fields are public, in `tpucluster status --json`."""

    pid: int
    command_pid: int | None
    state: str
    seconds: int  # Since the attempt began.
    restarts: int
    max_restarts: int
    supervisors_met: bool


LOCAL_TYPES = by_type([NewerLaunch, DescribeYourself, Description])
