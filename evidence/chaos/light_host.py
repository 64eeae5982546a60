"""One host's process: tpucluster's whole bring-up, around a stand-in for JAX's connect."""

import contextlib
import logging
import os
import selectors
import signal
import socket
import threading
import time

from evidence.mutants import MUTANTS
from tpucluster import TpuClusterError
from tpucluster._jax.bringup import Call, bring_up
from tpucluster._values.deadline import Deadline

LIFETIME = 120
ARGUMENTS = ("coordinator_address", "num_processes", "process_id", "coordinator_bind_address")
REGISTER = b"register "


def main(pipe, environ, timeout, jax_version, mutant):
    if mutant:
        MUTANTS[mutant]()
    signal.alarm(LIFETIME)
    os.environ.clear()
    os.environ.update(environ)
    logging.disable(logging.WARNING)
    pipe.send("ready")
    pipe.recv()
    before, began = resources(), time.monotonic()
    try:
        report = initialize(timeout, jax_version)
    except TpuClusterError as error:
        report = {"error": type(error).__name__, "message": str(error), **vars(error)}
    except Exception as error:
        report = {"foreign": repr(error)}
    report["seconds"] = time.monotonic() - began
    settling = Deadline(1)
    while resources() != before and not settling.expired():
        time.sleep(0.02)
    pipe.send({**report, "leaked": sorted(resources() - before)})


def resources():
    found = {thread.name for thread in threading.enumerate()}
    for descriptor in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            found.add(os.readlink(f"/proc/self/fd/{descriptor}"))
    return found


class LightCluster:
    """Stands in for our classes, which need JAX, and leaves every value to the resolver."""

    is_env_present = staticmethod(lambda: True)
    get_coordinator_address = get_process_count = get_process_id = None


def initialize(timeout, jax_version):
    listening, report = threading.Event(), {}

    def connect(coordinator_address, num_processes, process_id, **_):
        host, port = coordinator_address.rsplit(":", 1)
        if process_id == 0:
            serve((host, int(port)), num_processes, listening, Deadline(timeout))
        else:
            # One try only: a peer that was released too early is refused.
            with socket.create_connection((host, int(port)), timeout) as connection:
                connection.sendall(REGISTER + b"%d" % process_id)
        report["place"] = (process_id, num_processes)

    call = Call(
        arguments={**dict.fromkeys(ARGUMENTS), "initialization_timeout": timeout},
        connect=connect,
        service_is_up=listening.is_set,
        versions={"jax": jax_version, "jaxlib": jax_version},
        registry=[LightCluster],
        our_classes=[LightCluster],
    )
    bring_up(call).close()
    return report


def serve(address, count, listening, deadline):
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
                        awaited.remove(int(data.removeprefix(REGISTER)))
