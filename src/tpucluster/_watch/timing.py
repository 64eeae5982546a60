"""The watch's intervals, in seconds."""

from dataclasses import dataclass
from enum import Enum, auto

# The coordinator collects failures for this long before it decides which was first.
SETTLE = 0.05
# If process 0 has not passed a failure on by OVERDUE, it is told so. By ECHO, the process logs it.
OVERDUE = 0.2
ECHO = 0.8
# A failure waits this long for hosts that are still meeting in the background.
MEETING = 2.0
# Failures that get no line of their own are counted after COUNT, and then every RECOUNT.
COUNT = 2.0
RECOUNT = 60.0

# An exception that JAX's barrier holds in shutdown() may yet be caught. It is remarked on after
# HELD, and TPUCLUSTER_EXIT_AFTER takes it for a failure after its grace and HELD_FOR_GOOD.
HELD = 5.0
HELD_FOR_GOOD = 30.0

EARLY_FINISH = 30.0
SLOW_BACKEND = 30.0
# Hosts that never called initialize() start to meet at SLOW_BACKEND, and name the rest after this.
GATHERING = 5.0
# Once the backend has started every host is there, so they try to meet for no longer than this.
LAST_MEETING = 60.0

# When the job is ended, process 0 waits at most this long for the others to print and go.
LAST_TO_GO = 12.0

# An earlier release's command says nothing of what it wants, and is answered after this.
REQUEST = 0.2


def survey(count: int) -> float:
    """How long the processes have to say where they are."""
    return min(1.0 + count / 25_000, 1.5)


def survey_result(count: int) -> float:
    """How long a process waits for a survey's result, whose cost grows with the job."""
    return 2.3 + min(count / 4000, 7.5)


def status(count: int) -> float:
    """How long `tpucluster status` waits for a process here."""
    return survey_result(count) + 0.2


def reuse(count: int) -> float:
    """How long a survey's result serves, so that a whole pod that asks at once costs one."""
    return min(count / 1000, 3.0)


@dataclass(frozen=True)
class Limits:
    """What the variables and JAX's own time-outs set for one job, and what follows from them."""

    exit_after: float | None = None
    stall_warn: float | None = None
    stall_exit: float | None = None
    heartbeat: float = 100.0  # After this much silence from a process, JAX aborts the rest.
    barrier: float = 300.0  # And after one has waited this long in shutdown().
    has_barrier: bool = True  # Without initialize(), JAX neither holds nor aborts a process.
    on_tpu: bool = False

    @property
    def looks_for_stalls(self) -> bool:
        return self.stall_warn is not None or self.stall_exit is not None

    @property
    def host_gone(self) -> int:
        """When the kernel may end a silent connection, which cannot be dialled again.

        It counts from the last packet, and a retransmission can come twice as late as the cut ends.
        """
        return int(2 * self.heartbeat) + 60

    @property
    def probe(self) -> float:
        """While some process waits, the coordinator asks this often whether all are there."""
        return min(30.0, 0.3 * self.heartbeat)

    @property
    def patience(self) -> float:
        """For an answer to that."""
        return self.probe / 2

    @property
    def still(self) -> float:
        """A process tells the coordinator once it has stood still for this long."""
        halves = (each / 2 for each in (self.stall_warn, self.stall_exit) if each)
        return min([self.probe, *halves])

    @property
    def tick(self) -> float:
        """How often a process looks at itself while it seems not to move."""
        return max(0.05, min(1.0, self.still / 4))

    @property
    def idle(self) -> float:
        """Its threads are not looked at within this long of a computation."""
        return max(self.tick, self.still / 3)

    @property
    def rest(self) -> float:
        """How long the watch sleeps in a process that computes: 20 s by default."""
        return 2 * self.idle


class Timer(Enum):
    # The coordinator's, for failures and surveys.
    SETTLE = auto()
    COUNT = auto()
    END = auto()
    EARLY_FINISH = auto()
    SURVEY = auto()
    LAST_ANSWERS = auto()
    STALE = auto()
    # The coordinator's, for stalls.
    PROBE = auto()
    PROBE_ANSWERS = auto()
    SILENCE = auto()
    STALL_WARN = auto()
    STALL_EXIT = auto()
    HELD_OFF = auto()
    PICTURE = auto()
    # Every process's.
    OVERDUE = auto()
    ECHO = auto()
    HELD = auto()
    HELD_FOR_GOOD = auto()
    SILENT_COORDINATOR = auto()
    SLOW_BACKEND = auto()  # To the coordinator, it is the purpose of a survey.
    BACKEND_ANSWER = auto()
    STATUS_REQUEST = auto()
    STATUS_ANSWER = auto()


class Timers:
    """Named moments, for a state machine that is told the time."""

    def __init__(self) -> None:
        self._due: dict[Timer, float] = {}

    @property
    def next_due(self) -> float | None:
        return min(self._due.values(), default=None)

    def start(self, name: Timer, due: float) -> None:
        """One that is running already can only be brought forward."""
        self._due[name] = min(due, self._due.get(name, due))

    def is_running(self, name: Timer) -> bool:
        return name in self._due

    def cancel(self, name: Timer) -> None:
        self._due.pop(name, None)

    def is_due(self, name: Timer, now: float) -> bool:
        """True once."""
        return self._due.get(name, now + 1) <= now and self._due.pop(name) is not None
