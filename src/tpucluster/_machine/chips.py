"""TPU chips on the PCI bus, and their device nodes."""

from pathlib import Path
from typing import NamedTuple

from tpucluster._machine import paths

_GOOGLE = "0x1ae0"


class Chip(NamedTuple):
    name: str
    first_jax: str  # The first JAX release whose detection knows the chip.


# Google's network card and disk share the vendor id, so the device id decides.
_CHIPS = {
    "0x0027": Chip("v2/v3", "0.4.23"),
    "0x0056": Chip("0x0056", "0.4.23"),
    "0x005e": Chip("v4", "0.4.23"),
    "0x0062": Chip("v5p", "0.4.23"),
    "0x0063": Chip("v5e", "0.4.23"),
    "0x006f": Chip("v6e", "0.4.33"),
    "0x0076": Chip("tpu7x", "0.7.0"),
    "0x0083": Chip("tpu8i", "0.11.1"),
    "0x007c": Chip("tpu8t", "0.11.1"),
}


def find_chips() -> list[Chip]:
    def field(device: Path, name: str) -> str:
        return (paths.read(device / name) or "").strip()

    devices = sorted(paths.SYS.glob("bus/pci/devices/*.0"))
    ids = (field(device, "device") for device in devices if field(device, "vendor") == _GOOGLE)
    return [_CHIPS[device_id] for device_id in ids if device_id in _CHIPS]


def device_nodes() -> list[Path]:
    """The chips' nodes. Never open one: a chip can be open in one process only."""
    return sorted([*paths.DEV.glob("accel[0-9]*"), *paths.DEV.glob("vfio/[0-9]*")])
