"""JAX's private names. Each is looked up by shape, so that a JAX without it is no crash."""

import importlib
import os
import sys
from collections.abc import Mapping
from typing import Any

from tpucluster._base.switches import is_on
from tpucluster._host.packages import TPU_CLUSTERS

_RECOVERABILITY = "jax_enable_recoverability"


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
    """Whether an argument of initialize() asks for it, or else JAX's option of that meaning."""
    options = {name: f"jax_{name}" for name in ("mtls_cert_file", "mtls_key_file", "mtls_ca_file")}
    options["verify_secure_credentials"] = "jax_distributed_verify_secure_credentials"
    return any(
        _is_set(option) if arguments.get(argument) is None else arguments[argument]
        for argument, option in options.items()
    )


def is_recoverable() -> bool:
    """Whether JAX lets a job outlive its processes, and a restarted one rejoin it."""
    has_option = "jax" not in sys.modules or hasattr(sys.modules["jax"].config, _RECOVERABILITY)
    return has_option and _is_set(_RECOVERABILITY)


def _is_set(option: str) -> bool:
    """Whether JAX's option is. Its variable speaks for it in a supervisor, which has no JAX."""
    config = getattr(sys.modules.get("jax"), "config", None)
    return bool(getattr(config, option, is_on(os.environ, option.upper())))


def asks_for_tpu() -> bool:
    return "tpu" in (getattr(importlib.import_module("jax").config, "jax_platforms", "") or "")
