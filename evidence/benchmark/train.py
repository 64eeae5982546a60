"""A small training loop. Its argument is what becomes of the last process: raise, kill or none.

With none, process 0 times its steps, in the even or the odd turns as a second argument says.
"""

import os
import signal
import statistics
import sys
import time

import jax
from jax.experimental.multihost_utils import sync_global_devices
from jax.sharding import Mesh, NamedSharding, PartitionSpec

TURN_SECONDS = 0.05
TIMED_SECONDS = 5


def time_steps(weights, own_turn):
    times, end = [], time.monotonic() + TIMED_SECONDS
    while (began := time.monotonic()) < end:
        turn, into_turn = divmod(began, TURN_SECONDS)
        if turn % 2 == own_turn:
            weights = step(weights).block_until_ready()
            times.append(time.monotonic() - began)
        else:
            time.sleep(TURN_SECONDS - into_turn)
    return times


if sys.argv[1] == "none":
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
jax.distributed.initialize()
step = jax.jit(lambda weights: jax.numpy.tanh(weights @ weights))
everywhere = NamedSharding(Mesh(jax.devices(), "chips"), PartitionSpec())  # So it is counted.
weights = step(jax.jit(lambda: jax.numpy.eye(2), out_shardings=everywhere)())
sync_global_devices("compiled")
if sys.argv[1] == "none":
    if jax.process_index() == 0:
        print("step", statistics.median(time_steps(weights, int(sys.argv[2]))))
elif jax.process_index() < jax.process_count() - 1:
    time.sleep(500)  # A long step.
else:
    time.sleep(1)
    print("mishap at", time.monotonic())
    if sys.argv[1] == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    raise ValueError("bad shard")
