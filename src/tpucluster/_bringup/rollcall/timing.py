"""The roll call's intervals, in seconds. Those that cost process 0 work grow with the pod."""

# Process 0 stays this long after a conflict, to tell the hosts that are still on their way.
LINGER = 5.0
# At a deadline, process 0 takes this long to finish a roll call that has everyone...
LAST_CHANCE = 0.5
# ...and so a peer waits this long for the answer to its Leave.
LEAVE_GRACE = 1.25
# After shutdown() and a second initialize(), process 0's last service may outlive its peers'.
OLD_SERVICE = 3.0

# A live roll call answers a Hello well within this.
PROMPT_ANSWER = 1.0
# The kernel ends a connection to a host that has been gone this long.
HOST_GONE = 20
# When ranks were given, a wait this long is worth a look at the host list.
LIST_LOOK_UP = 1.5

# A process that starts this long after another, or after that one began to wait, may be of a later
# launch. It gives the holder of its rank RANK_GRACE to go, and looks at a copy every RECHECK.
LAUNCH_SPREAD = 1.0
RANK_GRACE = 2.0
RECHECK = 0.2
# On a busy host, an earlier process 0 may take this long to read that its rank is claimed.
SLOW_HOLDER = 15.0
# /proc rounds a start time down to 10 ms, and ages travel as whole milliseconds.
START_TIME_ERROR = 0.02


def hold_for_copy(left: float, *, is_relaunch: bool) -> float:
    """How long to wait for a copy of this program, which may never connect, with ``left`` to go."""
    return max(left - 5, left / 2) if is_relaunch else min(60.0, left / 2)


def heartbeat(count: int) -> float:
    return 2.0 + count / 1000


def answer(count: int) -> float:
    """The time for a pong. A slower peer is named as silent, and loses a disputed rank."""
    return 3.0 + count / 1000


def greeting(count: int) -> float:
    """After this long without a welcome, a peer dials again."""
    return 2 * heartbeat(count) + answer(count)


def redial(count: int, waited: float, *, is_nobody_there: bool) -> float:
    """The pause before a dial: short at first, and longer in a large pod, to spare process 0."""
    floor = 0 if is_nobody_there else 0.25
    return max(floor, count / 2500, min(0.005 + waited / 100, 0.15))
