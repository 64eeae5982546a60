"""The messages among supervisors, and to `tpucluster status`, in the roll call's wire format."""

import enum
from typing import Annotated, get_args

from tpucluster._bringup.rollcall.messages import HostName
from tpucluster._failure.failure import MOST_RANKS, Failure, Kind, Order, Text, Who
from tpucluster._failure.policy import Policy
from tpucluster._failure.report import AttemptReport
from tpucluster._net.wire import Record, by_type

MAX_LINE = 64 * 1024
MOST_EARLIER = 10
MOST_WORDS = 64
MOST_READINGS = 16  # Of one word.
AFTER_ITS_JOB = "-"  # In place of a job's token. What fails then is nobody else's concern.
WordFingerprint = Annotated[tuple[str, ...], MOST_READINGS]


class Stage(str, enum.Enum):
    """How far a supervisor's command has come."""

    STARTED = "started"
    ARRIVED = "arrived"  # At initialize() or the backend's start, where it waits for the rest.
    JOINED = "joined"
    LEFT = "left"


class Step(str, enum.Enum):
    """What follows when every supervisor is ready."""

    CLEAN_UP = "clean-up"
    START = "start"
    FINISH = "finish"  # There was no failure after all.


class Join(Record):
    """A supervisor asks to take part. Admitted is answered with Reached, which seals that."""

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
    who: Who | None = None  # Its process.


class Worker0Is(Record):
    """The name of worker 0's process, for when the hub cannot give it any more."""

    who: Who


class Failed(Record):
    """A failure, on its way to the hub or placed by it. The hub answers with Settled."""

    failure: Failure
    attempt: int = 0
    job: str = ""  # The token of the job that it was in, if any.
    number: int = 0  # Of those that the sender has told of.


class Settled(Record):
    """Whatever follows from the receiver's failures up to that one has been sent."""

    number: int


class HasVanished(Record):
    """A process has ended with status 0 inside that job. If the job dies, that is why."""

    failure: Failure
    job: str


class Probe(Record):
    """Are you there? It is answered with Present."""


class Present(Record):
    """The answer to Probe."""

    is_stopped: bool = False  # The sender's process is.


class WhyNotThere(Record):
    """Others wait for the receiver's command. It is answered with NotThereYet."""


class NotThereYet(Record):
    """The sender's command runs, and has not arrived."""

    seconds: int
    has_imported_jax: bool
    location: str = ""


class Absence(Record):
    """A line on hosts for which the rest wait."""

    text: Text
    ranks: Annotated[tuple[int, ...], MOST_RANKS] = ()


class HadSigterm(Record):
    """The supervisor of that rank has got SIGTERM."""

    rank: int = 0


class NoRestart(Record):
    """Nobody may start again."""

    reason: Text


class Edited(Record):
    """A remark on a file that has changed, and does not stand in a restart's way."""

    text: Text


class Ready(Record):
    """The sender's attempt is over, and it would take that step towards a restart."""

    attempt: int
    step: Step
    may_have_finished: bool = False


class Proceed(Record):
    """Every supervisor is ready, and none objects."""

    attempt: int
    step: Step


class Farewell(Record):
    """The close that follows is no lost host."""

    is_superseded: bool = False  # By a newer launch, whose supervisor may take its place.


ToHub = Join | Reached | NotThereYet | Present | Ready
FromHub = Admitted | Complete | Worker0Is | WhyNotThere | Absence | Proceed
OfFailure = Failed | Settled | HasVanished | Probe
Message = ToHub | FromHub | OfFailure | HadSigterm | NoRestart | Edited | Farewell
TYPES = by_type(get_args(Message))


def is_finish(failure: Failure) -> bool:
    """Whether it is only an end with status 0, which is no failure while no host has one."""
    return failure.kind is Kind.VANISHED and failure.status == 0 and failure.order is Order.UNPLACED


class NewerLaunch(Record):
    """A supervisor of the same command and rank has started on this host."""

    age: int  # In milliseconds.


class DescribeYourself(Record):
    """The question of `tpucluster status`."""


class Description(Record):
    """The answer to DescribeYourself. It is public, in `tpucluster status --json`."""

    pid: int
    command_pid: int | None
    state: str
    seconds: int  # Since the attempt began.
    restarts: int
    max_restarts: int
    supervisors_met: bool
    policy: Policy = Policy()
    earlier: Annotated[tuple[AttemptReport, ...], MOST_EARLIER] = ()  # The latest, oldest first.


LOCAL_TYPES = by_type([NewerLaunch, DescribeYourself, Description])
