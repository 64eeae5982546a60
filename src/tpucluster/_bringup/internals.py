"""JAX's private names. Each is looked up by shape, so that a JAX without it is no crash."""

import importlib
from collections.abc import Mapping
from typing import Any

from tpucluster._host.packages import TPU_CLUSTERS


def private(module: str) -> Any:
    """Import one of JAX's private modules."""
    return importlib.import_module(f"jax._src.{module}".rstrip("."))


def find(module: str, name: str) -> Any:
    """``name`` in one of JAX's private modules, or None on a JAX that has moved it."""
    try:
        return getattr(private(module), name, None)
    except ImportError:
        return None


def registry() -> list[Any] | None:
    """The very list in which JAX looks for the first present cluster class."""
    classes = getattr(find("clusters", "ClusterEnv"), "_cluster_types", None)
    return classes if isinstance(classes, list) else None


def is_stock_tpu_class(cls: type) -> bool:
    return cls.__module__ == TPU_CLUSTERS


def is_connected(state: object) -> bool:
    return getattr(state, "client", None) is not None


def loaded_versions() -> dict[str, str]:
    jax = importlib.import_module("jax")
    jaxlib = importlib.import_module("jaxlib.version")
    return {"jax": jax.__version__, "jaxlib": jaxlib.__version__}


def uses_mtls(arguments: Mapping[str, Any]) -> bool:
    options = {name: name for name in ("mtls_cert_file", "mtls_key_file", "mtls_ca_file")}
    options["verify_secure_credentials"] = "distributed_verify_secure_credentials"
    return any(
        getattr(find("config", option), "value", None)
        if arguments.get(argument) is None
        else arguments[argument]
        for argument, option in options.items()
    )


def is_recoverable() -> bool:
    """Whether JAX lets a job outlive its processes, and a restarted one rejoin it."""
    return bool(getattr(importlib.import_module("jax").config, "jax_enable_recoverability", False))


def asks_for_tpu() -> bool:
    return "tpu" in (getattr(importlib.import_module("jax").config, "jax_platforms", "") or "")
