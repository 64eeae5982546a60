"""Fails when the installed JAX's TPU bring-up uses a variable, key or argument that is new to us.

tpucluster's classes replace JAX's, and so would hide a new feature. Support it, or decide that it
does not concern us, and then add it below. It also fails if a computation goes unseen.
"""

import ast
import importlib.metadata
import inspect
import re
import sys

from evidence import computations
from tpucluster._bringup import internals

KNOWN_NAMES = {
    # Read by tpucluster too.
    "GCE_METADATA_IP",
    "JAX_COORDINATOR_ADDRESS",
    "JAX_COORDINATOR_BIND_ADDRESS",
    "JAX_COORDINATOR_PORT",
    "MEGASCALE_COORDINATOR_ADDRESS",
    "MEGASCALE_NUM_SLICES",
    "MEGASCALE_SLICE_ID",
    "TPU_PROCESS_ADDRESSES",
    "TPU_PROCESS_ADDRESSES_PATH",
    "TPU_SKIP_MDS_QUERY",
    "TPU_WORKER_HOSTNAMES",
    "TPU_WORKER_ID",
    "agent-worker-number",
    "tpu-env",
    "worker-network-endpoints",
    # Read by code that tpucluster leaves in place.
    "JAX_LOCAL_DEVICE_IDS",
    "JAX_PARTITION_INDEX",
    "JAX_SLICE_INDEX",
}
KNOWN_SIGNATURES = {
    "initialize": """self coordinator_address num_processes process_id local_device_ids
        cluster_detection_method initialization_timeout coordinator_bind_address
        heartbeat_timeout_seconds shutdown_timeout_seconds partition_index mtls_cert_file
        mtls_key_file mtls_ca_file mtls_peer_uri_prefix verify_secure_credentials slice_index
        service_heartbeat_interval_seconds service_max_missing_heartbeats
        client_heartbeat_interval_seconds client_max_missing_heartbeats""",
    "auto_detect_unset_distributed_params": """coordinator_address num_processes process_id
        local_device_ids cluster_detection_method initialization_timeout""",
    "get_coordinator_address": "timeout_secs override_coordinator_port",
    "wait_for_coordinator": "coordinator_address timeout_secs",
    "get_local_process_id": "",
    "get_process_count": "",
    "get_process_id": "",
    "is_env_present": "",
}
VARIABLE_OR_KEY = re.compile(r"[A-Z][A-Z0-9]*(_[A-Z0-9]+)+|[a-z]+(-[a-z]+)+")


def unknown_names(source):
    strings = (node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant))
    return {s for s in strings if isinstance(s, str) and VARIABLE_OR_KEY.fullmatch(s)} - KNOWN_NAMES


def unknown_parameters(owner, names):
    for name in names:
        if name not in KNOWN_SIGNATURES:
            yield f"{name}()"
            continue
        parameters = inspect.signature(getattr(owner, name)).parameters
        yield from (f"{name}({p})" for p in parameters if p not in KNOWN_SIGNATURES[name].split())


def news():
    found = set(unknown_parameters(internals.private("distributed").State, ["initialize"]))
    for module in ("clusters.cloud_tpu_cluster", "clusters.cluster", "distributed"):
        found |= unknown_names(inspect.getsource(internals.private(module)))
    for cls in filter(internals.is_stock_tpu_class, internals.registry()):
        methods = [n for n in dir(cls) if not n.startswith("_") and callable(getattr(cls, n))]
        found |= set(unknown_parameters(cls, methods))
    return sorted(found)


if __name__ == "__main__":
    version, unknown = importlib.metadata.version("jax"), news()
    print(f"JAX {version}: {', '.join(unknown) or 'nothing'} is new to tpucluster")
    print(
        f"It hides {', '.join(hidden := computations.hidden()) or 'no computation'} from the watch"
    )
    sys.exit(bool(unknown or hidden))
