"""Many loader threads that leave a threading.local in cyclic garbage, and a stall now and then.

The arguments are the number of rounds, and the collector's threshold.
"""

import gc
import sys
import threading
import time
import weakref

import jax
import tenacity

import tpucluster

LOADERS = 32
working = threading.Event()


class Shard:
    def __init__(self):
        self.state, self.itself = threading.local(), self


@tenacity.retry
def read():
    Shard()
    time.sleep(0.02)


def load():
    for _ in range(10**7):
        working.wait()
        read()


def hold_weights(seconds):
    weights = threading.Event()
    time.sleep(seconds)
    return weakref.ref(weights)


jax.distributed.initialize()
gc.set_threshold(int(sys.argv[2]))
for _ in range(LOADERS):
    threading.Thread(target=load, daemon=True).start()
print("started", flush=True)
for _ in range(int(sys.argv[1])):
    working.set()
    with tpucluster.may_take(60):
        for _ in range(4):
            assert hold_weights(0.5)() is None, "the watch has kept an object alive"
    working.clear()
    assert hold_weights(3.5)() is None, "the watch has kept an object alive"
print("soaked", flush=True)
