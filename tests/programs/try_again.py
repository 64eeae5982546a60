"""Fails once with the given count, leaving nothing behind, and then connects."""

import os
import sys
import time

import jax
from jax._src.distributed import global_state

import tpucluster


def snapshot():
    return os.listdir("/proc/self/fd"), len(sys._current_frames()), dict(vars(global_state))


before = snapshot()
try:
    jax.distributed.initialize(num_processes=int(sys.argv[1]), initialization_timeout=2)
except tpucluster.TpuClusterError as error:
    print("first try:", type(error).__name__)
assert snapshot() == before
jax.distributed.initialize()
time.sleep(2)  # Its exit would abort a peer that has not reported yet.
os._exit(0)
