"""What the platform would tell each host of an emulated pod: its attributes and variables."""

from collections.abc import Mapping
from dataclasses import dataclass

LOOPBACK = "127.0.0.1"
ENVIRONMENTS = ("gce", "gce-multislice", "gke")

# Whatever would make JAX or tpucluster see the real machine's cluster, or leave loopback.
_FOREIGN_PREFIXES = (
    "CLOUD_TPU_",
    "GCE_METADATA_",
    "JAX_COORDINATOR_",
    "JAX_LOCAL_DEVICE_IDS",
    "JAX_MTLS_",
    "KUBERNETES_",
    "MEGASCALE_",
    "OMPI_",
    "SLURM_",
    "TPU_",
    "TPUCLUSTER_NUM_PROCESSES",
    "TPUCLUSTER_PROCESS_ID",
)


def without_real_cluster(environ: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in environ.items()
        if not name.startswith(_FOREIGN_PREFIXES) and not name.lower().endswith("_proxy")
    }


@dataclass(frozen=True)
class Layout:
    """The shape of an emulated pod."""

    hosts: int
    slices: int
    environment: str

    @property
    def accelerator_type(self) -> str:
        return f"v4-{8 * self.hosts}"

    def address(self, rank: int) -> str:
        """That host's address. Only rank 0's is dialled. Names would need DNS."""
        slice_id, worker = divmod(rank, self.hosts)
        return f"127.{slice_id}.{1 + worker // 200}.{1 + worker % 200}" if rank else LOOPBACK

    def attributes(self, rank: int) -> dict[str, str]:
        if self.environment == "gke":
            return {}  # As under Workload Identity.
        worker = str(rank % self.hosts)
        tpu_env = {
            "ACCELERATOR_TYPE": self.accelerator_type,
            **self._shape(),
            "WRAP": "false,false,false",
            "ALT": "false",
            "WORKER_ID": worker,
            **self._megascale(rank),
        }
        return {
            "accelerator-type": self.accelerator_type,
            "agent-worker-number": worker,
            "worker-network-endpoints": ",".join(f"unknown:unknown:{a}" for a in self._peers(rank)),
            "tpu-env": "".join(f"{key}: '{value}'\n" for key, value in tpu_env.items()),
        }

    def variables(self, rank: int) -> dict[str, str]:
        if self.environment != "gke":
            return {}
        return {
            "KUBERNETES_SERVICE_HOST": LOOPBACK,
            "TPU_SKIP_MDS_QUERY": "true",
            "TPU_ACCELERATOR_TYPE": self.accelerator_type,
            "TPU_WORKER_HOSTNAMES": ",".join(self._peers(rank)),
            "TPU_WORKER_ID": str(rank % self.hosts),
            **{f"TPU_{key}": value for key, value in self._shape().items()},
            **self._megascale(rank),
        }

    def _peers(self, rank: int) -> list[str]:
        first = rank - rank % self.hosts
        return [self.address(peer) for peer in range(first, first + self.hosts)]

    def _shape(self) -> dict[str, str]:
        return {
            "HOST_BOUNDS": f"1,1,{self.hosts}",
            "CHIPS_PER_HOST_BOUNDS": "2,2,1",
            "TOPOLOGY": f"2x2x{self.hosts}",
        }

    def _megascale(self, rank: int) -> dict[str, str]:
        if self.slices == 1:
            return {}
        return {
            "MEGASCALE_COORDINATOR_ADDRESS": f"{LOOPBACK}:8080",
            "MEGASCALE_NUM_SLICES": str(self.slices),
            "MEGASCALE_SLICE_ID": str(rank // self.hosts),
        }
