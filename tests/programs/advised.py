"""Scripts that meet a fault. The argument names one."""

import multiprocessing
import os
import sys
import time

import jax
from jax._src.distributed import global_state as state


def trains():
    jax.distributed.initialize()
    print("connected as", state.process_id, "of", state.num_processes, flush=True)


def is_late():
    time.sleep(3 * (os.environ["TPU_WORKER_ID"] == "1"))
    trains()


def runs_on():
    trains()
    time.sleep(100)


def claims_rank_1():
    jax.distributed.initialize(process_id=min(1, int(os.environ["TPU_WORKER_ID"])))


def swallows_the_error():
    try:
        trains()
    except Exception:
        jax.devices()


def joins_only_its_slice():
    from jax._src import xla_bridge
    from jax._src.lib import xla_client

    trains()
    xla_bridge._backend_factories["tpu"].factory = xla_client.make_cpu_client
    jax.config.update("jax_platforms", "tpu")
    jax.devices()


def starts_a_loader():
    trains()
    child = multiprocessing.get_context("spawn").Process(target=int)
    child.start()
    child.join(60)
    print("the loader ended with", child.exitcode)


globals()[sys.argv[1]]()
