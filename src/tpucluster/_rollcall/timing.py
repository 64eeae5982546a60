"""The roll call's intervals, in seconds. Those that cost process 0 work grow with the pod."""

# Process 0 stays this long after a conflict, to tell the hosts that are still on their way.
LINGER = 5.0
# At a deadline, process 0 takes this long to finish a roll call that has everyone...
LAST_CHANCE = 0.5
# ...and so a peer waits this long for the answer to its Leave.
LEAVE_GRACE = 1.25

# Peers that were started this long after process 0 began to wait may belong to a second launch,
# whose own process 0 then gets RIVAL_PAUSE to show up, or TWIN_PAUSE while it is seen starting.
SECOND_LAUNCH_GAP = 5.0
RIVAL_PAUSE = 3.0
TWIN_PAUSE = 10.0
TWIN_RECHECK = 0.25


def heartbeat(count: int) -> float:
    return 2.0 + count / 1000


def answer(count: int) -> float:
    """How long a peer has to answer a ping. Dropping a slow one is safe: it dials again."""
    return 3.0 + count / 1000


def silence(count: int) -> float:
    """After this long without a word from process 0, a peer dials again."""
    return 2 * heartbeat(count) + answer(count)


def redial(count: int, waited: float) -> float:
    """Quick at first, and never more than a few thousand dials a second from the whole pod."""
    return max(count / 2500, min(0.008 + waited / 100, 0.15))
