"""Facts about the installed JAX and libtpu, found without importing them."""

import importlib.metadata
import importlib.util
import re
import sys
from pathlib import Path

LIBTPU_PACKAGES = ("libtpu", "libtpu-nightly")
TPU_CLUSTERS = "jax._src.clusters.cloud_tpu_cluster"
_NEWEST_KNOWN_PORT = 8482


def installed_version(*packages: str) -> str:
    """The version of the first of these that is installed, or an empty string."""
    for package in packages:
        try:
            return importlib.metadata.version(package) or ""
        except (importlib.metadata.PackageNotFoundError, KeyError, OSError, ValueError):
            continue  # A damaged package must not stop a bring-up.
    return ""


def numbers(version: str) -> tuple[int, ...]:
    """The leading numbers: (0, 4, 34) for ``0.4.34.dev20241002+local``."""
    leading = re.match(r"[0-9]{1,9}(\.[0-9]{1,9})*", version)
    return tuple(map(int, leading[0].split("."))) if leading else ()


def same_release(one: str, other: str) -> bool:
    """Whether two versions differ at most in a patch, build or development suffix."""
    return one == other or numbers(one)[:3] == numbers(other)[:3]


def sees_tpu() -> bool:
    """Whether a JAX that is already loaded found chips, which may be newer than our table."""
    init = sys.modules.get("jax._src.cloud_tpu_init")
    # Releases from before this function set the flag for a mere libtpu package.
    checks_chips = hasattr(init, "get_tpu_library_path")
    return checks_chips and bool(getattr(init, "running_in_cloud_tpu_vm", False))


def default_port() -> int:
    """JAX's own coordinator port, so that hosts with and without tpucluster meet."""
    port = getattr(sys.modules.get(TPU_CLUSTERS), "coordinator_port", None)
    if port is None:
        source = source_of(TPU_CLUSTERS)
        found = re.search(r"^coordinator_port\b[^=\n]*= *['\"]?(\d+)", source, re.MULTILINE)
        port = found and found[1]
    return int(str(port)) if str(port).isdecimal() else _NEWEST_KNOWN_PORT


def source_of(module: str) -> str:
    """The text of one of JAX's modules; empty when it cannot be read."""
    try:
        packages = Path(getattr(importlib.util.find_spec("jax"), "origin", "") or "").parent.parent
        return (packages / f"{module.replace('.', '/')}.py").read_text(encoding="utf-8")
    except (ImportError, OSError, ValueError):
        return ""
