"""Detection alone: JAX's own classes and tpucluster's resolver, against one emulated server."""

import contextlib
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import tpucluster
from tpucluster._bringup import internals
from tpucluster.testing import Fault, Pod

RATES = [0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3]
POD_SIZES = [4, 32, 128]
SAMPLES = 1280  # Detections for each rate, grouped into pods of each size.


@contextlib.contextmanager
def as_a_host(environment):
    """Become host 3 of 4, and yield its server."""
    with Pod(environment=environment) as pod:
        # Apart, so that the TPU_SKIP_MDS_QUERY which importing JAX sets does not last.
        with mock.patch.dict(os.environ, pod.environ(3), clear=True):
            internals.private("distributed")
        with mock.patch.dict(os.environ, pod.environ(3), clear=True):
            yield pod.servers[3]


def jax_alone():
    detect = internals.private("clusters").ClusterEnv.auto_detect_unset_distributed_params
    return detect(None, None, None, None, None, 300)[1:3]


def ours():
    cluster = tpucluster.detect()
    return cluster.num_processes, cluster.process_id


def cost(detect, environment, repeats):
    """Metadata requests, and the median seconds."""
    times = []
    with as_a_host(environment) as server:
        for _ in range(repeats):
            server.requests.clear()
            began = time.perf_counter()
            assert detect() == (4, 3)
            times.append(time.perf_counter() - began)
    return len(server.requests), statistics.median(times)


def success_shares(detect):
    """For each pod size and reset rate, the share of pods in which every host got it right."""

    def succeeds(_):
        try:
            return detect() == (4, 3)
        except (OSError, tpucluster.TpuClusterError):
            return False

    shares = {size: [] for size in POD_SIZES}
    with as_a_host("gce") as server, ThreadPoolExecutor(32) as pool:
        for rate in RATES:
            server.set_fault(Fault("reset", rate=rate, seed=1))
            hosts = list(pool.map(succeeds, range(SAMPLES)))
            for size in POD_SIZES:
                # Strided, so that a pod's hosts are not neighbours in the server's random stream.
                pods = SAMPLES // size
                shares[size].append(statistics.mean(all(hosts[n::pods]) for n in range(pods)))
    return shares
