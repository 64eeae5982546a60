"""One launch's process: prints the tags of all the processes in its job. Its own is in TAG."""

import os
import time

import jax
from jax._src.distributed import global_state as state

if os.environ.get("IS_HOST_BUSY"):  # The search for a copy of this program then takes 8 s.
    from tpucluster._host import processes

    every_pid = processes.pids
    processes.pids = lambda: time.sleep(8) or every_pid()
time.sleep(float(os.environ.get("PREPARE_SECONDS", 0)))
jax.distributed.initialize()
state.client.key_value_set(f"tag-{state.process_id}", os.environ["TAG"])
ranks = range(state.num_processes)
print("job:", *(state.client.blocking_key_value_get(f"tag-{rank}", 30_000) for rank in ranks))
