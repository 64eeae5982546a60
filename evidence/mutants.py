"""Breaks tpucluster in several ways, and checks that the chaos run notices each.

A mutant is a function that each light host calls before it starts. Arguments name those to run.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from dataclasses import replace

from evidence import ROOT
from tpucluster._detect import slices
from tpucluster._metadata.connection import Connection
from tpucluster._metadata.key_read import KeyRead
from tpucluster._net import sockets
from tpucluster._net.loop import SocketLoop
from tpucluster._rollcall import channel, copies
from tpucluster._rollcall.guard import RankGuard
from tpucluster._rollcall.peer import Peer, Unreachable
from tpucluster._rollcall.roster import Roster
from tpucluster._rollcall.server import Server
from tpucluster._settings import Settings, Sourced
from tpucluster._watch.hub import Hub
from tpucluster._watch.messages import Bye
from tpucluster._watch.witness import Witness

MUTANTS = {}


def mutant(function):
    MUTANTS[function.__name__] = function


def wrap(owner, name, change):
    """Send calls of ``owner.name`` to ``change(original, ...)``."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: change(original, *args, **kwargs))


@mutant
def the_rank_ignores_the_slice():
    slices.SliceResolver.slice_id.func = lambda _: Sourced(0, "default")


@mutant
def an_error_page_passes_for_tpu_env():
    wrap(slices, "parse_tpu_env", lambda parse, text: {} if "<html>" in text else parse(text))


@mutant
def a_503_is_not_retried():
    def interpret(original, read, reply):
        return original(read, reply._replace(status=418) if reply.status == 503 else reply)

    wrap(KeyRead, "interpret", interpret)


@mutant
def a_foreign_exception_escapes():
    wrap(Connection, "_diagnose", lambda _, connection, error, seconds: error)


@mutant
def metadata_ignores_its_deadline():
    wrap(
        slices,
        "MetadataClient",
        lambda client, _: client(Settings({**os.environ, "TPUCLUSTER_METADATA_DEADLINE": "60"})),
    )


@mutant
def peers_are_released_too_early():
    wrap(Server, "__init__", lambda init, *args: init(*args[:-1], lambda: True))


@mutant
def versions_are_not_compared():
    wrap(Roster, "disagreement", lambda original, *args: original(*args).replace("version", ""))


@mutant
def a_peer_does_not_rejoin_a_restarted_process_0():
    def disconnected(original, peer, *args):
        return peer.finish(Unreachable()) if peer.welcome else original(peer, *args)

    wrap(Peer, "disconnected", disconnected)


@mutant
def a_thread_is_left_behind():
    def stop(original, *args, **kwargs):
        threading.Thread(target=time.sleep, args=[9], daemon=True).start()
        original(*args, **kwargs)

    wrap(SocketLoop, "stop", stop)


@mutant
def a_socket_is_left_behind():
    wrap(channel, "_converse", lambda original, *args: socket.socket().detach() and original(*args))


@mutant
def a_forked_child_keeps_the_sockets():
    wrap(sockets, "track", lambda _, closable: closable)


@mutant
def copies_are_not_looked_for():
    wrap(copies, "younger_copy", lambda *_: None)


@mutant
def a_leftover_does_not_give_way():
    wrap(RankGuard, "successor", lambda *_: None)


@mutant
def a_goodbye_is_taken_for_lost_contact():
    def received(original, witness, message, now):
        return None if isinstance(message, Bye) else original(witness, message, now)

    wrap(Witness, "received", received)


@mutant
def a_lost_host_goes_unreported():
    wrap(Hub, "_lose", lambda *_: None)


@mutant
def process_0_is_blamed_for_every_failure():
    wrap(
        Hub,
        "_fail",
        lambda original, hub, failure, now: original(hub, replace(failure, rank=0), now),
    )


def first_failure(name):
    command = [
        "timeout",
        "900",
        sys.executable,
        "-m",
        "evidence.chaos",
        "--runs=300",
        f"--mutant={name}",
    ]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(command, cwd=ROOT, start_new_session=True, **output) as run:
        try:
            return next((line.strip() for line in run.stdout if line.startswith("FAILED")), None)
        finally:
            os.killpg(run.pid, signal.SIGKILL)  # The other broken pods could take minutes to end.


def main():
    missed = 0
    for name in sys.argv[1:] or MUTANTS:
        failure = first_failure(name)
        missed += failure is None
        print(f"{name}: {(failure or 'NOT NOTICED')[:130]}", flush=True)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
