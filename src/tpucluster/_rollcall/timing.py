"""The roll call's intervals, in seconds. Those that cost process 0 work grow with the pod."""

# Process 0 stays this long after a conflict, to tell the hosts that are still on their way.
LINGER = 5.0
# At a deadline, process 0 takes this long to finish a roll call that has everyone...
LAST_CHANCE = 0.5
# ...and so a peer waits this long for the answer to its Leave.
LEAVE_GRACE = 1.25
# After shutdown() and a second initialize(), process 0's last service may outlive its peers'.
OLD_SERVICE = 3.0

# Peers that were started this long after process 0 began to wait may belong to a second launch,
# whose own process 0 then gets SECOND_LAUNCH_PAUSE to show up, or
# COPY_PAUSE while it is seen starting.
SECOND_LAUNCH_GAP = 5.0
SECOND_LAUNCH_PAUSE = 3.0
COPY_PAUSE = 10.0
COPY_RECHECK = 0.25


def heartbeat(count: int) -> float:
    return 2.0 + count / 1000


def answer(count: int) -> float:
    """How long a peer has to answer a ping. Dropping a slow one is safe: it dials again."""
    return 3.0 + count / 1000


def silence(count: int) -> float:
    """After this long without a word from process 0, a peer dials again."""
    return 2 * heartbeat(count) + answer(count)


def redial(count: int, waited: float, reason: str) -> float:
    """Quick at first, and never more than a few thousand dials a second from the whole pod."""
    floor = {"dns": 0.5, "unresponsive": 0.25}.get(reason, 0)
    return max(floor, count / 2500, min(0.008 + waited / 100, 0.15))
