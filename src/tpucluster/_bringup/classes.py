"""The classes that take the place of JAX's own. Users import them from tpucluster.clusters.

Every hooked process loads this, and few ask a class anything, so the answers load on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any, cast

from tpucluster._bringup import internals

if TYPE_CHECKING:
    from tpucluster._detect.metadata import MetadataClient

    _ClusterEnv = object
else:
    _ClusterEnv = internals.find("clusters", "ClusterEnv") or object


def _selection() -> Any:
    return importlib.import_module("tpucluster._bringup.selection")


class _Unregistered:
    """A base that keeps JAX from registering a class as it is defined."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Does not call ClusterEnv's, which would register the class on definition."""
        if cls.__module__ == __name__:  # Reprs and pickles then use the public name.
            cls.__module__ = "tpucluster.clusters"


class BaseTpuCluster(_Unregistered, _ClusterEnv):
    """A JAX ``ClusterEnv`` whose getters all answer from tpucluster's resolver.

    Subclass it, override what differs, and pass the class to ``install(clusters=[...])``.
    Any method may be called alone, before ``initialize()``.
    """

    name: str = "tpu"
    opt_in_only_method: bool = False
    _environments: tuple[str, ...] = ()

    @classmethod
    def metadata(cls) -> "MetadataClient":
        """The client of the bring-up under way, with its cache and deadline; else a new one."""
        with _selection().resolver_in_use() as resolver:
            return cast("MetadataClient", resolver.metadata)

    @classmethod
    def is_env_present(cls) -> bool:
        """Raises when metadata is needed and unreachable: an outage is not a "no"."""
        return bool(_selection().is_present(cls, cls._environments))

    @classmethod
    def get_coordinator_address(
        cls, timeout_secs: float | None = None, override_coordinator_port: str | None = None
    ) -> str:
        """Process 0's ``host:port``. Called alone, it waits for the name to resolve."""
        return str(_selection().coordinator_address(timeout_secs, override_coordinator_port))

    @classmethod
    def get_process_count(cls) -> int:
        with _selection().resolver_in_use() as resolver:
            return int(resolver.num_processes.value)

    @classmethod
    def get_process_id(cls) -> int:
        with _selection().resolver_in_use() as resolver:
            if resolver.explicit.has("num_processes"):
                resolver.check_rank()
            return int(resolver.process_id.value)

    @classmethod
    def get_local_process_id(cls) -> int | None:
        """None: a TPU process sees all its chips."""
        return None


class SingleSliceGceTpuCluster(BaseTpuCluster):
    """One slice of TPU VMs, and any job whose three values are all given."""

    name = "gcetpu"
    _environments = ("gce", "manual")


class MultisliceGceTpuCluster(BaseTpuCluster):
    """Several slices of TPU VMs."""

    name = "gcetpu"
    _environments = ("gce-multislice",)


class GkeTpuCluster(BaseTpuCluster):
    """Kubernetes pods, on one slice or several."""

    name = "gketpu"
    _environments = ("gke",)


OUR_CLASSES = (SingleSliceGceTpuCluster, MultisliceGceTpuCluster, GkeTpuCluster)
