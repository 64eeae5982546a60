"""Three hosts stall in the way that the argument names. Worker 2 is the odd one."""

import multiprocessing
import os
import queue
import signal
import subprocess
import sys
import threading
import time

import jax
from jax._src import compiler
from jax._src.distributed import global_state
from jax.experimental import multihost_utils


def wait():
    threading.Event().wait(120)


def loses_a_worker():
    if IS_ODD:
        worker = multiprocessing.get_context("fork").Process(target=os.abort, name="loader-3")
        worker.start()
        worker.join()
    wait()


def loses_a_program():
    if IS_ODD:
        program = subprocess.Popen(["sleep", "60"])
        os.kill(program.pid, signal.SIGKILL)
    wait()


def ends_its_own_worker():
    worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[0])
    worker.start()
    worker.join()
    if IS_ODD:
        wait()
    wait()


def save_checkpoint():
    multihost_utils.sync_global_devices("saved")


def saves_alone():
    if IS_ODD:
        save_checkpoint()
    wait()


def train():
    for step in range(10):  # The loop.
        if IS_ODD and step == 3:
            raise OSError
        if step == 3:
            multihost_utils.process_allgather(step)


def catches_an_error():
    try:
        train()
    except OSError:
        print("giving up")
    wait()


def runs_out_of_data():
    for step in range(3 if IS_ODD else 10):  # The other loop.
        text = """
for a string that is not indented
"""
        if step == 3:
            multihost_utils.process_allgather(len(text))
    wait()


def is_in_another_turn():
    for epoch in range(2):
        for _ in range(epoch):
            multihost_utils.process_allgather(1)
        if IS_ODD:
            wait()


def retries_for_ever():
    while IS_ODD:
        wait()
    multihost_utils.process_allgather(1)


def gets_the_only_request():
    requests = queue.Queue()
    if IS_ODD:
        requests.put(1)
    multihost_utils.process_allgather(requests.get(timeout=120))


def all_wait():
    wait()


def all_compile():
    name = "backend_compile_and_load" if hasattr(compiler, "backend_compile_and_load") else ""
    setattr(compiler, name or "backend_compile", lambda *_, **__: print("compiling") or wait())
    jax.numpy.cos(1.0)


jax.distributed.initialize()
IS_ODD = global_state.process_id == 2
multihost_utils.process_allgather(0)
globals()[sys.argv[1]]()
