"""A small training loop. Its argument is what becomes of the last process: raise, kill or none."""

import os
import signal
import statistics
import sys
import time

import jax
from jax.experimental.multihost_utils import sync_global_devices

jax.distributed.initialize()
step = jax.jit(lambda weights: jax.numpy.tanh(weights @ weights))
weights = step(jax.numpy.eye(64))
sync_global_devices("compiled")
if sys.argv[1] == "none":
    times = []
    for _ in range(20_000):
        began = time.perf_counter()
        weights = step(weights).block_until_ready()
        times.append(time.perf_counter() - began)
    print("step", statistics.median(times))
elif jax.process_index() < jax.process_count() - 1:
    time.sleep(500)  # A long step.
else:
    time.sleep(1)
    print("mishap at", time.monotonic())
    if sys.argv[1] == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    raise ValueError("bad shard")
