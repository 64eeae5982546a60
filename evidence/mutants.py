"""Breaks tpucluster in several ways, and checks that each breaks the invariant that it names.

Each mutant plays the first few chaos pods that reach what it breaks. As a control, the unbroken
code must first pass all of those, as many at a time. Arguments name the mutants to run.
"""

import itertools
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from evidence import ROOT
from evidence.chaos.scenario import generate
from tpucluster._base.settings import Settings
from tpucluster._base.sourced import Sourced
from tpucluster._bringup.rollcall import dialling, guard
from tpucluster._bringup.rollcall.guard import RankGuard
from tpucluster._bringup.rollcall.messages import ConflictKind
from tpucluster._bringup.rollcall.peer import Peer, Unreachable
from tpucluster._bringup.rollcall.roster import Roster
from tpucluster._bringup.rollcall.server import RollCallLoop
from tpucluster._detect import metadata, parsers, resolver
from tpucluster._detect.metadata import Connection, KeyRead
from tpucluster._failure.failure import Who
from tpucluster._net import sockets
from tpucluster._net.socket_loop import SocketLoop
from tpucluster._watch.coordinator.machine import CoordinatorWatch
from tpucluster._watch.coordinator.silence import Silence
from tpucluster._watch.exit import leaving, shell
from tpucluster._watch.messages import Activity, Bye
from tpucluster._watch.process.machine import ProcessWatch
from tpucluster._watch.process.movement import Meter
from tpucluster._watch.process.stillness import Movement

MUTANTS = {}
FIRST_HOST = Who(0, "worker 0")
PODS = 6  # Which is as many as the chaos run plays at a time.


class Mutant(NamedTuple):
    apply: Callable  # Each light host calls it before it starts.
    invariant: str
    reaches: Callable
    is_unconnected: bool

    @property
    def seeds(self):
        pods = ((seed, generate(seed)) for seed in range(10**5))
        alike = ((seed, pod) for seed, pod in pods if pod.is_unconnected == self.is_unconnected)
        return [*itertools.islice((seed for seed, pod in alike if self.reaches(pod)), PODS)]


def mutant(invariant, reaches=lambda pod: not pod.blocker, *, is_unconnected=False):
    def register(function):
        MUTANTS[function.__name__] = Mutant(function, invariant, reaches, is_unconnected)

    return register


def meets(*mishaps):
    return lambda pod: pod.mishap in mishaps and not pod.blocker


def has_fault(kind):
    def reaches(pod):
        faults = (f for f in pod.faults.values() if f.kind == kind and f.count)
        hit = any(fault.key == "tpu-env" for fault in faults)
        return hit and not pod.blocker and not pod.restarts and pod.environment == "gce-multislice"

    return reaches


def forks_while_connected(pod):
    """The victim forks early in its bring-up, so nothing may hold its connection up."""
    if not (meets("kill", "abrupt")(pod) and pod.forks) or pod.restarts or pod.leftovers:
        return False
    return pod.starts[pod.victim] > pod.starts[0] + 0.2


def wrap(owner, name, change):
    """Send calls of ``owner.name`` to ``change(original, ...)``."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: change(original, *args, **kwargs))


@mutant("connects", lambda pod: not pod.blocker and pod.slices > 1)
def the_rank_ignores_the_slice():
    resolver.Resolver.slice_id.func = lambda _: Sourced(0, "default")


@mutant("connects", has_fault(200))
def an_error_page_passes_for_tpu_env():
    wrap(parsers, "parse_tpu_env", lambda parse, text: {} if "<html>" in text else parse(text))


@mutant("connects", has_fault(503))
def a_503_is_not_retried():
    def interpret(original, read, reply):
        return original(read, reply._replace(status=418) if reply.status == 503 else reply)

    wrap(KeyRead, "interpret", interpret)


@mutant("own-errors", has_fault("reset"))
def a_foreign_exception_escapes():
    wrap(Connection, "_diagnose", lambda _, connection, error, seconds: error)


@mutant("in-time", lambda pod: pod.blocker == "outage")
def metadata_ignores_its_deadline():
    wrap(
        metadata,
        "MetadataClient",
        lambda client, _, limit: client(
            Settings({**os.environ, "TPUCLUSTER_METADATA_DEADLINE": "60"}), limit
        ),
    )


@mutant("own-errors")
def peers_are_released_too_early():
    wrap(RollCallLoop, "__init__", lambda init, *args: init(*args[:-1], lambda: True))


@mutant("raises", lambda pod: pod.blocker == "version")
def versions_are_not_compared():
    def disagreement(original, *args):
        return None if original(*args) is ConflictKind.VERSION else original(*args)

    wrap(Roster, "disagreement", disagreement)


@mutant("connects", lambda pod: not pod.blocker and pod.restarts.get(0, 0) > pod.starts[0] + 0.2)
def a_peer_does_not_rejoin_a_restarted_process_0():
    def disconnected(original, peer, *args):
        return peer.finish(Unreachable()) if peer.welcome else original(peer, *args)

    wrap(Peer, "disconnected", disconnected)


@mutant("no-leak", meets(None))
def a_thread_is_left_behind():
    def stop(original, *args, **kwargs):
        threading.Thread(target=time.sleep, args=[9], daemon=True).start()
        original(*args, **kwargs)

    wrap(SocketLoop, "stop", stop)


@mutant("no-leak", meets(None))
def a_socket_is_left_behind():
    wrap(
        dialling, "_converse", lambda original, *args: socket.socket().detach() and original(*args)
    )


@mutant("first-failure", forks_while_connected)
def a_forked_child_keeps_the_sockets():
    wrap(sockets, "track", lambda _, closable: closable)


@mutant("one-launch", lambda pod: pod.leftovers and not pod.has_run_id)
def copies_are_not_looked_for():
    wrap(guard, "younger_copy", lambda *_: None)


@mutant("one-launch", lambda pod: pod.leftovers and 0 not in pod.leftovers)
def a_leftover_does_not_give_way():
    wrap(RankGuard, "successor", lambda *_: None)


@mutant("healthy", lambda pod: pod.is_0_gone_first)
def a_goodbye_is_taken_for_lost_contact():
    def received(original, watch, message, now):
        return None if isinstance(message, Bye) else original(watch, message, now)

    wrap(ProcessWatch, "received", received)


@mutant("first-failure", lambda pod: meets("kill")(pod) and pod.victim)
def a_lost_host_goes_unreported():
    wrap(CoordinatorWatch, "_lose", lambda *_, **__: None)


@mutant("first-failure", lambda pod: meets("raise")(pod) and pod.victim)
def process_0_is_blamed_for_every_failure():
    wrap(
        CoordinatorWatch,
        "_fail",
        lambda original, watch, failure, now: original(
            watch, replace(failure, who=FIRST_HOST), now
        ),
    )


@mutant("first-failure", meets("exit"))
def an_exit_passes_for_a_finish():
    def describe(original, error, *args, **kwargs):
        is_exit = isinstance(error, SystemExit)
        return None if is_exit else original(error, *args, **kwargs)

    wrap(shell, "describe", describe)


@mutant("status", meets("exit"))
def the_culprit_loses_its_own_status():
    wrap(leaving, "exit_now", lambda original, status, **how: original(min(status, 1), **how))


@mutant("healthy", meets("caught"))
def an_exception_in_hand_is_a_failure():
    def shutting_down(original, watch, in_hand, now, **options):
        return watch.failed(in_hand, now) if in_hand else original(watch, None, now, **options)

    wrap(ProcessWatch, "shutting_down", shutting_down)


@mutant("moving", meets("long run"))
def movement_goes_unseen():
    wrap(Meter, "look", lambda *_: Movement(Activity.BUSY, 0, 0))


@mutant("remark", meets("stall"))
def a_stall_goes_unseen():
    wrap(Meter, "look", lambda _, meter, now: Movement(Activity.BUSY, now, now))


@mutant("remark", lambda pod: meets("freeze")(pod) and pod.victim)
def silence_goes_unnamed():
    wrap(Silence, "_name", lambda *_: None)


@mutant("first-failure", meets("raise"), is_unconnected=True)
def a_script_without_initialize_is_not_hooked():
    wrap(shell.ExitShell, "watch_began", lambda *_, **__: None)


def first_violation(seeds, invariant="", *options):
    """The first line about that invariant, or about any."""
    chaos = [sys.executable, "-m", "evidence.chaos", *options, "--seeds", *map(str, seeds)]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(
        ["timeout", "900", *chaos], cwd=ROOT, start_new_session=True, **output
    ) as run:
        try:
            line = ""
            for line in run.stdout:
                if line.startswith("FAILED") and f"[{invariant}" in line:
                    return line.strip()
            assert line.startswith(f"{len(seeds)} pods"), "the chaos run broke off"
            return None
        finally:
            os.killpg(run.pid, signal.SIGKILL)  # The other broken pods could take minutes to end.


def main():
    chosen = {name: MUTANTS[name] for name in sys.argv[1:] or MUTANTS}
    seeds = sorted({seed for each in chosen.values() for seed in each.seeds})
    violation = first_violation(seeds)
    print(f"control, {len(seeds)} pods: {violation or 'no violation'}", flush=True)
    if violation:
        return 1
    missed = 0
    for name, each in chosen.items():
        violation = first_violation(each.seeds, f"{each.invariant}]", f"--mutant={name}")
        missed += violation is None
        print(f"{name}: {(violation or f'DOES NOT BREAK {each.invariant}')[:130]}", flush=True)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
