"""Every use of JAX's private modules. Importing this file does not import JAX."""

import importlib
import importlib.util
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_TPU_CLUSTERS = "clusters.cloud_tpu_cluster"
_NEWEST_KNOWN_PORT = 8482


def private(module: str) -> Any:
    """Import one of JAX's private modules."""
    return importlib.import_module(f"jax._src.{module}")


def _if_loaded(module: str) -> Any:
    return sys.modules.get(f"jax._src.{module}")


def cluster_env() -> Any:
    """JAX's ClusterEnv, or None on a JAX that has moved it."""
    return _find("clusters", "ClusterEnv")


def registry() -> list[Any] | None:
    """The very list in which JAX looks for the first present cluster class."""
    classes = getattr(cluster_env(), "_cluster_types", None)
    return classes if isinstance(classes, list) else None


def is_stock_tpu_class(cls: type) -> bool:
    return cls.__module__ == f"jax._src.{_TPU_CLUSTERS}"


def state_class() -> Any:
    return _find("distributed", "State")


def is_connected() -> bool:
    return getattr(_find("distributed", "global_state"), "client", None) is not None


def loaded_versions() -> tuple[str, str]:
    """Of jax and jaxlib."""
    jax, jaxlib = importlib.import_module("jax"), importlib.import_module("jaxlib.version")
    return jax.__version__, jaxlib.__version__


def sees_tpu() -> bool:
    """Whether a JAX that is already loaded found chips, which may be newer than our table."""
    init = _if_loaded("cloud_tpu_init")
    # Releases from before this function set the flag for a mere libtpu package.
    checks_chips = hasattr(init, "get_tpu_library_path")
    return checks_chips and bool(getattr(init, "running_in_cloud_tpu_vm", False))


def uses_mtls(arguments: Mapping[str, Any]) -> bool:
    config = _if_loaded("config")
    options = {name: name for name in ("mtls_cert_file", "mtls_key_file", "mtls_ca_file")}
    options["verify_secure_credentials"] = "distributed_verify_secure_credentials"
    return any(
        getattr(getattr(config, option, None), "value", None)
        if arguments.get(argument) is None
        else arguments[argument]
        for argument, option in options.items()
    )


def default_port() -> int:
    """The installed JAX's coordinator port, so that hosts with and without tpucluster meet."""
    port = getattr(_if_loaded(_TPU_CLUSTERS), "coordinator_port", None) or _port_in_source()
    return int(port) if str(port).isdecimal() else _NEWEST_KNOWN_PORT


def _port_in_source() -> str:
    try:
        spec = importlib.util.find_spec("jax")
        if spec is None or spec.origin is None:
            return ""
        file = Path(spec.origin).parent / "_src" / f"{_TPU_CLUSTERS.replace('.', '/')}.py"
        source = file.read_text(encoding="utf-8")
    except (ImportError, OSError, ValueError):
        return ""
    assignment = re.search(r"^coordinator_port\b[^=\n]*= *['\"]?(\d+)", source, re.MULTILINE)
    return assignment[1] if assignment else ""


def _find(module: str, name: str) -> Any:
    try:
        return getattr(private(module), name, None)
    except ImportError:
        return None
