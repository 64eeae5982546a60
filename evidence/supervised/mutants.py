"""Ways to break the supervisor. Run as a module, this is `tpucluster`, broken as MUTANT says."""

import dataclasses
import os
import signal
import sys
from collections.abc import Callable
from typing import NamedTuple

from tpucluster import _cli
from tpucluster._base.settings import Settings
from tpucluster._failure.failure import Who
from tpucluster._supervisor import (
    attempt,
    certain_end,
    deaths,
    hub,
    inquiry,
    leftovers,
    parent,
    restarts,
)
from tpucluster._watch.process.driver import ProcessLoop

MUTANTS = {}
KILL = ("script", signal.SIGKILL)


class Mutant(NamedTuple):
    apply: Callable  # The supervisor and the script each call it as they start.
    invariant: str
    reaches: Callable  # Whether a scenario gets to what it breaks.


def mutant(invariant, *blows, **shape):
    shape = {"trains_first": True, "can_meet": True, "max_restarts": 1, **shape}

    def reaches(pod):
        is_in_time = 0.02 < sum(blow.pause for blow in pod.blows) < 0.5
        hits_each_once = len({blow.host for blow in pod.blows}) == len(blows)
        is_alike = shape.items() <= pod._asdict().items()
        return is_in_time and is_alike and hits_each_once and blows == kinds_in(pod)

    def register(apply):
        MUTANTS[apply.__name__] = Mutant(apply, invariant, reaches)

    return register


def kinds_in(pod):
    return tuple(blow[2:] for blow in pod.blows)


def replace(owner, name, value):
    getattr(owner, name)  # A mutant whose target is gone must not pass in silence.
    setattr(owner, name, value)


@mutant("one_attempt", KILL, trains_first=False, can_meet=False)
def attempts_are_not_kept_apart():
    replace(Settings, "restart_count", 0)


@mutant("true_words", KILL)
def the_hub_blames_the_next_host():
    def named(_, failure, teller):
        rank = int(not teller.who.rank)
        return dataclasses.replace(failure, who=Who(rank, f"worker {rank}", "vm"))

    replace(hub.Hub, "_named", named)


@mutant("one_account", KILL)
def the_watch_gives_its_own_account():
    replace(ProcessLoop, "_link_to_supervisor", lambda _: None)


@mutant("one_account", KILL, max_restarts=0)
def a_death_is_not_passed_on():
    def settle(self, now, original=inquiry.Inquiry.settle):
        original(self, now)
        self._members.outbox[:] = self._members.outbox[1:]

    replace(inquiry.Inquiry, "settle", settle)


@mutant("true_account", ("host", signal.SIGSTOP), max_restarts=0)
def nobody_looks_for_a_silent_host():
    replace(deaths, "may_follow_silence", lambda _: False)


@mutant("no_work_lost", ("host", signal.SIGTERM), KILL, max_restarts=0)
def a_preempted_host_is_ended_like_the_rest():
    replace(attempt.Attempt, "signal_came", lambda *_, **__: None)


@mutant("no_work_lost", KILL, max_restarts=0)
def leftovers_are_ended_for_no_restart():
    replace(leftovers, "end_chip_holders", leftovers.end_all)


@mutant("nothing_left", KILL)
def leftovers_are_spared():
    replace(leftovers, "end_all", lambda *_: None)


@mutant("nothing_left", ("supervisor", signal.SIGKILL), is_in_shell=False)
def the_command_outlives_its_supervisor():
    replace(parent, "_SET_PARENT_DEATH_SIGNAL", parent._SET_CHILD_SUBREAPER)
    replace(Settings, "watch", False)  # Or it would end by itself, for the loss of its peers.
    replace(certain_end, "OWN_TIME", 0)  # Or they would all finish first.


@mutant("bounded", KILL)
def the_hub_never_starts_the_next_attempt():
    replace(hub.Hub, "_proceed", lambda *_: None)


@mutant("recovery", KILL)
def a_kill_is_final():
    replace(restarts.Restarts, "obstacle", lambda *_: "it is broken")


if __name__ == "__main__":
    MUTANTS[os.environ["MUTANT"]].apply()
    sys.exit(_cli.main())
