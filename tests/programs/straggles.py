"""Worker 2's loader is slow, and the rest wait for it in each step."""

import sys
import time
import weakref

import jax
from jax._src.distributed import global_state
from jax.experimental.multihost_utils import process_allgather


class Batch:
    pass


def load():
    batch = Batch()
    time.sleep(0.2 if global_state.process_id == int(sys.argv[1]) else 0)  # The slow line.
    return weakref.ref(batch)


jax.distributed.initialize()
for step in range(600):
    assert load()() is None, "a frame was kept alive"
    process_allgather(step)  # The step.
    print("stepped", flush=True)
