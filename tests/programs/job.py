"""A job in which the host that the second argument names meets the mishap that the first names.

The other hosts wait in a collective, unless the mishap has them do something else.
"""

import atexit
import ctypes
import logging
import os
import signal
import sys
import threading
import time

import jax
from jax._src import xla_bridge
from jax._src.distributed import global_state
from jax.experimental.multihost_utils import process_allgather

from tpucluster._base.threads import hidden_threads
from tpucluster._bringup import slow_backend
from tpucluster._watch import timing

timing.EARLY_FINISH = slow_backend.SECONDS = float(os.environ.get("WATCH_SECONDS", 30))
slow_backend.GATHERING = slow_backend.SECONDS / 6 + 1.5


def start():
    jax.distributed.initialize()
    process_allgather(0)
    print("started", flush=True)
    return global_state.process_id == int(sys.argv[2])


def load_shard():
    print("unflushed output", end="", file=sys.__stdout__)
    raise ValueError("bad shard 3\x1b[2J")


def work_for_ever():
    time.sleep(120)  # Work.


def raises():
    load_shard() if start() else process_allgather(1)


def raises_while_the_rest_work():
    sys.__stdout__.reconfigure(write_through=False, line_buffering=False)
    load_shard() if start() else work_for_ever()


def raises_past_a_replaced_hook_and_a_thread():
    if start():
        sys.excepthook = lambda *_: None
        threading.Thread(target=work_for_ever).start()
        load_shard()
    work_for_ever()


def raises_while_the_rest_hold_loggings_lock():
    if start():
        time.sleep(0.5)
        load_shard()
    logging.lastResort.acquire()
    work_for_ever()


def is_killed():
    if start():
        if os.fork() == 0:
            time.sleep(120)
        os.kill(os.getpid(), signal.SIGKILL)
    work_for_ever()


def is_killed_in_a_collective():
    timing.ECHO = 60  # On a busy machine, process 0 may read the news late.
    if start():
        time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGKILL)
    process_allgather(1)


def finishes_early():
    if not start():
        work_for_ever()


def stalls():
    work_for_ever() if start() else process_allgather(1)


def is_healthy():
    handler, hook = signal.getsignal(signal.SIGTERM), sys.excepthook
    for _ in range(2):
        jax.distributed.initialize()
        assert "watch" in hidden_threads().values()
        if global_state.process_id == int(sys.argv[2]):
            ctypes.PyDLL(None).sleep(1)  # With the GIL.
            if (child := os.fork()) == 0:
                atexit.register(os._exit, 1)  # Ahead of JAX's barrier, which it must not enter.
                load_shard()
            os.waitpid(child, 0)
        try:
            load_shard()
        except ValueError:
            jax.distributed.shutdown()
        assert hidden_threads() == {}
        assert (signal.getsignal(signal.SIGTERM), sys.excepthook) == (handler, hook)
    start()


def stand_in_for_libtpu(function):
    xla_bridge._backend_factories["tpu"].factory = function
    jax.config.update("jax_platforms", "tpu")


def backend_raises():
    jax.distributed.initialize()
    is_culprit = global_state.process_id == int(sys.argv[2])
    stand_in_for_libtpu(load_shard if is_culprit else work_for_ever)
    jax.devices()


def never_reaches_the_backend():
    jax.distributed.initialize()
    stand_in_for_libtpu(work_for_ever)
    work_for_ever() if global_state.process_id == int(sys.argv[2]) else jax.devices()


def never_calls_initialize():
    stand_in_for_libtpu(work_for_ever)
    jax.devices()


def starts_a_backend_first():
    initialize = jax.distributed.initialize
    jax.numpy.zeros(1)
    initialize()


globals()[sys.argv[1]]()
