"""A stand-in for libtpu: a backend that claims several processes, and computes on the CPU."""

import glob
import importlib
import os
import types

import jax
from jax._src import xla_bridge

import tpucluster
from harness.waiting import wait_until


class Backend:
    def __init__(self, rank, count):
        self._rank, self._count = rank, count
        self._cpu = None
        if hasattr(jax, "jit"):
            self._cpu = importlib.import_module("jax._src.lib").xla_client.make_cpu_client()

    def __getattr__(self, name):
        return getattr(self._cpu, name)

    def process_index(self):
        return self._rank

    def devices(self):
        others = (types.SimpleNamespace(process_index=n) for n in range(1, self._count))
        own = self._cpu.devices() if self._cpu else [types.SimpleNamespace(process_index=0)]
        return [*own, *others]


def wait_for_everyone():
    """As libtpu does. The hosts share their working folder."""
    cluster = tpucluster.detect()
    open(f"at the backend {cluster.process_id}", "w").close()
    wait_until(lambda: len(glob.glob("at the backend *")) == cluster.num_processes)


def use(before_it_starts=int):
    """Returns this process's rank. STAND_IN_COUNT overrides the pod's number of processes."""
    if "STAND_IN_COUNT" in os.environ:
        rank, count = int(os.environ.get("TPU_WORKER_ID", 0)), int(os.environ["STAND_IN_COUNT"])
    else:
        rank, count = (cluster := tpucluster.detect()).process_id, cluster.num_processes

    def start():
        before_it_starts()
        return Backend(rank, count)

    xla_bridge._backend_factories["tpu"].factory = start
    jax.config.update("jax_platforms", "tpu")
    return rank
