"""The record of a failure: who, of what kind, what was seen, and whether a retry may help."""

import enum
from collections.abc import Hashable
from dataclasses import replace
from typing import Annotated

from tpucluster._base.text import fitted
from tpucluster._errors import Problem, TpuClusterError
from tpucluster._net.wire import Record

LONGEST_TEXT = 2000
MOST_RANKS = 100
MOST_NOTES = 6

Text = Annotated[str, LONGEST_TEXT]
Host = Annotated[str, 255]


class Kind(str, enum.Enum):
    """The kinds of failure."""

    # A process tells of these itself. A script may yet overcome the last three.
    RAISED = "raised"  # Also an exit from inside the exception's handler, as under Hydra.
    EXITED_WITH_STATUS = "exited-with-status"
    EXITED_WITH_TEXT = "exited-with-text"
    BRING_UP = "bring-up"
    CONNECT = "connect"
    BACKEND = "backend"
    # Its supervisor sees these.
    KILLED = "killed"
    CRASHED = "crashed"
    ABORTED = "aborted"
    VANISHED = "vanished"  # It has gone without leaving its job, and no status says why.
    # Other hosts see these.
    CLOSED = "closed"
    SILENT = "silent"
    HOST_LOST = "host-lost"
    # These count only once the job has died of them.
    RAISED_BEFORE_SHUTDOWN = "raised-before-shutdown"
    FINISHED_EARLY = "finished-early"
    # TPUCLUSTER_STALL_EXIT has passed.
    JOB_STALLED = "job-stalled"
    PROCESS_STALLED = "process-stalled"
    # The comparison has found this, under TPUCLUSTER_COMPARE=strict.
    HOSTS_DIFFER = "hosts-differ"
    # The program has exited after a SIGTERM, so its work may be unfinished.
    PREEMPTED = "preempted"


EXITS = (Kind.EXITED_WITH_STATUS, Kind.EXITED_WITH_TEXT)
PROGRAM_ENDINGS = (Kind.RAISED, *EXITS)
FAILED_STARTS = (Kind.BRING_UP, Kind.CONNECT, Kind.BACKEND)
DEATHS = (Kind.KILLED, Kind.CRASHED, Kind.ABORTED, Kind.VANISHED)
LOSSES = (Kind.CLOSED, Kind.SILENT)
STALLS = (Kind.JOB_STALLED, Kind.PROCESS_STALLED)
OF_ONE_PROCESS = (*PROGRAM_ENDINGS, *FAILED_STARTS, *DEATHS)


class Order(str, enum.Enum):
    """A failure's place among the job's failures."""

    UNPLACED = "unplaced"
    FIRST = "first"
    LIKELY_CAUSE = "likely-cause"
    FIRST_TO_GO = "first-to-go"  # Of a job that already stood still.
    LATER = "later"
    MAY_FOLLOW = "may-follow"
    UNKNOWN = "unknown"  # It cannot be told from another which came first.
    UNHEARD = "unheard"  # Whoever puts the job's failures in order has not said.


class Phase(str, enum.Enum):
    """How far the job had come. The values are in the report, and are public."""

    BRING_UP = "bring-up"
    BACKEND = "backend"
    RUNNING = "running"


class Who(Record):
    """A process, under the name that every host gives it."""

    rank: int
    name: str  # Such as "worker 17".
    host: Host = ""
    pid: int = 0


class Failure(Record):
    """Something that has ended a process or its start, or a stall that ends the job."""

    kind: Kind
    who: Who | None = None  # None if no process stands out, or if it has no name yet.
    error: str = ""  # The name of the exception's class.
    message: Text = ""
    location: str = ""
    fix: Text = ""
    retryable: bool = False
    status: int | None = None  # With which the process exits, if that is known.
    phase: Phase = Phase.RUNNING
    order: Order = Order.UNPLACED
    lasted: int = 0  # The seconds of a silence, a wait or a stall.
    notes: Annotated[tuple[Text, ...], MOST_NOTES] = ()  # Sentences on what else is known.
    ranks: Annotated[tuple[int, ...], MOST_RANKS] = ()  # Those to look at, if not just ``who``.
    hosts: Annotated[tuple[Host, ...], MOST_RANKS] = ()
    was_caught: bool = False  # Python prints no traceback of it.
    is_runtime_error: bool = False  # JAX's runtime raised it, as it does when a peer has gone.
    says_programs_differ: bool = False  # The TPU runtime does.
    is_halt: bool = False  # The chips have halted, or the runtime has given up on a hang.
    verdict: str = ""  # What libtpu has logged of the cause, such as "[USER]".

    @classmethod
    def of_bring_up(cls, error: BaseException, phase: Phase = Phase.BRING_UP) -> "Failure":
        """The hosts could not come together, and ``error`` says why."""
        problem = Problem.of(error)
        facts = vars(error) if isinstance(error, TpuClusterError) else {}
        ranks = facts.get("missing_ranks") or facts.get("ranks") or ()
        hosts = facts.get("missing_hosts") or facts.get("hosts") or ()
        return cls(
            Kind.BRING_UP,
            error=type(error).__name__,
            message=problem.message,
            fix=problem.fix,
            retryable=problem.retryable,
            phase=phase,
            ranks=tuple(dict.fromkeys(ranks)),
            hosts=tuple(dict.fromkeys(hosts)),
        )

    @property
    def rank(self) -> int | None:
        return self.who.rank if self.who else None

    @property
    def identity(self) -> Hashable:
        """Equal for two records of one event. A process ends only once, however that is seen."""
        is_an_end = self.kind not in (Kind.BACKEND, Kind.HOSTS_DIFFER, *STALLS)
        return self.who and self.who.name, None if is_an_end else self.kind

    @property
    def may_be_consequence(self) -> bool:
        """Whether another process's failure is known to cause this kind."""
        effects = (*LOSSES, *STALLS, Kind.ABORTED, Kind.VANISHED, Kind.BRING_UP)
        return (self.is_runtime_error or self.kind in effects) and not self.blames_program

    @property
    def blames_program(self) -> bool:
        """Whether libtpu does. The rest of its verdicts name the hardware or the network."""
        return "USER" in self.verdict.upper()

    def with_verdict(self, verdict: str) -> "Failure":
        """A verdict decides whether a retry may help."""
        judged = replace(self, verdict=verdict)
        return replace(judged, retryable=not judged.blames_program) if verdict else self

    def with_notes(self, *notes: str) -> "Failure":
        return replace(self, notes=tuple(dict.fromkeys([*self.notes, *notes]))[:MOST_NOTES])

    def cut_to_send(self) -> "Failure":
        """The same, short enough for a message."""
        return replace(
            self,
            message=fitted(self.message, LONGEST_TEXT),
            fix=fitted(self.fix, LONGEST_TEXT),
            ranks=self.ranks[:MOST_RANKS],
            hosts=self.hosts[:MOST_RANKS],
        )


def preempted(sigterm: str, status: int | None) -> Failure:
    """The program has exited after that SIGTERM."""
    return Failure(
        Kind.PREEMPTED,
        message=f"{sigterm}, as in a preemption, so the job may be unfinished.",
        fix="Launch the job again, from its last checkpoint.",
        retryable=True,
        status=status,
    )
