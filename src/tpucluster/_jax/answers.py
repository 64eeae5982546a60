"""What our cluster classes answer, within a bring-up or called alone."""

import contextlib
from collections.abc import Iterator

from tpucluster._detect.explicit import is_service_link
from tpucluster._detect.resolver import Resolver, check_rank, outside_a_bring_up
from tpucluster._errors import ClusterNotFoundError
from tpucluster._jax import selection
from tpucluster._jax.preflight import DEFAULT_TIMEOUT
from tpucluster._metadata.client import MetadataClient
from tpucluster._net import dns
from tpucluster._settings import Sourced, convert
from tpucluster._values.address import Address, GrpcTarget, parse_port
from tpucluster._values.deadline import Deadline
from tpucluster._values.log import log


def metadata() -> MetadataClient:
    under_way = selection.current.get()
    return under_way.resolver.metadata if under_way else MetadataClient()


def is_present(cls: type, environments: tuple[str, ...]) -> bool:
    under_way = selection.current.get()
    if under_way is not None and under_way.chosen is not None:
        return cls is under_way.chosen
    with _resolver() as resolver:
        if not environments or not resolver.applies:
            return False
        try:
            return resolver.environment in environments
        except ClusterNotFoundError as error:
            log.debug("%s is absent: %s", cls.__name__, error)
            return False


def coordinator_address(timeout_secs: float | None, override_coordinator_port: str | None) -> str:
    with _resolver() as resolver:
        address = resolver.coordinator.value
    given = resolver.explicit.coordinator
    is_a_port = override_coordinator_port and not is_service_link(str(override_coordinator_port))
    if is_a_port and not isinstance(address, GrpcTarget) and not (given and given.value.port):
        port = Sourced(str(override_coordinator_port).strip(), "JAX_COORDINATOR_PORT")
        address = Address(address.host, convert(port, parse_port, "Give a free port.").value)
    if selection.current.get() is None and given is None:
        deadline = Deadline(timeout_secs or DEFAULT_TIMEOUT)
        dns.wait_for_name(address, deadline, resolver.settings.advice)
    return str(address)


def process_count() -> int:
    with _resolver() as resolver:
        return resolver.num_processes.value


def process_id() -> int:
    with _resolver() as resolver:
        if resolver.explicit.has("num_processes"):
            check_rank(resolver.process_id, resolver.num_processes)
        return resolver.process_id.value


@contextlib.contextmanager
def _resolver() -> Iterator[Resolver]:
    if (under_way := selection.current.get()) is not None:
        yield under_way.resolver
        return
    with outside_a_bring_up() as resolver:
        yield resolver
