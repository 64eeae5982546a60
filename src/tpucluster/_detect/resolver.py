"""The one resolver behind detect() and every cluster class.

Each value is a cached property that takes it from the first place that has it. Properties call each
other, so asking for one reads exactly what it depends on, and every value remembers its source for
error messages. What nobody needs is neither read nor validated.
"""

import contextlib
import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from tpucluster import _errors
from tpucluster._base import advice
from tpucluster._base.address import Address, GrpcTarget, parse_address, parse_port
from tpucluster._base.advice import Advice
from tpucluster._base.deadline import Deadline
from tpucluster._base.log import warn
from tpucluster._base.settings import Settings
from tpucluster._base.sourced import Sourced, convert, in_range
from tpucluster._base.text import counted, quoted, trim, whole_number
from tpucluster._detect import metadata, parsers
from tpucluster._detect import slice_list as lists
from tpucluster._detect.cluster import Cluster
from tpucluster._detect.explicit import (
    MAX_PROCESSES,
    ExplicitValues,
    is_service_link,
)
from tpucluster._errors import ConfigurationError, MetadataError
from tpucluster._host.tpu import is_tpu_host, no_tpu

_ENDPOINTS = "worker-network-endpoints"
_WORKER_NUMBER = "agent-worker-number"
_SLICE_COORDINATOR = "MEGASCALE_COORDINATOR_ADDRESS"
_SLICE_VARIABLES = (_SLICE_COORDINATOR, "MEGASCALE_NUM_SLICES", "MEGASCALE_SLICE_ID")


class Resolver(contextlib.AbstractContextManager["Resolver"]):
    """Works out this process's place in its job. See the module's docstring."""

    def __init__(
        self,
        settings: Settings,
        arguments: Mapping[str, Any] | None = None,
        limit: Deadline | None = None,
    ) -> None:
        self.settings = settings
        self.explicit = ExplicitValues(settings, arguments or {})
        self.metadata = metadata.MetadataClient(settings, limit or Deadline(math.inf))

    def __exit__(self, *exc_info: object) -> None:
        metadata.share_deadline(self.metadata, None)  # A user's class may have kept it.
        self.metadata.close()

    @cached_property
    def on_tpu(self) -> bool:
        return is_tpu_host(self.settings)

    @cached_property
    def search(self) -> lists.EnvironmentSearch:
        return lists.EnvironmentSearch(self.settings)

    @cached_property
    def slice_list(self) -> lists.SliceList:
        """The slice's processes: from a variable, the bounds or metadata, in that order."""
        found = self.search.found
        alone = self.search.alone_by_bounds
        if found is None and alone is not None:
            found = self._pod_despite_bounds() or alone
        if found is None:
            if not self.on_tpu:
                raise self._not_on_tpu()
            found = self._metadata_list
            if found is None:
                raise self._not_found()
        self.search.refuse_alone_while_file_is_empty(found)
        if shortfall := self.search.bounds_beyond(found):
            fix = self._fix_for_short_list(found)
            warn(f"{shortfall}, so libtpu may wait for the rest. {fix}")
        return found

    def _fix_for_short_list(self, found: lists.SliceList) -> str:
        if len(found.hosts) > 1:
            return lists.LIST_FIX
        everywhere = self.settings.advice.run_everywhere
        return f"{lists.LIST_FIX}. {everywhere} {advice.run_alone(self.settings.environ)}"

    @cached_property
    def _metadata_list(self) -> lists.SliceList | None:
        hosts = self.metadata.get(_ENDPOINTS, parsers.parse_host_list) if self.on_tpu else None
        return None if hosts is None else lists.SliceList(hosts, f"metadata {_ENDPOINTS}", None)

    @cached_property
    def _metadata_rank(self) -> Sourced[str] | None:
        number = self.metadata.get(_WORKER_NUMBER, whole_number)
        return None if number is None else Sourced(str(number), f"metadata {_WORKER_NUMBER}")

    def _pod_despite_bounds(self) -> lists.SliceList | None:
        """Metadata's list, if something that was given overrules bounds of all ones."""
        explicit = self.explicit
        if explicit.num_processes is not None:
            return self._metadata_list if explicit.num_processes.value > 1 else None
        given = explicit.coordinator
        if given is not None and isinstance(given.value, GrpcTarget):  # It may lead anywhere.
            return self._metadata_list if explicit.has("process_id") else None
        if given is not None and not explicit.names_another_host:
            return None
        slices = self.megascale("MEGASCALE_NUM_SLICES")
        if explicit.has("process_id") or (slices is not None and slices.value != "1"):
            return self._metadata_list
        pod = self._metadata_list if explicit.coordinator else None
        if explicit.coordinator is None or pod is None:
            return None
        # Any worker but the first that names itself as the coordinator means to be alone.
        named = explicit.coordinator.value.host
        places = {str(place) for place, host in enumerate(pod.hosts) if place and host == named}
        own = self._metadata_rank if places else None
        return None if own is not None and own.value in places else pod

    @cached_property
    def rank_in_slice(self) -> Sourced[int]:
        """This process's place in its slice's list, from the source that goes with that list."""
        found = self.slice_list
        hosts, source, variables = found
        text = self.settings.first(*variables or ())
        if variables is None or (variables and self._is_the_pods_own_list(text)):
            wanted = f"metadata {_WORKER_NUMBER}"
            text = self._metadata_rank or text
            fix = "Set TPU_WORKER_HOSTNAMES and TPU_WORKER_ID yourself, or recreate the TPU."
        else:
            wanted = " or ".join(variables) or "list"
            fix = self.settings.advice.give_worker_id
        size = f"{source} lists {counted(len(hosts), 'process')}"
        if text is not None:
            try:
                return in_range(text, 0, len(hosts) - 1, f"{size}. {fix}")
            except ConfigurationError:
                shortfall = self.search.bounds_beyond(found)
                if shortfall and text.value.isdecimal():
                    place = f"process {quoted(text.value)} ({text.source})"
                    cause = f"{shortfall}, and this is {place}."
                    raise ConfigurationError(cause, fix=self._fix_for_short_list(found)) from None
                raise
        if len(hosts) > 1:
            cause = f"{size}, but there is no {wanted} to say which this is."
            raise ConfigurationError(cause, fix=fix)
        count = self.explicit.num_processes
        if count is not None and count.value > self.num_slices.value:
            raise ConfigurationError(
                f"{count.source} is {count.value}, but {source} has this process alone, so every "
                "host would take rank 0.",
                fix="Give process_id too, or set TPU_WORKER_HOSTNAMES and TPU_WORKER_ID.",
            )
        return Sourced(0, source)

    def _is_the_pods_own_list(self, rank: Sourced[str] | None) -> bool:
        """Whether a variable only repeats metadata's list, whose rank JAX would then use."""
        hosts = self.slice_list.hosts
        if self.settings.in_kubernetes or len(hosts) == 1:
            return False
        variables_suffice = all(name in self.settings.environ for name in _SLICE_VARIABLES)
        try:
            if rank is not None:
                # tpu-env is read for the slices. If it agrees, nothing more is asked.
                worker = self.tpu_env.get("WORKER_ID") or self.tpu_env.get("TPU_WORKER_ID")
                if worker == rank.value or self.settings.skips_metadata:
                    return False
            return self._metadata_list is not None and self._metadata_list.hosts == hosts
        except MetadataError as error:
            if rank is not None and (variables_suffice or metadata.is_forbidden(error)):
                return False
            raise

    @cached_property
    def num_slices(self) -> Sourced[int]:
        most = MAX_PROCESSES // len(self.slice_list.hosts)
        if text := self.megascale("MEGASCALE_NUM_SLICES"):
            return in_range(text, 1, most, "Set it to the number of slices in the job.")
        return Sourced(1, "default")

    @cached_property
    def slice_id(self) -> Sourced[int]:
        count = self.num_slices.value
        fix = "Give each slice its own MEGASCALE_SLICE_ID, counting from 0."
        if text := self.megascale("MEGASCALE_SLICE_ID"):
            source = self.num_slices.source.replace("default", "MEGASCALE_NUM_SLICES is not set")
            size = f"The job has {counted(count, 'slice')} ({source})."
            return in_range(text, 0, count - 1, f"{size} {fix}")
        self._require_one_slice("MEGASCALE_SLICE_ID", fix)
        return Sourced(0, "default")

    def _require_one_slice(self, missing: str, fix: str) -> None:
        if self.num_slices.value > 1:
            raise ConfigurationError(
                f"{self.num_slices.source} is {self.num_slices.value}, but {missing} is not set.",
                fix=fix,
            )

    def megascale(self, name: str) -> Sourced[str] | None:
        """A MEGASCALE_* value, from the environment or else from tpu-env."""
        # As in JAX, a blank variable masks metadata: that is how one slice is run on its own.
        if name in self.settings.environ:
            return self.settings.first(name)
        text = trim(self.tpu_env.get(name, ""))
        return Sourced(text, f"{name} in metadata tpu-env") if text else None

    @cached_property
    def tpu_env(self) -> Mapping[str, str]:
        """Metadata's tpu-env; empty where it is not to be asked or trusted."""
        # What a Kubernetes node's server says need not be true of a pod that has its own list.
        own_list = self.search.found
        has_own_list = (own_list or self.search.alone_by_bounds) is not None
        if not self.on_tpu or (self.settings.in_kubernetes and has_own_list):
            return {}
        try:
            return self.metadata.get("tpu-env", parsers.parse_tpu_env) or {}
        except MetadataError as error:
            has_rank = own_list and (
                len(own_list.hosts) == 1 or self.settings.first(*own_list.rank_variables or ())
            )
            if not (has_rank and metadata.is_forbidden(error)):
                raise
        warn(
            "the metadata server forbids reading tpu-env (HTTP 403), so only variables "
            "describe this job. Several slices need the MEGASCALE_* variables too."
        )
        return {}

    def _not_on_tpu(self) -> _errors.NotOnTpuError:
        problem = no_tpu(self.settings)
        return _errors.NotOnTpuError(problem.cause, fix=problem.fix)

    def _not_found(self) -> _errors.ClusterNotFoundError:
        metadata = f"the metadata server has no {_ENDPOINTS} (HTTP 404)"
        if self.settings.skips_metadata:
            metadata = "TPU_SKIP_MDS_QUERY forbids asking the metadata server"
        return _errors.ClusterNotFoundError(
            "This is a TPU host, but nothing lists its slice's processes: TPU_PROCESS_ADDRESSES "
            f"and TPU_WORKER_HOSTNAMES hold no list, and {metadata}.",
            *(f"{reason}." for reason in self.search.passed_over),
            fix=self.settings.advice.give_host_list,
        )

    def completed_by(self, answers: Mapping[str, Sourced[Any]]) -> "Resolver":
        """A resolver that takes a user's class's answers as it would arguments."""
        completed = Resolver(self.settings, {**self.explicit.all_arguments, **answers})
        completed.metadata = self.metadata
        return completed

    @property
    def applies(self) -> bool:
        """Whether tpucluster starts a job here, rather than leave that to JAX."""
        return self.explicit.opts_in or self.on_tpu

    @property
    def advice(self) -> Advice:
        """The launcher's advice. An instance group shows by the keys of its tpu-env."""
        is_group = "TPU_WORKER_ID" in vars(self).get("tpu_env", ())
        usual = self.settings.advice
        return advice.IN_AN_INSTANCE_GROUP if is_group and usual is advice.ON_VMS else usual

    def require_tpu(self) -> None:
        if not self.applies:
            raise self._not_on_tpu()

    def cluster(self) -> Cluster:
        """Resolve and check everything."""
        metadata.time_limits(self.settings)  # A malformed one is an error before it is needed.
        environment = self.environment
        fields: dict[str, Sourced[Any]] = {
            "num_processes": self.num_processes,
            "process_id": self.process_id,
            "coordinator_address": Sourced(str(self.coordinator.value), self.coordinator.source),
        }
        self.check_rank()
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

    def check_rank(self) -> None:
        rank = self.process_id
        count = self.num_processes
        if not 0 <= rank.value < count.value:
            raise ConfigurationError(
                f"The process id is {rank.value} ({rank.source}), but the number of processes is "
                f"{count.value} ({count.source}).",
                fix="Ids count from 0 and must be below the number of processes; correct either.",
            )

    @cached_property
    def environment(self) -> str:
        has = self.explicit.has
        has_address = has("coordinator_address") or self.settings.text(_SLICE_COORDINATOR)
        if has_address and has("num_processes") and has("process_id"):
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

    def coordinator_on(self, port: str | None) -> Address:
        """The coordinator, on the port that JAX passes to a class unless the address has one."""
        address = self.coordinator.value
        given = self.explicit.coordinator
        is_fixed = isinstance(address, GrpcTarget) or (given and given.value.port)
        if not port or is_service_link(str(port)) or is_fixed:
            return address
        text = Sourced(str(port).strip(), "JAX_COORDINATOR_PORT")
        return Address(address.host, convert(text, parse_port, "Give a free port.").value)

    def _detected_coordinator(self) -> Sourced[Address]:
        fix = "Set it to the address of worker 0 of slice 0."
        if text := self.megascale(_SLICE_COORDINATOR):
            # Its port is Megascale's own.
            return convert(text, lambda value: Address(parse_address(value).host), fix)
        self._require_one_slice(_SLICE_COORDINATOR, fix)
        return Sourced(Address(self.slice_list.hosts[0]), self.slice_list.source)
