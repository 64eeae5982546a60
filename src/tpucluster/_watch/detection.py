"""The public ``detect()``. A script that ends on its error has ended on a failed bring-up."""

from tpucluster._detect import resolver
from tpucluster._detect.cluster import Cluster
from tpucluster._errors import TpuClusterError


def detect() -> Cluster:
    """Work out this process's place in its job, without importing JAX or waiting for a peer.

    Raises NotOnTpuError off a TPU host, and another TpuClusterError rather than guess.
    """
    try:
        return resolver.detect()
    except TpuClusterError as error:
        from tpucluster._watch.last_words import last_words  # It is slow to import.

        last_words.expect(error)
        raise
