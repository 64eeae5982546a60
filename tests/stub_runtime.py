"""For child processes: real JAX, but with a recorder in place of its C++ connect."""

import os
from unittest import mock

_was_skipping = "TPU_SKIP_MDS_QUERY" in os.environ

from jax._src import clusters, distributed  # noqa: E402

if not _was_skipping:
    os.environ.pop("TPU_SKIP_MDS_QUERY", None)
os.environ.setdefault("TPUCLUSTER_ROLL_CALL", "0")

runtime = mock.MagicMock()
setattr(distributed, "_jax" if hasattr(distributed, "_jax") else "xla_extension", runtime)
registry = clusters.ClusterEnv._cluster_types
JAX_PORT = int(clusters.cloud_tpu_cluster.coordinator_port)


def connection():
    """The address, count and rank that JAX connected with."""
    address, rank = runtime.get_distributed_runtime_client.call_args.args[:2]
    return address, distributed.global_state.num_processes, rank
