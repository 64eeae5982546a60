"""Sets JAX's variables itself, and only then imports what its argument names."""

import importlib.util
import os
import sys

assert importlib.util.find_spec("jax").origin
os.environ.update(JAX_ENABLE_X64="1", TPUCLUSTER_PROCESS_ID="3")
if sys.argv[1] == "install":
    importlib.import_module("tpucluster").install()
else:
    importlib.import_module(sys.argv[1])
jax, stub_runtime = map(importlib.import_module, ["jax", "stub_runtime"])
os.environ.pop("TPU_SKIP_MDS_QUERY", None)
jax.distributed.initialize()
print(jax.config.jax_enable_x64, stub_runtime.connection()[1:], type(jax.__loader__).__name__)
