"""Process 0's cost with thousands of light peers. Run as a module, this is process 0."""

import json
import selectors
import socket
import subprocess
import sys
import time

from evidence import ROOT
from tpucluster._detect.resolver import Resolver
from tpucluster._machine.file_limit import make_room_for
from tpucluster._rollcall import messages, wire
from tpucluster._rollcall.meeting import Meeting
from tpucluster._rollcall.plan import make_plan
from tpucluster._settings import Settings
from tpucluster._values.deadline import Deadline
from tpucluster.testing._sockets import reserve_port

SECONDS = 120


def process_0(port, count):
    values = {"coordinator_address": f"127.0.0.1:{port}", "num_processes": count, "process_id": 0}
    plan = make_plan(Resolver(Settings({}), values), Deadline(SECONDS), {})
    began = time.process_time()
    with Meeting(plan) as meeting:
        meeting.join()
    with open("/proc/self/status") as status:
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    print(json.dumps([time.process_time() - began, peak / 1024]))


def cost(peers):
    """Process 0's CPU seconds and peak MiB."""
    make_room_for(peers)
    with reserve_port() as reservation:
        port = reservation.getsockname()[1]
        command = [sys.executable, "-m", __name__, str(port), str(peers + 1)]
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as child:
            try:
                attend(port, peers)
                return json.loads(child.communicate(timeout=SECONDS)[0])
            finally:
                child.kill()


def attend(port, peers):
    deadline = Deadline(SECONDS)
    with selectors.DefaultSelector() as selector:
        joined = 0
        while joined < peers or selector.get_map():
            assert not deadline.expired()
            if joined < peers:
                joined += join(selector, port, joined + 1, peers + 1)
            for key, _ in selector.select(0 if joined < peers else 1):
                data = key.fileobj.recv(65536)
                assert data, "a peer was dropped"
                for message in key.data.feed(data):
                    if isinstance(message, messages.Ping):
                        key.fileobj.sendall(wire.encode(messages.Pong(message.number)))
                    elif not isinstance(message, messages.Welcome):
                        assert message == messages.Release()
                        selector.unregister(key.fileobj).fileobj.close()


def join(selector, port, rank, count):
    try:
        connection = socket.create_connection(("127.0.0.1", port), SECONDS)
    except ConnectionRefusedError:
        time.sleep(0.01)
        return False
    hello = messages.Hello(rank, count, f"{rank:016}", host=f"t1v-n-0a1b2c3d-w-{rank}", age=10**9)
    connection.sendall(wire.encode(hello))
    selector.register(connection, selectors.EVENT_READ, wire.Decoder(messages.TYPES, 65536))
    return True


if __name__ == "__main__":
    process_0(*map(int, sys.argv[1:]))
