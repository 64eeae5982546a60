"""Hosts that launch the programs that the first argument names. Worker 2 is the odd one.

The second argument says what follows: a halt that the script raises itself, or a hang.
"""

import functools
import gc
import os
import sys
import threading
import time

import jax
import numpy as np
from jax._src.distributed import global_state
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding, PartitionSpec

HALT = (
    "INTERNAL: Core halted unexpectedly: An unexpected peer shows up in the launch group with a "
    "different launch id than the current group leader."
)

jax.distributed.initialize()
RANK = global_state.process_id
IS_ODD = RANK == 2
EVERYWHERE = NamedSharding(Mesh(np.array(jax.devices()), "x"), PartitionSpec())


def shared(rows):
    return jax.make_array_from_callback((rows, 8), EVERYWHERE, np.ones((rows, 8), "f").__getitem__)


@jax.jit
def decode(cache):
    return cache * 2


@jax.jit
def embed(batch):
    return batch + 1


def sizes_a_cache():
    decode(shared(27 if IS_ODD else 21))


def has_fewer_batches():
    for _ in range(13 if IS_ODD else 14):
        embed(shared(4))
    decode(shared(4))


def has_fewer_batches_ahead_of_time():
    step = jax.jit(functools.partial(embed.__wrapped__)).lower(shared(4)).compile()
    for _ in range(13 if IS_ODD else 14):
        step(shared(4))
    for _ in range(1000):
        decode(shared(4))


def loads_in_threads():
    for rows in (3, 7, 5) if IS_ODD else (3, 5, 7):
        thread = threading.Thread(target=decode, args=[shared(rows)])
        thread.start()
        thread.join()


def swaps_two_calls():
    for function in (embed, decode, *((decode, embed) if IS_ODD else (embed, decode))):
        function(shared(4))


def has_another_constant():
    rate = 0.25 if IS_ODD else 0.5
    sys.kept = update = jax.jit(lambda weights: weights * rate)
    update(shared(4))


def is_behind():
    for _ in range(9 if IS_ODD else 14):
        embed(shared(4))


def differs_as_usual():
    """In programs of its own devices, callbacks, callers, caches and what one host logs."""
    for rows in range(1, RANK + 2):
        decode(np.ones(rows))
        jax.numpy.ones(rows).sum()
    if IS_ODD:
        embed(shared(4))
        jax.clear_caches()
        gc.collect()
    else:
        embed(shared(4))
    for _ in range(3):
        embed(shared(4))
        decode(shared(4))
    sys.kept = talks = jax.jit(lambda x: jax.debug.callback(lambda: None) or x + 1)
    talks(shared(4))
    if RANK == 0:
        sys.logged = jax.jit(jax.numpy.sin)
        sys.logged(shared(4))
    with jax.debug_nans(False):
        process_allgather(1)


def reads_a_cache():
    """Only process 0 writes one, so in a second launch only it reads its programs from there."""
    split = NamedSharding(EVERYWHERE.mesh, PartitionSpec("x"))
    sys.kept = total = jax.jit(lambda x: jax.lax.with_sharding_constraint(x @ x.T, split).sum())
    total(shared(6))


def agrees_under_debug_nans():
    embed(shared(4))
    with jax.debug_nans(IS_ODD):
        embed(shared(4))
    decode(shared(4))


def wait_for_the_rest():
    """With no program, which would hang or abort on the CPU."""
    global_state.client.wait_at_barrier("launched", 120_000)


process_allgather(0)
globals()[sys.argv[1]]()
wait_for_the_rest()
print("launched", flush=True)
if sys.argv[2] == "halts" or (sys.argv[2] == "halts_on_one" and RANK == 1):
    raise ValueError(os.environ.get("HALT", HALT))
time.sleep(120)
