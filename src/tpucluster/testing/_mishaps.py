"""The training script of `simulate`'s faults of a running job.

It is copied out of the package first, so that its lines count as the user's own. Its arguments are
the mishap and the rank that meets it.
"""

import importlib
import os
import signal
import sys
import threading
import time
from typing import Any

GO = "the mishap is now"


def main(mishap: str, culprit: str) -> None:
    if mishap == "restart":  # The supervisor's child is not a process of the emulator's.
        importlib.import_module("tpucluster.testing._worker").fit_jax_when_imported()
    jax: Any = importlib.import_module("jax")
    jax.distributed.initialize()
    is_culprit = jax._src.distributed.global_state.process_id == int(culprit)
    if mishap == "backend":
        # A function stands in for libtpu, which would wait for the other hosts.
        stand_in = start_libtpu if is_culprit else threading.Event().wait
        jax._src.xla_bridge._backend_factories["tpu"].factory = stand_in
        jax.config.update("jax_platforms", "tpu")
        jax.devices()
    gather = importlib.import_module("jax.experimental.multihost_utils").process_allgather
    gather(0)
    if mishap == "restart" and os.environ["TPUCLUSTER_RESTART_COUNT"] != "0":
        return
    threading.Thread(target=beat, name="heartbeat", daemon=True).start()
    if mishap == "program":
        fill_cache(jax, rows=27 if is_culprit else 21)
    if is_culprit:
        load_batch(mishap)
    if mishap == "stall":
        gather(1)
    threading.Event().wait()  # A long step.


def beat() -> None:
    """Real jobs have such threads, which must not pass for work."""
    for _ in range(10**6):
        time.sleep(0.1)


def fill_cache(jax: Any, rows: int) -> None:
    """As when each host sizes a cache from its own free memory."""

    def decode() -> Any:
        return jax.numpy.zeros((rows, 128))

    mesh = jax.sharding.Mesh(jax.devices(), "chips")
    jax.jit(decode, out_shardings=jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec()))()
    jax._src.distributed.global_state.client.wait_at_barrier("launched", 60_000)


def start_libtpu() -> None:
    print(GO)
    raise RuntimeError("open(/dev/accel0): Device or resource busy")


def load_batch(mishap: str) -> None:
    print(GO)
    if mishap == "raise":
        raise ValueError("bad shard 3")
    if mishap == "program":
        raise ValueError("INTERNAL: Core halted unexpectedly: a peer has a different launch id")
    if mishap == "exit":
        sys.exit(37)
    if mishap in ("kill", "restart"):
        os.kill(os.getpid(), signal.SIGKILL)
    threading.Event().wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
