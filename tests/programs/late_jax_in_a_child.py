"""A launcher whose child imports JAX itself, connects and finishes. The argument is the method."""

import multiprocessing
import os
import sys

from harness.waiting import wait_until


def train():
    import jax

    jax.distributed.initialize()
    state = jax._src.distributed.global_state
    state.client.wait_at_barrier("started", 60_000)
    if state.process_id == 0 and sys.version_info < (3, 12, 4) and sys.argv[1] != "spawn":
        # Such a child skips JAX's exit barrier, and JAX aborts a peer that outlives process 0.
        wait_until(lambda: os.path.exists("a child has ended"))


if __name__ == "__main__":
    child = multiprocessing.get_context(sys.argv[1]).Process(target=train)
    child.start()
    child.join(90)
    child.kill()
    open("a child has ended", "w").close()
    sys.exit(child.exitcode)
