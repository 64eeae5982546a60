"""The watch's intervals, in seconds."""

# The hub collects failures for this long before it decides which was first.
SETTLE = 0.05
# If process 0 has not passed a failure on by OVERDUE, it is told so. By ECHO, the process logs it.
OVERDUE = 0.2
ECHO = 0.8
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

# The kernel ends a connection to a host that has been gone this long. JAX's own limit is 100 s.
HOST_GONE = 60
# When the job is ended, process 0 waits at most this long for the others to print and go.
LAST_TO_GO = 12.0

# `tpucluster status` waits this long for a process here, which waits a little less for process 0.
STATUS = 2.5
HUB_ANSWER = 2.3


def survey(count: int) -> float:
    """How long the processes have to say where they are."""
    return min(1.0 + count / 25_000, 1.5)


class Timers:
    """Named moments, for a state machine that is told the time."""

    def __init__(self) -> None:
        self._due: dict[str, float] = {}

    @property
    def next_due(self) -> float | None:
        return min(self._due.values(), default=None)

    def start(self, name: str, due: float) -> None:
        """One that is running already can only be brought forward."""
        self._due[name] = min(due, self._due.get(name, due))

    def cancel(self, name: str) -> None:
        self._due.pop(name, None)

    def is_due(self, name: str, now: float) -> bool:
        """True once."""
        return self._due.get(name, now + 1) <= now and self._due.pop(name) is not None
