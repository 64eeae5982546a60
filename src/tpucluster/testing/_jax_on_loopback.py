"""Making a real JAX on the CPU behave like one on an emulated pod's host."""

import functools
import importlib
import os
from typing import Any

from tpucluster._jax import internals
from tpucluster._jax.activation import after_import
from tpucluster.testing._sockets import LOOPBACK


def fit_jax_when_imported() -> None:
    after_import("jax", functools.partial(_fit, "TPU_SKIP_MDS_QUERY" in os.environ))


def _fit(was_skipping_metadata: bool) -> None:
    jax = importlib.import_module("jax")
    if not was_skipping_metadata:
        os.environ.pop("TPU_SKIP_MDS_QUERY", None)  # JAX sets it when it sees no chips.
    importlib.import_module("requests")  # JAX would import it while the fault's clock runs.
    # Older releases ignore the variable, and pods must not share one port.
    stock = internals.private("clusters.cloud_tpu_cluster")
    stock.coordinator_port = os.environ.get("JAX_COORDINATOR_PORT", stock.coordinator_port)
    try:
        jax.config.update("jax_cpu_collectives_implementation", "gloo")
    except AttributeError:
        jax.config.update("jax_cpu_enable_gloo_collectives", True)
    # Left alone, gloo looks this machine's name up and listens on that address.
    lib = internals.private("lib")
    extension = getattr(lib, "_jax", None) or lib.xla_extension
    make_gloo = extension.make_gloo_tcp_collectives

    def make_on_loopback(distributed_client: Any, **options: Any) -> Any:
        # An older JAX asks for it even in a script that has not connected.
        options["hostname"] = LOOPBACK
        return distributed_client and make_gloo(distributed_client, **options)

    extension.make_gloo_tcp_collectives = make_on_loopback
