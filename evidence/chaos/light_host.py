"""One host's process: tpucluster's whole bring-up and watch, around a stand-in for JAX.

It sends "ready", waits for "go", and reports its bring-up. It then works, which is to note
computations, and obeys commands until one ends it. What the watch logs is sent as it comes.
"""

import atexit
import contextlib
import logging
import multiprocessing
import os
import select
import selectors
import signal
import socket
import sys
import threading
import time
import types
from multiprocessing.connection import Connection

from evidence.mutants import MUTANTS
from tpucluster import TpuClusterError
from tpucluster._base import log
from tpucluster._base.deadline import Deadline
from tpucluster._base.settings import Settings
from tpucluster._bringup import backend, internals
from tpucluster._bringup.bringup import Call, bring_up
from tpucluster._bringup.membership import Membership
from tpucluster._bringup.observer import Observer
from tpucluster._bringup.unconnected import UnconnectedWait
from tpucluster._compare import inventory
from tpucluster._net import local_names
from tpucluster._watch import timing
from tpucluster._watch.computations import Runtime, note_computation
from tpucluster._watch.exit.shell import this_process
from tpucluster._watch.observers import JobObserver, UnconnectedObserver
from tpucluster._watch.process.contact import ContactStage

LIFETIME = 240
STEP = 0.25
ARGUMENTS = ("coordinator_address", "num_processes", "process_id", "coordinator_bind_address")
REGISTER = b"register "


class Trial(logging.Handler):
    """The way to the process that plays the trial."""

    def __init__(self, pipe):
        super().__init__()
        self.pipe = pipe
        self.has_heard_of_failure = threading.Event()

    def send(self, message):
        with self.lock, contextlib.suppress(OSError):
            self.pipe.send(message)

    def emit(self, record):
        kind = getattr(record, "json_fields", {}).get("kind")
        if kind != "warning":  # Not the roll call's.
            self.send(("line", record.getMessage()))
        if kind == "failure":
            self.has_heard_of_failure.set()

    def work_until(self, condition):
        while not condition():
            note_computation()
            time.sleep(STEP)


class LightCluster:
    """Stands in for our classes, which need JAX, and leaves every value to the resolver."""

    is_env_present = staticmethod(lambda: True)
    get_coordinator_address = get_process_count = get_process_id = None


def main(pipe):
    signal.alarm(LIFETIME)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # Tracebacks are expected.
    timing.EXCEPTION_IN_SHUTDOWN = 0.3
    log._LOG_SECONDS = LIFETIME  # Or a starved host writes its line there, unseen by the trial.
    inventory.READING_SECONDS = LIFETIME  # Or it rightly says that it has left files out.
    internals.find = lambda *_: None  # There is no JAX here.
    role, trial = pipe.recv(), Trial(pipe)
    if role["mutant"]:
        MUTANTS[role["mutant"]].apply()
    os.environ.clear()
    os.environ.update(role["environ"])
    logging.getLogger("tpucluster").addHandler(trial)
    trial.send("ready")
    pipe.recv()
    before, began, parts = resources(), time.monotonic(), contextlib.ExitStack()

    def shutdown():
        """Like JAX's, it waits for the rest."""
        with this_process.shutting_down():
            trial.send("at the barrier")
            pipe.recv()
        parts.close()

    atexit.register(parts.close)
    has_tried = threading.Event()
    if role["forks_after"] is not None:
        threading.Timer(role["forks_after"], fork_a_worker, [pipe, has_tried]).start()
    report = {}
    try:
        parts.callback((start_backend if role["backend"] else initialize)(role, report).close)
    except TpuClusterError as error:
        report = {"error": type(error).__name__, "message": str(error), **vars(error)}
    except Exception as error:
        report = {"foreign": repr(error)}
    has_tried.set()
    trial.send({**report, "seconds": time.monotonic() - began})
    try:
        work(trial, shutdown)
    except Exception as error:
        if (
            multiprocessing.parent_process()
        ):  # Its hosts stand for scripts, whose hook Python calls.
            this_process.program_failed(error)
        raise
    settling = Deadline(3)
    while resources() - before and not settling.expired():
        time.sleep(0.02)
    trial.send({"leaked": sorted(resources() - before)})


def work(trial, shutdown):
    """Returns after shutdown(), unless a command has ended the process."""
    while True:
        while not trial.pipe.poll(STEP):
            note_computation()
        command = trial.pipe.recv()
        if command == "finish":
            return shutdown()
        if command == "stand still":
            trial.pipe.poll(LIFETIME)
        elif command == "follow":
            trial.work_until(trial.has_heard_of_failure.is_set)
            raise ValueError("a consequence")
        elif command in ("caught", "held"):
            with contextlib.suppress(ValueError):
                try:
                    end("raise")
                finally:
                    shutdown()
            return None
        elif command != "move":
            end(command)


def end(way):
    if way == "abrupt":
        os._exit(0)
    if way == "handled":  # As under Hydra.
        try:
            end("raise")
        except ValueError:
            sys.exit(1)
    if way != "raise":
        sys.exit({"exit": 37, "text": "injected", "retry": 42}[way])
    raise ValueError("injected")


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
    found = {f"thread {ident}" for ident in sys._current_frames()}
    for descriptor in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            found.add(os.readlink(f"/proc/self/fd/{descriptor}"))
    return found


def start_backend(role, report):
    """As a script does that never calls initialize(). Only the trial waits for the meeting."""
    rank, count = role["backend"]
    devices = [types.SimpleNamespace(process_index=each) for each in range(count)]
    client = types.SimpleNamespace(devices=lambda: devices, process_index=lambda: rank)
    settings = Settings().with_watch_decided()
    observer = UnconnectedObserver(settings, Runtime())
    membership, wait = Membership(observer), UnconnectedWait(settings, observer)
    membership.parts.callback(wait.call_off)
    deadline = Deadline(role["timeout"])
    backend.start_tpu(lambda: client, "", observer, wait)
    watch = observer.watch._watch
    while watch.contact.stage is ContactStage.MEETING and not deadline.expired():
        time.sleep(0.02)
    if watch.contact.is_linked:
        report["place"] = (watch.own.hello.rank, watch.own.hello.count)
    return membership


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
        arguments={
            **dict.fromkeys(ARGUMENTS),
            "initialization_timeout": timeout,
            **role["arguments"],
        },
        connect=connect,
        service_is_up=listening.is_set,
        versions={"jax": role["version"], "jaxlib": role["version"]},
        registry=[LightCluster],
        our_classes=[LightCluster],
        settings=Settings().with_watch_decided(),
    )
    if not call.settings.watch:
        return bring_up(call, Observer(call.settings))
    return bring_up(call, JobObserver(call.settings, Runtime(), call.arguments))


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
