"""The manual's Ray recipe, with real Ray and real JAX on the CPU.

Ray asks the metadata server by itself, from C++ as well as Python. So this program first starts
itself again in network and mount namespaces of its own. They have no interface but loopback, and a
hosts file in which that server's name leads to a mock.
"""

import http.server
import os
import re
import sys
import threading
import time

from evidence import ROOT, namespaces

SECONDS = 300
METADATA_NAME = "metadata.google.internal"
ENVIRON = {
    "METADATA_NAME_IS_MOCKED": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray's node address is then loopback.
    "TPUCLUSTER_STALL_EXIT": "4",
    "RAY_DEDUP_LOGS": "0",
    "JAX_PLATFORMS": "cpu",
    "JAX_FORCE_TPU_INIT": "1",
    "GCE_METADATA_IP": "127.0.0.1",
}


class Metadata(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        """Ray needs only the slice's name."""
        is_name = self.path.endswith("/instance-id")
        self.send_response(200 if is_name else 404)
        self.end_headers()
        self.wfile.write(b"slice" if is_name else b"")

    def log_message(self, *_):
        pass


def train():
    import jax

    import tpucluster
    from tpucluster._watch.status import ask_local_jobs

    assert jax._src.distributed.global_state.num_processes == 2
    assert tpucluster.is_installed()
    # The watch runs only if the hook was there before Ray called initialize().
    (answer,) = ask_local_jobs(is_brief=True)
    assert answer.job.compared.lines == ()
    # If either wait passed for a stall, TPUCLUSTER_STALL_EXIT would end it.
    assert threading.current_thread().daemon
    for _ in range(20):
        jax.numpy.arange(4).sum().block_until_ready()
        time.sleep(0.5)
    with tpucluster.may_take(60):
        time.sleep(10)


def wait_for_a_missing_host():
    import jax

    jax.distributed.initialize("127.0.0.1:7000", 2, 0, initialization_timeout=1)


def start_slice():
    """Two nodes, labelled as Ray would label the hosts of a v4-16."""
    from ray.cluster_utils import Cluster

    nodes = Cluster()
    for worker in range(2):
        labels = {"tpu-slice-name": "slice", "tpu-worker-id": str(worker), "tpu-pod-type": "v4-16"}
        labels |= {"tpu-topology": "2x2x2", "accelerator-type": "TPU-V4"}
        head = {"TPU-v4-16-head": 1} if worker == 0 else {}
        nodes.add_node(
            node_ip_address="127.0.0.1",
            include_dashboard=False,
            num_cpus=2,
            resources={"TPU": 4, "accelerator_type:TPU-V4": 1, **head},
            labels={f"ray.io/{name}": value for name, value in labels.items()},
        )
    return nodes


def check_ray():
    os.environ["RAY_TMPDIR"] = str(namespaces.folder())
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 80), Metadata)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    import ray

    import tpucluster

    nodes = start_slice()
    os.environ["RAY_ADDRESS"] = nodes.address
    recipes = (ROOT / "docs/recipes.md").read_text()
    (recipe,) = re.findall(r"```python\n(import ray\n.*?)```", recipes, re.DOTALL)
    exec(recipe, {"train": train})
    print("JaxTrainer's workers were hooked before they called initialize(), and left to work.")
    try:
        ray.get(ray.remote(wait_for_a_missing_host).remote(), timeout=60)
    except tpucluster.HostsMissingError as error:
        facts = (type(error).__name__, error.missing_ranks, "ray status" in str(error))
    assert facts == ("RayTaskError(HostsMissingError)", (1,), True), facts
    print("An error's facts came through Ray:", facts)
    ray.shutdown()
    nodes.shutdown()


if __name__ == "__main__":
    options = {"seconds": SECONDS, "environ": ENVIRON, "names": METADATA_NAME}
    sys.exit(namespaces.run_inside(check_ray, "evidence.ray_job", **options))
