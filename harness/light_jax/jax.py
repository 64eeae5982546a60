"""As much of JAX as install() and a job's ending touch. It imports in no time.

Its barriers and keys are files in the folder that LIGHT_JAX_FOLDER names. It never aborts.
"""

import atexit
import os
import sys
import time
import types
from pathlib import Path

__version__ = "0.12.1"
__path__ = []
ATTEMPT = os.environ.get("TPUCLUSTER_RESTART_COUNT", "0")
config = types.SimpleNamespace(update=lambda *_: None)


def module(name, **names):
    made = sys.modules[name] = types.ModuleType(name)
    vars(made).update(names, __path__=[])
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, made)


def wait_until(condition):
    end = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.05)


class TpuCluster:
    __module__ = "jax._src.clusters.cloud_tpu_cluster"


class ClusterEnv:
    _cluster_types = [TpuCluster]  # noqa: RUF012


class State:
    client = service = None
    barriers = 0

    def initialize(
        self,
        coordinator_address=None,
        num_processes=None,
        process_id=None,
        initialization_timeout=300,
        coordinator_bind_address=None,
        heartbeat_timeout_seconds=100,
        shutdown_timeout_seconds=300,
    ):
        self.process_id, self.num_processes = process_id, num_processes
        self.service = self.client = self
        self.wait_at_barrier("connect", 0)

    def shutdown(self):
        if self.client:
            self.wait_at_barrier("shutdown", 0)
        self.client = self.service = None

    def wait_at_barrier(self, name, milliseconds):
        self.barriers += 1
        folder = Path(os.environ["LIGHT_JAX_FOLDER"], f"{name}-{ATTEMPT}-{self.barriers}")
        folder.mkdir(exist_ok=True)
        (folder / str(self.process_id)).touch()
        wait_until(lambda: len(os.listdir(folder)) >= self.num_processes)

    def key_value_set(self, key, value):
        link = Path(os.environ["LIGHT_JAX_FOLDER"], key)
        link.parent.mkdir(parents=True, exist_ok=True)
        try:
            link.symlink_to(value)  # Atomic, and only once.
        except FileExistsError:
            raise RuntimeError("ALREADY_EXISTS") from None

    def key_value_delete(self, key):
        Path(os.environ["LIGHT_JAX_FOLDER"], key).unlink(missing_ok=True)

    def key_value_dir_get(self, folder):
        links = Path(os.environ["LIGHT_JAX_FOLDER"], folder).glob("*")
        return [(f"{folder}/{link.name}", os.readlink(link)) for link in links]

    def blocking_key_value_get(self, key, milliseconds):
        wait_until((link := Path(os.environ["LIGHT_JAX_FOLDER"], key)).is_symlink)
        return os.readlink(link)


state = State()


def initialize(*args, **kwargs):
    state.initialize(*args, **kwargs)


def shutdown():
    state.shutdown()


def _init_backend(platform):
    return sys.modules["jax._src.xla_bridge"]._backend_factories[platform].factory()


def devices():
    return sys.modules["jax._src.xla_bridge"]._init_backend("tpu").devices()


module("jax._src")
module(
    "jax._src.xla_bridge",
    _init_backend=_init_backend,
    _backend_factories={"tpu": types.SimpleNamespace()},
)
module("jax._src.clusters", ClusterEnv=ClusterEnv)
module("jax._src.distributed", State=State, global_state=state, initialize=initialize)
module("jax.distributed", initialize=initialize, shutdown=shutdown)
module("jaxlib")
module("jaxlib.version", __version__=__version__)
atexit.register(shutdown)
