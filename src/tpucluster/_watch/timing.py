"""The watch's intervals, in seconds."""

# The hub collects failures for this long before it decides which was first.
SETTLE = 0.05
# A process whose own failure process 0 has not passed on by then logs it by itself.
ECHO = 0.8
# Failures that get no line of their own are counted after COUNT, and then every RECOUNT.
COUNT = 2.0
RECOUNT = 60.0

EARLY_FINISH = 30.0
SLOW_BACKEND = 30.0
# Hosts that never called initialize() start to meet at SLOW_BACKEND, and name the rest after this.
GATHERING = 5.0

# The kernel ends a connection to a host that has been gone this long. JAX's own limit is 100 s.
HOST_GONE = 60
# When the job is ended, process 0 waits at most this long for the others to go.
LAST_TO_GO = 5.0

# `tpucluster status` waits this long for a process here, which waits a little less for process 0.
STATUS = 2.5
HUB_ANSWER = 2.3


def survey(count: int) -> float:
    """How long the processes have to say where they are."""
    return min(1.0 + count / 25_000, 1.5)
