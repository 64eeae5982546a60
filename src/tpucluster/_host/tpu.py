"""This machine's TPU: its chips, and what to tell someone who has none."""

from pathlib import Path
from typing import NamedTuple

from tpucluster._base.address import Address
from tpucluster._base.settings import Settings
from tpucluster._base.text import quoted
from tpucluster._errors import Problem
from tpucluster._host import paths
from tpucluster._host.packages import sees_tpu

_GOOGLE = "0x1ae0"
_LIBTPU_PORT = "8471"
_METRICS_PORT = "8431"
_MEGASCALE_PORT = "8081"


class Chip(NamedTuple):
    """A kind of TPU chip."""

    name: str
    first_jax: str  # The first JAX release whose detection knows the chip.
    runtime: str = ""  # Its runtime version in the Cloud TPU API, which serves none after v6e.


# Google's network card and disk share the vendor id, so the device id decides.
_CHIPS = {
    "0x0027": Chip("v2/v3", "0.4.23", "tpu-ubuntu2204-base"),
    "0x0056": Chip("0x0056", "0.4.23"),
    "0x005e": Chip("v4", "0.4.23", "tpu-ubuntu2204-base"),
    "0x0062": Chip("v5p", "0.4.23", "v2-alpha-tpuv5"),
    "0x0063": Chip("v5e", "0.4.23", "v2-alpha-tpuv5-lite"),
    "0x006f": Chip("v6e", "0.4.33", "v2-alpha-tpuv6e"),
    "0x0076": Chip("tpu7x", "0.7.0"),
    "0x0083": Chip("tpu8i", "0.11.1"),
    "0x007c": Chip("tpu8t", "0.11.1"),
}


def is_tpu_host(settings: Settings) -> bool:
    # JAX honours JAX_FORCE_TPU_INIT whatever its value.
    return "JAX_FORCE_TPU_INIT" in settings.environ or bool(find_chips()) or sees_tpu()


def libtpu_log_folder(settings: Settings) -> str:
    """Where libtpu writes its log; empty if it writes none."""
    folder = settings.text("TPU_LOG_DIR") or "/tmp/tpu_logs"
    return "" if folder == "disabled" else folder


def legacy_node(settings: Settings) -> Problem | None:
    """The problem, if this machine is set up for a legacy TPU Node."""
    sign = settings.first("KUBE_GOOGLE_CLOUD_TPU_ENDPOINTS", "COLAB_TPU_ADDR", "XRT_TPU_CONFIG")
    name = settings.first("TPU_NAME")
    if sign is None and name is not None and name.value.startswith("grpc://"):
        sign = name
    # PyTorch/XLA also sets XRT_TPU_CONFIG on ordinary machines, to a service of its own.
    if sign is None or sign.value.startswith("localservice;"):
        return None
    if sign.source == "KUBE_GOOGLE_CLOUD_TPU_ENDPOINTS" or settings.in_kubernetes:
        symptom = "NOT_FOUND: No ... device found"
        fix = "Run the job in a GKE TPU slice node pool, requesting google.com/tpu."
    else:
        symptom = "DEADLINE_EXCEEDED on port 8470"
        fix = "Switch to a TPU VM runtime and remove any call to colab_tpu.setup_tpu()."
    return Problem(
        f"This machine has no TPU chips: it points at a remote, legacy TPU Node ({sign.source} is "
        f'{quoted(sign.value, 60)}), hence "{symptom}". JAX cannot use TPU Nodes, and Google '
        "ended them in April 2025.",
        fix=fix,
    )


def no_tpu(settings: Settings) -> Problem:
    """Why this machine has no chips, and what to do."""
    if legacy := legacy_node(settings):
        return legacy
    if settings.text("CLOUD_SHELL").lower() == "true":
        return Problem(
            "This is Cloud Shell, which has no TPU chips and no /dev/accel*.",
            fix="Run this on the TPU VM: "
            "gcloud compute tpus tpu-vm ssh TPU_NAME --worker=all --command='tpucluster doctor'",
        )
    return Problem(
        "This is not a TPU host: there are no TPU chips on the PCI bus.",
        fix="Run this on a TPU VM or in a GKE TPU pod, or try: tpucluster simulate",
    )


def find_chips() -> list[Chip]:
    return list(filter(None, map(_chip_at, sorted(paths.SYS.glob("bus/pci/devices/*.0")))))


def device_nodes() -> list[Path]:
    """The chips' nodes. Never open one: a chip can be open in one process only."""
    groups = filter(_may_have_chip, paths.DEV.glob("vfio/[0-9]*"))
    return sorted([*paths.DEV.glob("accel[0-9]*"), *groups])


def _may_have_chip(node: Path) -> bool:
    """Whether that node's IOMMU group may be a chip's, and not a network card's."""
    names = [each.name for each in paths.SYS.glob(f"kernel/iommu_groups/{node.name}/devices/*")]
    slots = (paths.SYS / f"bus/pci/devices/{name.rpartition('.')[0]}.0" for name in names)
    return not names or any(map(_chip_at, slots))


def _chip_at(device: Path) -> Chip | None:
    vendor, kind = ((paths.read(device / name) or "").strip() for name in ("vendor", "device"))
    return _CHIPS.get(kind) if vendor == _GOOGLE else None


def libtpu_ports(settings: Settings) -> list[int]:
    """The ports on which libtpu listens, as far as the variables show."""
    texts = [
        settings.text("TPU_PROCESS_PORT") or _LIBTPU_PORT,
        *(settings.text("TPU_RUNTIME_METRICS_PORTS") or _METRICS_PORT).split(","),
    ]
    if settings.text("MEGASCALE_NUM_SLICES") not in ("", "1"):
        texts.append(settings.text("MEGASCALE_PORT") or _MEGASCALE_PORT)
    return [int(text) for text in texts if text.strip().isdecimal()]


def clash_with_libtpu(coordinator: Address, settings: Settings) -> Problem | None:
    """The problem, if libtpu needs the coordinator's port."""
    listed = map(str.strip, settings.text("TPU_PROCESS_ADDRESSES").split(","))
    own = settings.text("TPU_PROCESS_PORT") or _LIBTPU_PORT
    if own != str(coordinator.port) and str(coordinator) not in listed:
        return None
    return Problem(
        f"libtpu needs the coordinator's port {coordinator.port} too (its own is {_LIBTPU_PORT}, "
        "or what TPU_PROCESS_PORT or TPU_PROCESS_ADDRESSES says).",
        fix="Give the coordinator another port on every host: in its address if that has one, or "
        "else in JAX_COORDINATOR_PORT.",
    )
