"""Ways to break the supervisor. Run as a module, this is `tpucluster`, broken as MUTANT says."""

import os
import signal
import sys
from collections.abc import Callable
from typing import NamedTuple

from tpucluster import _cli
from tpucluster._base.settings import Settings
from tpucluster._supervisor import follower, hub, leftovers, parent, restarts

MUTANTS = {}


class Mutant(NamedTuple):
    apply: Callable  # The supervisor and the script each call it as they start.
    invariant: str
    reaches: Callable  # Whether a scenario gets to what it breaks.


def mutant(invariant, target, *, trains_first=True, can_meet=True):
    def reaches(pod):
        is_one_kill = [blow[2:] for blow in pod.blows] == [(target, signal.SIGKILL)]
        shape = (pod.trains_first, pod.can_meet, pod.max_restarts > 0)
        is_in_time = is_one_kill and 0.1 < pod.blows[0].pause < 0.8
        return is_in_time and shape == (trains_first, can_meet, True)

    def register(apply):
        MUTANTS[apply.__name__] = Mutant(apply, invariant, reaches)

    return register


def replace(owner, name, value):
    getattr(owner, name)  # A mutant whose target is gone must not pass in silence.
    setattr(owner, name, value)


@mutant("one_attempt", "command", trains_first=False, can_meet=False)
def attempts_are_not_kept_apart():
    replace(Settings, "restart_count", 0)


@mutant("true_words", "command")
def the_hub_blames_the_next_host():
    def rank_plus_one(rank, host, member=hub.Member):
        return member((rank + 1) % 2, host)

    replace(hub, "Member", rank_plus_one)


@mutant("nothing_left", "command")
def leftovers_are_spared():
    replace(leftovers, "kill_all", lambda *_: None)


@mutant("nothing_left", "supervisor")
def the_command_outlives_its_supervisor():
    replace(parent, "_SET_PARENT_DEATH_SIGNAL", parent._SET_CHILD_SUBREAPER)
    replace(Settings, "watch", False)  # Or it would end by itself, for the loss of its peers.
    replace(follower, "KILL_GRACE", 0)  # Or they would all finish first.


@mutant("bounded", "command")
def the_hub_never_starts_the_next_attempt():
    replace(hub.Hub, "_start_next_attempt", lambda _: None)


@mutant("recovery", "command")
def a_kill_is_final():
    replace(restarts.Restarts, "obstacle", lambda *_: "it is broken")


@mutant("recovery", "command")
def a_death_is_not_told():
    replace(follower.Follower, "_tell", lambda *_: None)


if __name__ == "__main__":
    MUTANTS[os.environ["MUTANT"]].apply()
    sys.exit(_cli.main())
