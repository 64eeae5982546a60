"""The tpucluster command, with a JAX that stays on loopback."""

import sys

from tpucluster._cli import main
from tpucluster.testing._jax_on_loopback import fit_jax_when_imported

fit_jax_when_imported()
sys.exit(main())
