"""What the supervisor costs. Run as a module, this is a hub."""

import re
import selectors
import socket
import subprocess
import sys
import time
from pathlib import Path

from evidence import ROOT
from harness.jobs import RUN, Job
from tpucluster._base.deadline import Deadline
from tpucluster._base.settings import Settings
from tpucluster._bringup.rollcall.plan import make_plan
from tpucluster._detect.resolver import Resolver
from tpucluster._failure.failure import Failure, Kind
from tpucluster._net import wire
from tpucluster._net.file_limit import make_room_for
from tpucluster._supervisor import messages
from tpucluster._supervisor.hub import Hub
from tpucluster._supervisor.hub_server import HubLoop

SECONDS = 120
IDLE_SECONDS = 60
STARTED = messages.Reached(messages.Stage.STARTED)
FIRST_LINE = "import time; print('at', time.monotonic())"
CONNECTS = """
import os, signal, time, jax
jax.distributed.initialize()
print("connected", time.monotonic())
time.sleep(float(os.environ["PAUSE"]))
if os.environ["TPUCLUSTER_RESTART_COUNT"] == "0":
    if os.environ["TPU_WORKER_ID"] == "1":
        print("killed", time.monotonic())
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(60)
"""


def times(word, *hosts):
    return [float(at) for host in hosts for at in re.findall(rf"{word} ([\d.]+)", host.output)]


def delay_of_first_line():
    """How much later a script's first line runs than under plain `python`."""

    def seconds(before):
        began = time.monotonic()
        host = job.start(0, "-c", FIRST_LINE, before=before, TPUCLUSTER_ENABLE="")
        host.wait()
        return times("at", host)[0] - began

    with Job(2) as job:  # A real one's hook would add the emulator's imports to each Python.
        return seconds(RUN) - seconds(RUN[:2])


def idle_cost():
    """The MiB and the share of a core of worker 0's supervisor, in a working job of four."""

    def cpu():
        tasks = Path(f"/proc/{hosts[0].pid}/task").iterdir()
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9

    with Job(4, real=True, PAUSE=str(2 * IDLE_SECONDS)) as job:
        hosts = job.run_all("-c", CONNECTS)
        hosts[0].wait_for("connected")
        time.sleep(5)
        before = cpu()
        time.sleep(IDLE_SECONDS)
        share = (cpu() - before) / IDLE_SECONDS
        status = Path(f"/proc/{hosts[0].pid}/status").read_text()
        return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1024, share


def start_and_restart():
    """The seconds from the launch, and from a kill, until four processes are connected."""
    with Job(4, real=True, TPUCLUSTER_EXIT_AFTER="0", PAUSE="2") as job:
        began = time.monotonic()
        hosts = job.run_all("--max-restarts=1", "-c", CONNECTS)
        assert [host.wait() for host in hosts] == [0] * 4, hosts
        first, second = map(max, zip(*(times("connected", host) for host in hosts), strict=True))
        return first - began, second - times("killed", hosts[1])[0]


def time_for_news(count):
    """The seconds from one supervisor's word of a death until that many have it."""
    make_room_for(count)
    command = [sys.executable, "-m", __name__, str(count)]
    with (
        subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as hub,
        selectors.DefaultSelector() as selector,
    ):
        try:
            address = ("127.0.0.1", int(hub.stdout.readline()))
            for rank in range(count):
                link = socket.create_connection(address, SECONDS)
                link.sendall(wire.encode(join(rank)) + wire.encode(STARTED))
                selector.register(link, selectors.EVENT_READ)
            wait_for_all(selector, b'"complete"')
            death = messages.Failed(Failure(Kind.KILLED, message="SIGKILL"))
            link.sendall(wire.encode(death))
            return wait_for_all(selector, b"SIGKILL")
        finally:
            hub.kill()
            for key in list(selector.get_map().values()):
                key.fileobj.close()


def wait_for_all(selector, word):
    clock = Deadline(SECONDS)
    told = 0
    while told < len(selector.get_map()):
        assert not clock.expired()
        told += sum(word in key.fileobj.recv(65536) for key, _ in selector.select(1))
    return clock.elapsed()


def join(rank):
    return messages.Join("key", rank, (("a", "a"),), 0, f"t1v-n-0a1b2c3d-w-{rank}")


def serve_hub(count):
    make_room_for(count)
    values = {"coordinator_address": "127.0.0.1:1", "num_processes": count, "process_id": 0}
    names = make_plan(Resolver(Settings({}), values), SECONDS).names
    listener = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
    listener.setblocking(False)
    HubLoop(Hub(join(0), names, time.monotonic()), [listener]).start()
    print(listener.getsockname()[1], flush=True)
    time.sleep(2 * SECONDS)


if __name__ == "__main__":
    serve_hub(int(sys.argv[1]))
