"""detect() knows JAX's port, and neither it nor the import loads JAX."""

import importlib
import sys

import tpucluster

assert not {"jax", "requests", "logging"} & set(sys.modules)
address = tpucluster.detect().coordinator_address
assert "jax" not in sys.modules
assert address == f"127.0.1.1:{importlib.import_module('stub_runtime').JAX_PORT}"
