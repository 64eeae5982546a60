"""The classes that take the place of JAX's own. Users import them from tpucluster.clusters."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tpucluster._detect.explicit import is_service_link
from tpucluster._detect.resolver import Resolver, check_rank, outside_a_bring_up
from tpucluster._errors import ClusterNotFoundError
from tpucluster._jax import internals, selection
from tpucluster._jax.preflight import DEFAULT_TIMEOUT
from tpucluster._metadata.client import MetadataClient
from tpucluster._net import dns
from tpucluster._settings import Sourced, convert
from tpucluster._values.address import Address, GrpcTarget, parse_port
from tpucluster._values.deadline import Deadline
from tpucluster._values.log import log

if TYPE_CHECKING:
    _ClusterEnv = object
else:
    _ClusterEnv = internals.find("clusters", "ClusterEnv") or object


class _Unregistered:
    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Does not call ClusterEnv's, which would register the class on definition."""


class BaseTpuCluster(_Unregistered, _ClusterEnv):
    """A JAX ``ClusterEnv`` whose getters all answer from tpucluster's resolver.

    Subclass it, override what differs, and pass the class to ``install(clusters=[...])``.
    Any method may be called alone, before ``initialize()``.
    """

    __module__ = "tpucluster.clusters"

    name: str = "tpu"
    opt_in_only_method: bool = False
    _environments: tuple[str, ...] = ()

    @classmethod
    def metadata(cls) -> MetadataClient:
        """The client of the bring-up under way, with its cache and deadline; else a new one."""
        under_way = selection.current.get()
        return under_way.resolver.metadata if under_way else MetadataClient()

    @classmethod
    def is_env_present(cls) -> bool:
        """Raises when metadata is needed and unreachable: an outage is not a "no"."""
        under_way = selection.current.get()
        if under_way is not None and under_way.chosen is not None:
            return cls is under_way.chosen
        with _resolver() as resolver:
            if not cls._environments or not resolver.applies:
                return False
            try:
                return resolver.environment in cls._environments
            except ClusterNotFoundError as error:
                log.debug("%s is absent: %s", cls.__name__, error)
                return False

    @classmethod
    def get_coordinator_address(
        cls, timeout_secs: float | None = None, override_coordinator_port: str | None = None
    ) -> str:
        """Process 0's ``host:port``. Called alone, it waits for the name to resolve."""
        with _resolver() as resolver:
            address = resolver.coordinator.value
        given = resolver.explicit.coordinator
        is_a_port = override_coordinator_port and not is_service_link(
            str(override_coordinator_port)
        )
        if is_a_port and not isinstance(address, GrpcTarget) and not (given and given.value.port):
            port = Sourced(str(override_coordinator_port).strip(), "JAX_COORDINATOR_PORT")
            address = Address(address.host, convert(port, parse_port, "Give a free port.").value)
        if selection.current.get() is None and given is None:
            deadline = Deadline(timeout_secs or DEFAULT_TIMEOUT)
            dns.wait_for_name(address, deadline, resolver.settings.advice)
        return str(address)

    @classmethod
    def get_process_count(cls) -> int:
        with _resolver() as resolver:
            return resolver.num_processes.value

    @classmethod
    def get_process_id(cls) -> int:
        with _resolver() as resolver:
            if resolver.explicit.has("num_processes"):
                check_rank(resolver.process_id, resolver.num_processes)
            return resolver.process_id.value

    @classmethod
    def get_local_process_id(cls) -> int | None:
        """None: a TPU process sees all its chips."""
        return None


class SingleSliceGceTpuCluster(BaseTpuCluster):
    """One slice of TPU VMs, and any job whose three values are all given."""

    __module__ = "tpucluster.clusters"
    name = "gcetpu"
    _environments = ("gce", "manual")


class MultisliceGceTpuCluster(BaseTpuCluster):
    """Several slices of TPU VMs."""

    __module__ = "tpucluster.clusters"
    name = "gcetpu"
    _environments = ("gce-multislice",)


class GkeTpuCluster(BaseTpuCluster):
    """Kubernetes pods, on one slice or several."""

    __module__ = "tpucluster.clusters"
    name = "gketpu"
    _environments = ("gke",)


OUR_CLASSES = (SingleSliceGceTpuCluster, MultisliceGceTpuCluster, GkeTpuCluster)


@contextlib.contextmanager
def _resolver() -> Iterator[Resolver]:
    if (under_way := selection.current.get()) is not None:
        yield under_way.resolver
        return
    with outside_a_bring_up() as resolver:
        yield resolver
