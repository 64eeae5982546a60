"""Connects and finishes, in a process that is unusual in the way that the argument names."""

import os
import pathlib
import pickle
import sys
import threading
import time
from importlib.util import find_spec


def train():
    import jax

    jax.distributed.initialize()
    pathlib.Path(f"connected {jax._src.distributed.global_state.process_id}").touch()


def gevent():
    import gevent.monkey

    gevent.monkey.patch_all(dns=False)
    train()


def eventlet():
    import eventlet

    eventlet.monkey_patch()
    train()


def closed_descriptors():
    import jax  # noqa: F401

    os.closerange(0, 3)
    train()
    os.write(2, b"as JAX's own code logs\n")
    assert not any("socket" in os.readlink(f"/proc/self/fd/{number}") for number in range(3))


def full_standard_error():
    import jax

    from tpucluster._watch import timing

    timing.EARLY_FINISH = 0.1  # So that every process has something to log.
    train()
    _, writer = os.pipe()
    os.write(writer, bytes(1 << 16))
    os.dup2(writer, 2)
    time.sleep(2 * jax._src.distributed.global_state.process_id)


def thread_that_outlives_the_main_one():
    import jax  # noqa: F401

    threading.Thread(target=lambda: time.sleep(0.5) or train()).start()


def pickled_spec():
    assert pickle.loads(pickle.dumps(find_spec("jax"))).origin == find_spec("jax").origin
    train()


def uploader_or_trainer():
    time.sleep(100) if "ROLE" in os.environ else train()


globals()[sys.argv[1]]()
