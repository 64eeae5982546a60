"""As much of a process's place as can be had quickly, when the usual way is closed."""

import contextlib
from typing import NamedTuple

from tpucluster._detect.resolver import Resolver
from tpucluster._errors import TpuClusterError
from tpucluster._settings import Settings
from tpucluster._values.address import Address
from tpucluster._values.deadline import Deadline

_LIST_SECONDS = 2.5  # Over before the metadata client would warn about its retries.


class PartialPlace(NamedTuple):
    coordinator: Address | None
    rank: int | None
    size: int | None


def after_a_failure(resolver: Resolver, seconds: float) -> PartialPlace:
    """Whatever does not depend on the value that could not be had."""
    coordinator = rank = count = None
    resolver.limit_metadata(seconds)
    with contextlib.suppress(TpuClusterError):
        try:
            coordinator = resolver.coordinator.value
        except TpuClusterError:
            # Right for one slice, and for slice 0. On any other, nobody listens there.
            coordinator = Address(resolver.slice_list.hosts[0], resolver.explicit.port.value)
    with contextlib.suppress(TpuClusterError):
        rank = resolver.process_id.value
    with contextlib.suppress(TpuClusterError):
        count = resolver.num_processes.value
    resolver.close()
    return PartialPlace(coordinator, rank, count)


def own_slice(settings: Settings) -> tuple[tuple[str, ...], str]:
    """The slice's hosts and this one's entry, whatever rank it was given; empty if unknown."""
    if Resolver(settings).explicit.opts_in:  # The overrides promise that nothing is asked.
        settings = Settings({**settings.environ, "TPU_SKIP_MDS_QUERY": "1"})
    with Resolver(settings, limit=Deadline(_LIST_SECONDS)) as resolver:
        try:
            hosts, _, rank_variables = resolver.slice_list
            return (
                ((), "") if rank_variables == () else (hosts, hosts[resolver.rank_in_slice.value])
            )
        except TpuClusterError:
            return (), ""
