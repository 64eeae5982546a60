"""Changes JAX, and prints what the drift check of the checkout in the argument finds new."""

import importlib
import sys

from jax._src.clusters import GkeTpuCluster

sys.path.insert(0, sys.argv[1])
jax_drift = importlib.import_module("evidence.jax_drift")
source = "os.environ.get('TPU_NEW_LIST'), get('new-key'), get('TPU_WORKER_ID')"
assert jax_drift.unknown_names(source) == {"TPU_NEW_LIST", "new-key"}
before = set(jax_drift.news())
GkeTpuCluster.get_process_id = classmethod(lambda cls, hint: 0)
GkeTpuCluster.get_zone = classmethod(lambda cls: "")
print(sorted(set(jax_drift.news()) - before))
