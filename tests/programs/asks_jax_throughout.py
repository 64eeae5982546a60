"""Another thread asks JAX all that the watch does, while JAX connects, works and shuts down."""

import threading
import time

import jax

from tpucluster._watch.jax_hooks import JaxRuntime

done = threading.Event()


def ask():
    runtime = JaxRuntime(patch=None)
    while not done.wait(0.0001):
        runtime.sigterm_time(may_wait=True)
        runtime.has_unfinished_computation()


asker = threading.Thread(target=ask)
asker.start()
jax.distributed.initialize()
time.sleep(0.2)
jax.distributed.shutdown()
time.sleep(0.1)
assert asker.is_alive()
done.set()
