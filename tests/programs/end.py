"""Calls initialize() under install(), and ends as its argument says."""

import atexit
import contextlib
import sys

import jax

import tpucluster

atexit.register(print, "exit handler ran")
tpucluster.install()
if sys.argv[1] == "replaced_hook":
    sys.excepthook = lambda *_: None
if sys.argv[1] in ("own_error", "second_try"):
    with contextlib.suppress(tpucluster.HostsMissingError):
        jax.distributed.initialize()
if sys.argv[1] == "own_error":
    raise KeyError("the script's own")
jax.distributed.initialize(num_processes=1 if sys.argv[1] == "second_try" else None)
