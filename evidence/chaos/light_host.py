"""One host's process: tpucluster's whole bring-up and watch, around a stand-in for JAX.

It sends "ready", waits for "go", and reports its bring-up. If it connected, it then obeys commands
until "close", and reports what the watch said and what was left behind.
"""

import contextlib
import logging
import os
import select
import selectors
import signal
import socket
import threading
import time
from multiprocessing.connection import Connection

from evidence.mutants import MUTANTS
from tpucluster import TpuClusterError
from tpucluster._exit.act import this_process
from tpucluster._exit.observe import Ending
from tpucluster._jax.bringup import Call, bring_up
from tpucluster._net import local_names
from tpucluster._values.deadline import Deadline

LIFETIME = 180
ARGUMENTS = ("coordinator_address", "num_processes", "process_id", "coordinator_bind_address")
REGISTER = b"register "


class WatchLines(logging.Handler):
    def __init__(self):
        super().__init__()
        self.lines = []
        self.has_spoken = threading.Event()

    def emit(self, record):
        if record.module in ("log", "loop", "observe", "errands"):
            self.lines.append(record.getMessage())
            self.has_spoken.set()


class LightCluster:
    """Stands in for our classes, which need JAX, and leaves every value to the resolver."""

    is_env_present = staticmethod(lambda: True)
    get_coordinator_address = get_process_count = get_process_id = None


def main(pipe):
    signal.alarm(LIFETIME)
    role = pipe.recv()
    if role["mutant"]:
        MUTANTS[role["mutant"]]()
    os.environ.clear()
    os.environ.update(role["environ"])
    logging.getLogger("tpucluster").addHandler(watch := WatchLines())
    pipe.send("ready")
    pipe.recv()
    before, began, membership = resources(), time.monotonic(), None
    has_tried = threading.Event()
    if role["forks_after"] is not None:
        threading.Timer(role["forks_after"], fork_a_worker, [pipe, has_tried]).start()
    report = {}
    try:
        membership = initialize(role, report)
    except TpuClusterError as error:
        report = {"error": type(error).__name__, "message": str(error), **vars(error)}
    except Exception as error:
        report = {"foreign": repr(error)}
    has_tried.set()
    pipe.send({**report, "seconds": time.monotonic() - began})
    while (command := pipe.recv()) != "close":
        obey(command, watch)
        pipe.send("done")
    if membership is not None:
        membership.close()
    settling = Deadline(3)
    while resources() - before and not settling.expired():
        time.sleep(0.02)
    pipe.send({"lines": watch.lines, "leaked": sorted(resources() - before)})


def obey(command, watch):
    if command in ("listen", "follow"):
        watch.has_spoken.wait(10)
    if command in ("raise", "follow"):
        error = ValueError("injected" if command == "raise" else "a consequence")
        this_process.program_ended(Ending.by(error))
    this_process.exiting()


def fork_a_worker(pipe, has_tried):
    """The child does nothing, but outlives its parent: it ends when the trial closes the pipe."""
    while not local_names.in_use("rank/").keys() & resources():  # Until there is something to take.
        if has_tried.wait(0.02):
            break
    if os.fork() == 0:
        hang_up = select.poll()
        hang_up.register(pipe.fileno(), select.POLLRDHUP)
        hang_up.poll(LIFETIME * 1000)
        os._exit(0)


def resources():
    found = {thread.name for thread in threading.enumerate()}
    for descriptor in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            found.add(os.readlink(f"/proc/self/fd/{descriptor}"))
    return found


def initialize(role, report):
    listening, timeout, launch = threading.Event(), role["timeout"], role["launch"].encode()

    def connect(coordinator_address, num_processes, process_id, **_):
        host, port = coordinator_address.rsplit(":", 1)
        if process_id == 0:
            serve((host, int(port)), num_processes, listening, Deadline(timeout), launch)
        else:
            # One try only: a peer that was released too early is refused.
            with socket.create_connection((host, int(port)), timeout) as connection:
                connection.sendall(REGISTER + b"%d %s" % (process_id, launch))
        report["place"] = (process_id, num_processes)

    call = Call(
        arguments={**dict.fromkeys(ARGUMENTS), "initialization_timeout": timeout},
        connect=connect,
        service_is_up=listening.is_set,
        versions={"jax": role["version"], "jaxlib": role["version"]},
        registry=[LightCluster],
        our_classes=[LightCluster],
    )
    return bring_up(call)


def serve(address, count, listening, deadline, launch):
    time.sleep(0.02)  # JAX's service takes a moment too.
    awaited = set(range(1, count))
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(address, backlog=256))
        selector = stack.enter_context(selectors.DefaultSelector())
        selector.register(listener, selectors.EVENT_READ)
        listening.set()
        while awaited:
            if deadline.expired():
                raise TimeoutError(f"JAX would hang, waiting for {sorted(awaited)}")
            for key, _ in selector.select(0.5):
                if key.fileobj is listener:
                    selector.register(stack.enter_context(listener.accept()[0]), key.events)
                    continue
                selector.unregister(key.fileobj)
                with contextlib.suppress(ConnectionError):
                    if (data := key.fileobj.recv(64)).startswith(REGISTER):
                        _, rank, theirs = data.split()
                        if theirs != launch:
                            raise RuntimeError("two launches are in one job")
                        awaited.remove(int(rank))


if __name__ == "__main__":
    main(Connection(int(os.environ["LIGHT_HOST_PIPE"])))
