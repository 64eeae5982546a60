"""This machine's TPU: its chips, libtpu's lock, and what to tell someone who has no chips."""

import os
import re
import shlex
from pathlib import Path
from typing import NamedTuple

from tpucluster._errors import Problem
from tpucluster._machine import paths
from tpucluster._machine.packages import sees_tpu
from tpucluster._machine.processes import Process, describe, has_open
from tpucluster._settings import Settings
from tpucluster._values.text import quoted

_GOOGLE = "0x1ae0"
# A row of /proc/locks. A waiter's row has "->" after the number, and so does not match.
_ROW = re.compile(r"^\d+: +\w+ +\w+ +\w+ +(-?\d+) +([0-9a-f]+):([0-9a-f]+):(\d+) ", re.MULTILINE)


class Chip(NamedTuple):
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
    """It stands for an IOMMU group, which may be a network card's."""
    names = [each.name for each in paths.SYS.glob(f"kernel/iommu_groups/{node.name}/devices/*")]
    slots = (paths.SYS / f"bus/pci/devices/{name.rpartition('.')[0]}.0" for name in names)
    return not names or any(map(_chip_at, slots))


def _chip_at(device: Path) -> Chip | None:
    vendor, kind = ((paths.read(device / name) or "").strip() for name in ("vendor", "device"))
    return _CHIPS.get(kind) if vendor == _GOOGLE else None


def lock_holder() -> Process | None:
    """It never opens libtpu's lock file: closing it again would drop this process's own lock."""
    try:
        file, path = os.stat(paths.LIBTPU_LOCK), os.path.realpath(paths.LIBTPU_LOCK)
    except OSError:
        return None
    for pid, major, minor, inode in _ROW.findall(paths.read(paths.PROC / "locks") or ""):
        # On overlayfs and btrfs, stat() and /proc/locks give one file different devices.
        same_device = os.makedev(int(major, 16), int(minor, 16)) == file.st_dev
        if int(inode) == file.st_ino and (same_device or has_open(int(pid), {path})):
            return describe(max(int(pid), 0))
    return None


def tpu_in_use(settings: Settings) -> Problem | None:
    """Another process holds the lock that this one's libtpu will need."""
    holder = lock_holder() if libtpu_takes_lock(settings) else None
    return held_lock(holder) if holder and holder.pid != os.getpid() else None


def held_lock(holder: Process) -> Problem:
    path = shlex.quote(str(paths.LIBTPU_LOCK))
    return Problem(
        f"the TPU is already in use: {holder if holder.pid else 'a hidden process'} holds {path}",
        fix=holder.kill_command() if holder.pid else f"sudo lsof {path}",
    )


def libtpu_takes_lock(settings: Settings) -> bool:
    allowed = settings.text("ALLOW_MULTIPLE_LIBTPU_LOAD").lower() not in ("", "0", "false")
    bounds = settings.first("TPU_CHIPS_PER_PROCESS_BOUNDS", "TPU_CHIPS_PER_HOST_BOUNDS")
    return not allowed and (bounds is None or bounds.value == "2,2,1")


def may_reopen_lock(file: os.stat_result) -> bool:
    """fs.protected_regular keeps even root from reopening another user's file in /tmp."""
    folder = os.stat(paths.LIBTPU_LOCK.parent)
    setting = (paths.read(paths.PROC / "sys/fs/protected_regular") or "0").strip()
    is_protected = setting != "0" and folder.st_mode & 0o1002 == 0o1002
    is_foreign = file.st_uid not in (os.geteuid(), folder.st_uid)
    return os.access(paths.LIBTPU_LOCK, os.R_OK | os.W_OK) and not (is_protected and is_foreign)
