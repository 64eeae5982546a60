"""The messages between a process and its supervisor, which go over local sockets."""

from typing import Annotated, get_args

from tpucluster._compare.messages import Source
from tpucluster._failure.account import Suspect
from tpucluster._failure.failure import Failure, Who
from tpucluster._failure.policy import Policy
from tpucluster._net.wire import Record, by_type
from tpucluster._watch.messages import Details, Remark

MAX_LINE = 256 * 1024
MOST_SOURCES = 50


class ImportedJax(Record):
    """This process can say where it is, until it arrives."""


class Locate(Record):
    """The supervisor asks where the main thread is. It is answered with Located."""


class Located(Record):
    """The answer to Locate."""

    location: str


class Arrived(Record):
    """This process has come to initialize() or the backend's start, and waits for the rest."""

    processes: int  # In its job; 0 if it does not know.
    patience: int  # The milliseconds after which the wait is worth a remark.
    who: Who | None = None
    port: int = 0  # The coordinator's, if this process is to listen there.
    uses_mtls: bool = False
    libtpu_logs: Annotated[str, 4096] = ""  # The folder, which the script may have chosen.


class Joined(Record):
    """This process is in a job."""

    job: str  # Process 0's token; empty if there was no meeting to learn it at.
    processes: int
    who: Who | None = None


class Runs(Record):
    """Some of the files and packages that this process runs. A restart must find them unchanged."""

    sources: Annotated[tuple[Source, ...], MOST_SOURCES]


class Left(Record):
    """This process has left its job in the normal way."""


class GaveWay(Record):
    """This process has given way to a newer launch."""


class GotSigterm(Record):
    """JAX has seen a process of the job get SIGTERM."""


class ToReport(Record):
    """What this process would write in the report, were there no supervisor. None removes it."""

    failure: Failure | None = None


class ProgramFailed(Record):
    """This is ending the process's program."""

    failure: Failure


class IsEnding(Record):
    """A variable has this process end itself, and it needs a while to print and to flush."""


# The watch has a connection of its own.


class Watching(Record):
    """This connection is the watch's, which waits for verdicts."""


class GotGoing(Record):
    """This process has begun to train."""


class Learned(Record):
    """The watch has learned of this failure. It is answered with Verdict."""

    failure: Failure


class Circumstances(Record):
    """What only this process knows of the time before the job's first failure."""

    picture: Details = ()
    stood_still: Remark | None = None
    last_computation: str | None = None


class Verdict(Record):
    """The job's failures so far, in order, as the supervisor has logged them."""

    failures: Annotated[tuple[Failure, ...], 16] = ()
    may_be_saving: bool = False  # This host has got SIGTERM, whose sender sets the time.


Progress = ImportedJax | Located | Policy | Arrived | Runs | Joined | Left | GaveWay | GotSigterm
OfFailure = (
    ToReport | ProgramFailed | IsEnding | Watching | GotGoing | Learned | Circumstances | Suspect
)
Message = Progress | OfFailure | Locate | Verdict
TYPES = by_type(get_args(Message))
