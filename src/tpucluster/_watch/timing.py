"""The watch's intervals, in seconds."""

from dataclasses import dataclass

# The coordinator collects failures for this long before it decides which was first.
SETTLE = 0.05
# A finish counts as earlier than a failure if it was read this long before.
CLEARLY_EARLIER = 1.0
# If process 0 has not passed a process's own failure on by then, the process logs it.
ECHO = 0.8
# And this long for the supervisors' verdict on a failure, which may involve a silent host.
VERDICT = 10.0
# A failure waits this long for hosts that are still meeting in the background.
MEETING = 2.0
# Failures that get no line of their own are counted after COUNT, and then every RECOUNT.
COUNT = 2.0
RECOUNT = 60.0
# A difference between hosts waits this long for the rest to import the file or the package.
LATE_IMPORTS = 5.0
# Imports come early, so the looks for them do too. The pause doubles from the first to the longest.
FIRST_IMPORT_PAUSE = 0.1
LONGEST_IMPORT_PAUSE = 10.0

# Before programs are compared, the other hosts have this long to come to a halt too. Each then has
# this long to read its programs, and a few have this long to send their ledgers.
HALTS = 1.0
BODIES = 1.0
LEDGERS = 1.0
# After a halt, a process stays at most this long for the result.
PROGRAMS = 4.8

# These waits are remarked on once they have lasted that long.
EXCEPTION_IN_SHUTDOWN = 5.0
EARLY_FINISH = 30.0
# When the job is ended, process 0 waits at most this long for the others to print, flush and go.
LAST_TO_GO = 18.0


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
    """How long an answer to `status` serves, so that a whole pod that asks at once costs one."""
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

    @property
    def looks_for_stalls(self) -> bool:
        return self.stall_warn is not None or self.stall_exit is not None

    @property
    def stall_remark(self) -> float | None:
        """When a stall is remarked on: well before TPUCLUSTER_STALL_EXIT would end it."""
        half_of_exit = self.stall_exit and self.stall_exit / 2
        return min(filter(None, [self.stall_warn, half_of_exit]), default=None)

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
        return min(self.probe, self.stall_remark / 2) if self.stall_remark else self.probe

    @property
    def tick(self) -> float:
        """How often a process looks at itself while it seems not to move."""
        return max(0.05, min(1.0, self.still / 4))

    @property
    def idle(self) -> float:
        """Its CPU time and transfers are not read within this long of a computation."""
        return max(self.tick, self.still / 3)

    @property
    def rest(self) -> float:
        """How long the watch sleeps in a process that computes: 20 s by default."""
        return 2 * self.idle
