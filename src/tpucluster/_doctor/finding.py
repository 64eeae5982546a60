"""What a check is given, and what it returns."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from tpucluster._detect.cluster import Cluster
from tpucluster._detect.resolver import ExplicitValues, Resolver
from tpucluster._errors import Problem, TpuClusterError
from tpucluster._machine.tpu import Chip, find_chips
from tpucluster._settings import Settings
from tpucluster._values.address import Address
from tpucluster._values.deadline import Deadline
from tpucluster._values.sourced import Sourced

Status = Literal["ok", "warn", "fail", "unknown", "skip"]

_METADATA_SECONDS = 4.5  # Enough to believe one 404, and short enough for a report in 10 s.
_SLURM = ("SLURM_JOB_ID", "SLURM_STEP_NODELIST", "SLURM_NTASKS", "SLURM_PROCID", "SLURM_LOCALID")
_OMPI = ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK")
_OMPI_URI = "OMPI_MCA_orte_hnp_uri"
_JOB_PORTS = range(61440, 65536)  # JAX picks one of these by the job's number.


@dataclass(frozen=True)
class Finding:
    status: Status
    message: str
    fix: str | None = None
    retryable: bool = False  # For a failure: whether it may pass by itself.

    @classmethod
    def of(cls, found: Problem | TpuClusterError, status: Status = "fail") -> "Finding":
        problem = found if isinstance(found, Problem) else Problem.of(found)
        return cls(status, problem.message, problem.fix or None, problem.retryable)


class HostFacts:
    """This host. Each fact is gathered once, for all the checks that need it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.resolver = Resolver(settings, limit=Deadline(_METADATA_SECONDS))

    @cached_property
    def chips(self) -> list[Chip]:
        return find_chips()

    @cached_property
    def detection(self) -> Cluster | TpuClusterError:
        try:
            self.resolver.require_tpu()
            if values := launcher_values(self.settings, self.resolver.explicit):
                self.resolver = self.resolver.completed_by(values)
            return self.resolver.cluster()
        except TpuClusterError as error:
            return error

    @property
    def coordinator(self) -> Address:
        return self.resolver.coordinator.value

    @property
    def cluster(self) -> Cluster | None:
        return self.detection if isinstance(self.detection, Cluster) else None


NO_TPU = Finding("skip", "no TPU here")
NO_CLUSTER = Finding("skip", "no cluster was detected")
ONLY_FOR_GRPC = Finding("skip", "only gRPC understands the coordinator's address")


def launcher_values(settings: Settings, explicit: ExplicitValues) -> dict[str, Sourced[str]]:
    """What JAX will take from Open MPI or Slurm. The doctor cannot import JAX to ask it."""
    if explicit.opts_in:
        return {}
    if all(map(settings.text, _OMPI)):
        count, rank, source = _OMPI[0], _OMPI[1], _OMPI_URI
        uri = re.match(r"(\d+).*?tcp6?://\[?(.+?)(?:[,\]]|:\d+$)", settings.text(source))
        host, job = (uri[2], int(uri[1]) // len(_JOB_PORTS)) if uri else ("", 0)
    elif all(map(settings.text, _SLURM)) and settings.text("SLURM_JOB_ID").isdecimal():
        count, rank, source = "SLURM_NTASKS", "SLURM_PROCID", "SLURM_STEP_NODELIST"
        nodes = re.match(r"([^,\[]*)\[?(\d*)", settings.text(source))
        host, job = "".join(nodes.groups() if nodes else ()), int(settings.text("SLURM_JOB_ID"))
    else:
        return {}
    variables = {"num_processes": count, "process_id": rank}
    values = {name: Sourced(settings.text(each), each) for name, each in variables.items()}
    if host:
        port = "" if explicit.port_variable else f":{_JOB_PORTS[job % len(_JOB_PORTS)]}"
        values["coordinator_address"] = Sourced(f"{Address(host)}{port}", source)
    return {name: value for name, value in values.items() if not explicit.has(name)}
