"""Process 0's cost with thousands of light peers. Run as a module, this is process 0."""

import functools
import json
import os
import select
import selectors
import socket
import subprocess
import sys
import time

from evidence import ROOT
from tpucluster._base.deadline import Deadline
from tpucluster._base.settings import Settings
from tpucluster._bringup.rollcall import messages
from tpucluster._bringup.rollcall.meeting import JobMeeting
from tpucluster._bringup.rollcall.plan import make_plan
from tpucluster._compare import messages as comparison
from tpucluster._compare.inventory import Contents
from tpucluster._detect.resolver import Resolver
from tpucluster._failure.failure import Failure, Kind
from tpucluster._net import file_limit, wire
from tpucluster._net.file_limit import make_room_for
from tpucluster._net.sockets import reserve_port
from tpucluster._watch import messages as watch
from tpucluster._watch.computations import Runtime, note_computation
from tpucluster._watch.observers import JobObserver
from tpucluster._watch.programs import messages as programs
from tpucluster._watch.programs.ledger import digest_of
from tpucluster._watch.sampling import messages as sampling

SECONDS = 120
IDLE_SECONDS = 40
STALL_WARN = 300
FRAMES = tuple(watch.Frame(f"ours/{name}.py", 88, name) for name in ("train", "loop", "step"))
SNAPSHOT = watch.Snapshot(
    "train.py:88",
    (watch.Stack("MainThread", FRAMES, "waiting in JAX"), watch.Stack("prefetch", FRAMES[:2])),
)


PROFILE = wire.encode(sampling.Profile((sampling.Share("train.py:88", "step", 100),)))
ODD_PEER = 100  # By its descriptor.


def process_0(port, count):
    """Prints its usage at the start, and for each line of input.

    That is its CPU seconds, its peak MiB, and the CPU seconds of all threads but the script's.
    """

    def show():
        own, cpu = time.thread_time(), time.process_time()
        with open("/proc/self/status") as status:
            peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
        print(json.dumps([cpu, peak / 1024, cpu - own]), flush=True)

    # There is no JAX here, so one file for each peer is room enough for the watch.
    file_limit.make_room_for = lambda count: make_room_for(count) or True
    values = {"coordinator_address": f"127.0.0.1:{port}", "num_processes": count, "process_id": 0}
    plan = make_plan(
        Resolver(Settings({}), {**values, "coordinator_bind_address": None}), SECONDS, watch=True
    )
    show()
    settings = Settings({"TPUCLUSTER_WATCH": "1", "TPUCLUSTER_STALL_WARN": str(STALL_WARN)})
    observer, meeting = JobObserver(settings, Runtime(), {}), JobMeeting(plan)
    observer.attending(meeting)
    meeting.join()
    observer.released(meeting)
    while True:
        note_computation()  # As each step of a working process does.
        if select.select([0], [], [], 5)[0]:
            if not os.read(0, 1):
                return
            show()


def measure(peers, then=lambda *_: {}, *, all_differ=False):
    """The roll call's CPU seconds and peak MiB, and the figures that ``then`` gives."""
    make_room_for(peers)
    with reserve_port() as reservation, selectors.DefaultSelector() as selector:
        port = reservation.getsockname()[1]
        command = [sys.executable, "-m", __name__, str(port), str(peers + 1)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, cwd=ROOT, bufsize=0, **pipes) as child:

            def usage():
                child.stdin.write(b"\n")
                return json.loads(child.stdout.readline())

            try:
                began = json.loads(child.stdout.readline())[0]
                attend(selector, port, peers, all_differ)
                cpu, mebibytes, _ = usage()
                figures = {"cpu": cpu - began, "mebibytes": mebibytes}
                return figures | then(selector, port, usage)
            finally:
                child.kill()
                for key in list(selector.get_map().values()):
                    key.fileobj.close()


def measure_watch(selector, port, usage):
    time.sleep(1)
    before = usage()[2]
    time.sleep(IDLE_SECONDS)
    idle = (usage()[2] - before) / IDLE_SECONDS
    assert not selector.select(0), "a working job has sent something"
    clock, peers = Deadline(SECONDS), len(selector.get_map())
    command = [sys.executable, "-m", "tpucluster", "status", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as status:
        asked, output = 0, select.poll()
        output.register(status.stdout, select.POLLIN)
        while asked < 2 * peers:
            asked += serve(selector, clock, watch.Where | programs.SendLedgerDigest)
        serve_until(selector, clock, lambda: output.poll(0))
        jobs = json.loads(status.communicate(timeout=SECONDS)[0])["jobs"]
    status_seconds = clock.elapsed()
    (job,) = [job for job in jobs if job["coordinator_address"].endswith(f":{port}")]
    assert sum(process["location"] == "train.py:88" for process in job["processes"]) == peers
    stall_seconds = time_stall(selector)
    culprit = next(iter(selector.get_map().values())).fileobj
    clock, told = Deadline(SECONDS), 0
    culprit.sendall(wire.encode(Failure(Kind.RAISED, error="ValueError")))
    while told < peers:
        told += serve(selector, clock, Failure)
    return {
        "idle": idle,
        "status": status_seconds,
        "stall": stall_seconds,
        "failure": clock.elapsed(),
        "peak": usage()[1],
    }


def measure_halt(selector, port, usage):
    """The seconds of a sample beyond its length, and from a halt until all know the odd program."""
    peers = [key.fileobj for key in selector.get_map().values()]
    clock = Deadline(SECONDS)
    command = [sys.executable, "-m", "tpucluster", "status", "--sample", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as status:
        serve_until(selector, clock, lambda: status.poll() is not None)
        assert b"12500 processes: 100% in" in status.stdout.read()
    sample = clock.elapsed() - 1
    clock, told = Deadline(SECONDS), 0
    for peer in peers:
        peer.sendall(wire.encode(Failure(Kind.RAISED, error="ValueError", is_halt=True)))
    while told < len(peers):
        told += serve(selector, clock, programs.ProgramsCompared)
    return {"sample": sample, "halt": clock.elapsed()}


def serve_until(selector, deadline, condition):
    while not condition():
        serve(selector, deadline, (), seconds=0.01)


@functools.cache
def ledger_of(is_odd):
    """As large as one may be."""
    names = [f"step_{n}" for n in range(programs.MOST_PROGRAMS)]
    known = [programs.Program(name, "", "float32[8, 128];" * 20) for name in names]
    known[-1] = programs.Program(names[-1], str(is_odd), f"float32[{21 + 6 * is_odd}]")
    latest = (0,) * programs.MOST_LAUNCHES
    return programs.Ledger(tuple(known), tuple((name, 1000) for name in names), latest)


@functools.cache
def ledger_digest(is_odd, number):
    return wire.encode(digest_of(ledger_of(is_odd), number))


def time_stall(selector):
    """The seconds from the threshold until every peer has the remark."""
    lead, told = 8, 0
    clock = Deadline(SECONDS)
    for key in selector.get_map().values():
        key.fileobj.sendall(wire.encode(watch.NotMoving((STALL_WARN - lead) * 1000)))
    while told < len(selector.get_map()):
        told += serve(selector, clock, watch.Remark)
    assert clock.elapsed() > lead
    return clock.elapsed() - lead


def measure_status_everywhere(selector, port, usage, *, is_brief):
    """Every peer asks at once, and one fails when the first answer comes."""
    peers = [key.fileobj for key in selector.get_map().values()]
    before, clock, failed_at, told_at = usage()[0], Deadline(SECONDS), None, {}
    for peer in peers:
        peer.sendall(wire.encode(watch.StatusRequest(is_brief)))
    tails, answered = dict.fromkeys(peers, b""), set()
    while len(answered) < len(peers) or len(told_at) < len(peers):
        assert not clock.expired()
        for key, _ in selector.select(1):  # Decoding it all would be the peers' work, not ours.
            peer = key.fileobj
            *lines, tails[peer] = (tails[peer] + peer.recv(1 << 16)).split(b"\n")
            for line in lines:
                if b'"where"' in line[:40]:
                    peer.sendall(here(watch.Where(json.loads(line)["number"])))
                elif b'"failure"' in line[:40]:
                    told_at[peer] = clock.elapsed()
                elif b'"is_last":true' in line[-40:]:
                    peer.sendall(wire.encode(programs.ComparePrograms()))
                elif b'"sendledgerdigest"' in line[:50]:
                    peer.sendall(ledger_digest(False, json.loads(line)["number"]))
                elif b'"programscompared"' in line[:50]:
                    answered.add(peer)
                if failed_at is None and b'"rows"' in line[:40]:
                    peers[0].sendall(wire.encode(Failure(Kind.RAISED, error="ValueError")))
                    failed_at = clock.elapsed()
    return {"status cpu": usage()[0] - before, "failure": max(told_at.values()) - failed_at}


@functools.cache
def here(where):
    return wire.encode(watch.Here(where.number, watch.State.RUNNING, True, SNAPSHOT, 10**9))


def attend(selector, port, peers, all_differ):
    deadline, joined, released = Deadline(SECONDS), 0, 0
    while released < peers:
        if joined < peers:
            joined += join(selector, port, joined + 1, peers + 1, all_differ)
        released += serve(selector, deadline, messages.Release, seconds=0 if joined < peers else 1)


def serve(selector, deadline, counted, seconds=1):
    """Answer what has come, as a peer would. Returns how many messages were of that class."""
    assert not deadline.expired()
    number = 0
    for key, _ in selector.select(seconds):
        data = key.fileobj.recv(65536)
        assert data, "a peer was dropped"
        for message in key.data.feed(data):
            number += isinstance(message, counted)
            if isinstance(message, programs.ProgramsCompared) and message.is_after_halt:
                assert "for float32[27], where" in message.finding, message
            if isinstance(message, messages.Ping):
                key.fileobj.sendall(wire.encode(messages.Pong(message.number)))
            elif isinstance(message, watch.Where):
                key.fileobj.sendall(here(message))
            elif isinstance(message, comparison.SendItems):
                parts = contents_of(f"{key.fd:08}").in_parts()
                key.fileobj.sendall(b"".join(map(wire.encode, parts)))
            elif isinstance(message, programs.SendLedgerDigest):
                key.fileobj.sendall(ledger_digest(key.fd == ODD_PEER, message.number))
            elif isinstance(message, programs.SendLedger):
                key.fileobj.sendall(wire.encode(ledger_of(key.fd == ODD_PEER)))
            elif isinstance(message, sampling.SendProfile):
                key.fileobj.sendall(PROFILE)
            elif isinstance(message, watch.Probe):
                key.fileobj.sendall(wire.encode(watch.Heard()))
    return number


def contents_of(variant):
    """As many items as a host may have."""
    files = range(comparison.MOST_CODE_ITEMS)
    flags = range(comparison.MOST_OPTION_ITEMS)
    items = [comparison.Item(comparison.Subject.FILE, f"{n}.py", (variant,)) for n in files]
    items += [comparison.Item(comparison.Subject.ARGUMENT, f"--{n}", (variant,)) for n in flags]
    return Contents(comparison.Digests(variant, variant, variant), items)


def join(selector, port, rank, count, all_differ):
    try:
        connection = socket.create_connection(("127.0.0.1", port), SECONDS)
    except ConnectionRefusedError:
        time.sleep(0.01)
        return False
    host = f"t1v-n-0a1b2c3d-w-{rank}"
    digests = comparison.Digests(*[f"{rank * all_differ:08}"] * 3)
    details = {"host": host, "age": 10**9, "watch": True, "digests": digests}
    connection.sendall(wire.encode(messages.Hello(rank, count, f"{rank:016}", **details)))
    selector.register(
        connection, selectors.EVENT_READ, wire.Decoder(messages.TYPES | watch.TYPES, 65536)
    )
    return True


if __name__ == "__main__":
    process_0(*map(int, sys.argv[1:]))
