"""The tpucluster command, on the made-up machine that the first argument names."""

import sys

from machines import Machine

from tpucluster._cli import main

Machine(sys.argv.pop(1)).enter()
status = main()
assert not {"jax", "jaxlib"} & set(sys.modules)
sys.exit(status)
