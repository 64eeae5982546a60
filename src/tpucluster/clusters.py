"""The classes that take the place of JAX's own, and the metadata client for yours.

Importing them registers nothing. Every hooked process loads this, and few ask a class anything, so
the methods import what they need.
"""

import contextlib
from typing import TYPE_CHECKING, Any

from tpucluster._bringup import internals
from tpucluster._errors import ClusterNotFoundError

if TYPE_CHECKING:
    from tpucluster._bringup.selection import Selection
    from tpucluster._detect.metadata import MetadataClient
    from tpucluster._detect.resolver import Resolver

__all__ = [
    "BaseTpuCluster",
    "GkeTpuCluster",
    "MetadataClient",
    "MultisliceGceTpuCluster",
    "SingleSliceGceTpuCluster",
]


class _Unregistered:
    """A base that keeps JAX from registering a class as it is defined."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Does not call ClusterEnv's, which would register the class."""


class BaseTpuCluster(_Unregistered):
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
        with _resolver() as resolver:
            return resolver.metadata

    @classmethod
    def is_env_present(cls) -> bool:
        """Raises when metadata is needed and unreachable: an outage is not a "no"."""
        under_way = _selection()
        if under_way is not None and under_way.chosen is not None:
            return cls is under_way.chosen
        with _resolver() as resolver, contextlib.suppress(ClusterNotFoundError):
            applies = bool(cls._environments) and resolver.applies
            return applies and resolver.environment in cls._environments
        return False

    @classmethod
    def get_coordinator_address(
        cls, timeout_secs: float | None = None, override_coordinator_port: str | None = None
    ) -> str:
        """Process 0's ``host:port``. Called alone, it waits for the name to resolve."""
        from tpucluster._base.deadline import Deadline
        from tpucluster._bringup.preflight import DEFAULT_TIMEOUT
        from tpucluster._net.dns import wait_for_name

        with _resolver() as resolver:
            address = resolver.coordinator_on(override_coordinator_port)
        if _selection() is None and resolver.explicit.coordinator is None:
            deadline = Deadline(timeout_secs or DEFAULT_TIMEOUT)
            wait_for_name(address, deadline, resolver.settings.advice)
        return str(address)

    @classmethod
    def get_process_count(cls) -> int:
        with _resolver() as resolver:
            return resolver.num_processes.value

    @classmethod
    def get_process_id(cls) -> int:
        with _resolver() as resolver:
            if resolver.explicit.has("num_processes"):
                resolver.check_rank()
            return resolver.process_id.value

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


_OUR_CLASSES = (SingleSliceGceTpuCluster, MultisliceGceTpuCluster, GkeTpuCluster)


def _selection() -> "Selection | None":
    """That of the bring-up under way."""
    from tpucluster._bringup.selection import current

    return current.get()


def _resolver() -> "contextlib.AbstractContextManager[Resolver]":
    """That of the bring-up under way, or else a new one."""
    from tpucluster._detection import outside_a_bring_up

    under_way = _selection()
    return contextlib.nullcontext(under_way.resolver) if under_way else outside_a_bring_up()


def __getattr__(name: str) -> object:
    if name != "MetadataClient":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tpucluster._detect.metadata import MetadataClient

    return MetadataClient


# This imports JAX, and so comes last: under TPUCLUSTER_ENABLE that installs the classes above.
if _cluster_env := internals.find("clusters", "ClusterEnv"):
    BaseTpuCluster.__bases__ = (_Unregistered, _cluster_env)
