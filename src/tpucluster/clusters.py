"""The cluster classes, and the metadata client for your own. Importing them registers nothing."""

# First, so that under `tpucluster run` the hook is in place before the classes start to load.
import jax  # noqa: F401

from tpucluster._bringup.classes import (
    BaseTpuCluster,
    GkeTpuCluster,
    MultisliceGceTpuCluster,
    SingleSliceGceTpuCluster,
)
from tpucluster._detect.metadata import MetadataClient

__all__ = [
    "BaseTpuCluster",
    "GkeTpuCluster",
    "MetadataClient",
    "MultisliceGceTpuCluster",
    "SingleSliceGceTpuCluster",
]
