"""A training script whose last process meets the mishap in the file "mishap", once."""

import os
import signal
import sys
import time
from pathlib import Path

import jax
from jax.experimental.multihost_utils import sync_global_devices

mishap = Path("mishap").read_text()
with open("starts", "a") as starts:
    print(os.environ["TPUCLUSTER_RUN_ID"], file=starts)
if mishap == "import" and os.environ["SLURM_PROCID"] == "1":
    import no_such_package  # noqa: F401
jax.distributed.initialize()
sync_global_devices("started")
if jax.process_index() == jax.process_count() - 1:
    Path("mishap").write_text("")
    if mishap == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if mishap == "abort":
        os.abort()
    if mishap == "exception":
        raise ValueError("bad shard")
    if mishap == "exit":
        sys.exit(1)
    if mishap == "stall":
        time.sleep(600)
    if mishap == "preemption":
        os.kill(os.getppid(), signal.SIGTERM)
if mishap == "preemption":  # It saves, and exits with 0.
    time.sleep(2)
else:
    sync_global_devices("trained")
    print("trained", jax.process_index(), "of", jax.process_count())
