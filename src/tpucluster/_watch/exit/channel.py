"""The messages between a process and its supervisor, which go over a local socket."""

from typing import Annotated, get_args

from tpucluster._failure.ending import Ending
from tpucluster._failure.report import Report
from tpucluster._net.wire import Record, by_type

MAX_LINE = 256 * 1024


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
    report_path: Annotated[str, 4096] = ""  # TPUCLUSTER_REPORT, which the script may have set.


class Joined(Record):
    """This process is in a job."""

    job: str  # Process 0's token; empty if there was no meeting to learn it at.
    processes: int
    port: int = 0  # The coordinator's, if this process listens there.


class Left(Record):
    """This process has left its job in the normal way."""


class GaveWay(Record):
    """This process has given way to a newer launch."""


class GotSigterm(Record):
    """JAX has seen a process of the job get SIGTERM."""


class FirstFailure(Record):
    """The job's first failure, which this process has logged. None withdraws it."""

    report: Report | None = None


class ProgramFailed(Record):
    """An error is ending this process's program."""

    ending: Ending


class WillEnd(Record):
    """A variable will have this process end itself."""

    milliseconds: int


class IsEnding(Record):
    """It has begun to, and needs a while to print and to flush."""


FromChild = ImportedJax | Located | Arrived | Joined | Left | GaveWay | GotSigterm
OfFailure = FirstFailure | ProgramFailed | WillEnd | IsEnding
Message = FromChild | OfFailure | Locate
TYPES = by_type(get_args(Message))
