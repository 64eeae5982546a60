"""The one resolver behind detect() and every cluster class.

It turns the slice's values into the job's three, unless an argument or an override gives them.
"""

import contextlib
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from tpucluster._advice import IN_AN_INSTANCE_GROUP, ON_VMS, Advice
from tpucluster._detect.cluster import Cluster
from tpucluster._detect.slices import SLICE_COORDINATOR, SliceResolver
from tpucluster._errors import ConfigurationError, TpuClusterError
from tpucluster._settings import Settings, Sourced, convert
from tpucluster._values.address import Address, GrpcTarget, parse_address
from tpucluster._values.tracebacks import without_our_frames


@without_our_frames
def detect() -> Cluster:
    """Work out this process's place in its job, without importing JAX or waiting for a peer.

    Raises NotOnTpuError off a TPU host, and another TpuClusterError rather than guess.
    """
    with outside_a_bring_up() as resolver:
        resolver.require_tpu()
        return resolver.cluster()


@contextlib.contextmanager
def outside_a_bring_up() -> Iterator["Resolver"]:
    """A script that ends on an error of this resolver's has ended on a failed bring-up."""
    try:
        with Resolver(Settings()) as resolver:
            yield resolver
    except TpuClusterError:
        from tpucluster._exit.act import this_process  # A healthy host has no need of it.

        this_process.expect_failure()
        raise


class Resolver(SliceResolver):
    def completed_by(self, answers: Mapping[str, Sourced[Any]]) -> "Resolver":
        """A resolver that takes a user's class's answers as it would arguments."""
        completed = Resolver(self.settings, {**self.explicit.all_arguments, **answers})
        completed.metadata = self.metadata
        return completed

    @property
    def applies(self) -> bool:
        return self.explicit.opts_in or self.on_tpu

    @property
    def advice(self) -> Advice:
        """Compute Engine's tpu-env has keys of its own, by which an instance group shows."""
        is_group = "TPU_WORKER_ID" in vars(self).get("tpu_env", ())
        advice = self.settings.advice
        return IN_AN_INSTANCE_GROUP if is_group and advice is ON_VMS else advice

    def require_tpu(self) -> None:
        if not self.applies:
            raise self._not_on_tpu()

    def cluster(self) -> Cluster:
        _ = self.metadata  # A malformed time limit is an error before the day that it is needed.
        environment = self.environment
        fields: dict[str, Sourced[Any]] = {
            "num_processes": self.num_processes,
            "process_id": self.process_id,
            "coordinator_address": Sourced(str(self.coordinator.value), self.coordinator.source),
        }
        check_rank(self.process_id, self.num_processes)
        if environment != "manual":
            fields["hosts"] = Sourced(self.slice_list.hosts, self.slice_list.source)
            fields["num_slices"] = self.num_slices
        if not self.explicit.has("process_id"):
            fields["slice_id"] = self.slice_id
            fields["process_id_in_slice"] = self.rank_in_slice
        return Cluster(
            environment=environment,
            sources={name: field.source for name, field in fields.items()},
            **{name: field.value for name, field in fields.items()},
        )

    @cached_property
    def environment(self) -> str:
        has_address = self.explicit.has("coordinator_address") or self.settings.text(
            SLICE_COORDINATOR
        )
        if has_address and self.explicit.has("num_processes") and self.explicit.has("process_id"):
            return "manual"
        several_slices = self.num_slices.value > 1
        if self.settings.in_kubernetes:
            return "gke"
        return "gce-multislice" if several_slices else "gce"

    @cached_property
    def num_processes(self) -> Sourced[int]:
        if self.explicit.num_processes:
            return self.explicit.num_processes
        count = len(self.slice_list.hosts) * self.num_slices.value
        return self._across_slices(count, self.slice_list.source, self.num_slices)

    @cached_property
    def process_id(self) -> Sourced[int]:
        if self.explicit.process_id:
            return self.explicit.process_id
        rank = self.slice_id.value * len(self.slice_list.hosts) + self.rank_in_slice.value
        return self._across_slices(rank, self.rank_in_slice.source, self.slice_id)

    def _across_slices(self, value: int, source: str, slice_part: Sourced[int]) -> Sourced[int]:
        several = self.num_slices.value > 1
        return Sourced(value, f"{source} and {slice_part.source}" if several else source)

    @cached_property
    def coordinator(self) -> Sourced[Address]:
        found = self.explicit.coordinator or self._detected_coordinator()
        if isinstance(found.value, GrpcTarget):
            return found
        host, port = found.value
        return Sourced(Address(host, port or self.explicit.port.value), found.source)

    def _detected_coordinator(self) -> Sourced[Address]:
        fix = "Set it to the address of worker 0 of slice 0."
        if text := self.megascale(SLICE_COORDINATOR):
            # Its port is Megascale's own.
            return convert(text, lambda value: Address(parse_address(value).host), fix)
        self._require_one_slice(SLICE_COORDINATOR, fix)
        return Sourced(Address(self.slice_list.hosts[0]), self.slice_list.source)


def check_rank(rank: Sourced[int], count: Sourced[int]) -> None:
    if not 0 <= rank.value < count.value:
        raise ConfigurationError(
            f"The process id is {rank.value} ({rank.source}), but the number of processes is "
            f"{count.value} ({count.source}).",
            fix="Ids count from 0 and must be below the number of processes; correct either.",
        )
