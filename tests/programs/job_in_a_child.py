"""A launcher whose multiprocessing child is the job's process.

Its arguments are the start method, and the rank that raises or "nobody".
"""

import multiprocessing
import os
import sys
import time

import jax
from children import wait_until
from jax._src.distributed import global_state as state


def train(method, culprit):
    jax.distributed.initialize()
    state.client.key_value_set(f"pid/{state.process_id}", str(os.getpid()))
    peer = state.client.blocking_key_value_get("pid/1", 60_000)
    state.client.wait_at_barrier("started", 60_000)
    if str(state.process_id) == culprit:
        raise ValueError("bad shard 3")
    if culprit != "nobody":
        time.sleep(50)
    elif (method, state.process_id) == ("fork", 0):
        # A fork skips JAX's exit barrier, and JAX aborts a peer that outlives process 0.
        wait_until(lambda: not os.path.exists(f"/proc/{peer}"))


if __name__ == "__main__":
    child = multiprocessing.get_context(sys.argv[1]).Process(target=train, args=sys.argv[1:])
    child.start()
    child.join(90)
    child.kill()
    sys.exit(child.exitcode)
