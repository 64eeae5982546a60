"""What the hook costs a process that has imported JAX. The argument says what it goes on to do.

It prints the seconds, and the number of modules that were loaded meanwhile.
"""

import importlib
import os
import sys
import time

import jax

os.environ.pop("TPU_SKIP_MDS_QUERY", None)
began, modules = time.perf_counter(), len(sys.modules)
if "hooked" in sys.argv:
    os.environ["TPUCLUSTER_ENABLE"] = "1"
    importlib.import_module("tpucluster._startup.activation").enable()
if "installed" in sys.argv:
    importlib.import_module("tpucluster").install()
if "connects" in sys.argv:
    jax.distributed.initialize()
elif "computes" in sys.argv:  # What the start of a backend loads, without JAX's own time.
    for name in ("tpucluster._host.tpu", "tpucluster._host.own_code"):
        importlib.import_module(name)
print(time.perf_counter() - began, len(sys.modules) - modules)
