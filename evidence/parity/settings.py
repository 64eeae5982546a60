"""Variables, arguments and metadata, through the real initialize() with a recorded connect."""

import contextlib
import importlib
import logging
import os
import random
import time
from unittest import mock

import tpucluster
from evidence.parity import differences
from evidence.parity.trial import Trial
from evidence.parity.variations import VARIATIONS, Host
from tpucluster._detect.metadata import KeyRead
from tpucluster._host.packages import TPU_CLUSTERS
from tpucluster.testing import MetadataServer
from tpucluster.testing._layout import Layout, without_real_cluster

QUICK = {"TPUCLUSTER_ROLL_CALL": "0"}


def generate(seed):
    rng = random.Random(seed)
    layout = Layout(
        rng.choice([1, 2, 2, 3]), rng.choice([1, 1, 2]), rng.choice(["gce", "gce", "gke"])
    )
    chosen = rng.sample(VARIATIONS, rng.choice([1, 1, 2, 2, 3]))
    hosts, count = [], layout.hosts * layout.slices
    for rank in range(count):
        worker = rank % layout.hosts
        peers = [layout.address(rank - worker + n) for n in range(layout.hosts)]
        hosts.append(
            Host(rank, count, worker, peers, layout.variables(rank), layout.attributes(rank))
        )
        for vary in chosen:
            vary(hosts[-1], random.Random(f"{seed} {vary.__name__}"))  # Alike on every host.
    return layout, chosen, hosts


def connect(host, server, distributed, runtime):
    """The address, count and rank that it would connect with; or the error."""
    server.attributes = host.attributes
    server.set_fault(host.fault)
    state = distributed.State()
    # Only an outage that lasts gets a short deadline, which a busy machine might otherwise miss.
    lasts = host.fault and host.fault.kind == 503 and host.fault.count is None
    with mock.patch.dict(
        os.environ, host.env, TPUCLUSTER_METADATA_DEADLINE="0.5" if lasts else "60"
    ):
        try:
            state.initialize(**host.arguments)
        except Exception as error:
            return type(error).__name__
        finally:
            state.shutdown()
    address, rank = runtime.get_distributed_runtime_client.call_args.args[:2]
    runtime.reset_mock()
    address = address.removeprefix("dns:///")
    # A job of one takes a free port.
    return (
        address if state.num_processes > 1 else address.rpartition(":")[0],
        state.num_processes,
        rank,
    )


def is_one_job(answers):
    if any(isinstance(answer, str) for answer in answers):
        return False
    addresses, counts, ranks = zip(*answers, strict=True)
    return (
        len(set(addresses)) == 1
        and set(counts) == {len(answers)}
        and sorted(ranks) == list(range(len(answers)))
    )


def play(seeds):
    with MetadataServer() as server, contextlib.ExitStack() as patches:
        base = {**without_real_cluster(os.environ), **QUICK, "GCE_METADATA_IP": server.address}
        base.update(JAX_FORCE_TPU_INIT="1", JAX_PLATFORMS="cpu")
        patches.enter_context(mock.patch.dict(os.environ, base, clear=True))
        distributed = importlib.import_module("jax._src.distributed")
        os.environ.pop("TPU_SKIP_MDS_QUERY", None)
        library = "_jax" if hasattr(distributed, "_jax") else "xla_extension"
        runtime = patches.enter_context(mock.patch.object(distributed, library))
        # Both sides' pauses between attempts are cut short.
        patches.enter_context(
            mock.patch.object(time, "sleep", lambda s, sleep=time.sleep: sleep(min(s, 0.002)))
        )
        patches.enter_context(mock.patch.object(KeyRead.__init__, "__defaults__", (0.001,)))
        logging.disable(logging.ERROR)
        for seed in seeds:
            layout, chosen, hosts = generate(seed)
            stock = [connect(host, server, distributed, runtime) for host in hosts]
            tpucluster.install()
            ours = is_one_job(stock) and [
                connect(host, server, distributed, runtime) for host in hosts
            ]
            tpucluster.uninstall()
            description = (
                layout,
                [vary.__name__ for vary in chosen],
                hosts[-1].env,
                hosts[-1].arguments,
            )
            port = importlib.import_module(TPU_CLUSTERS).coordinator_port
            listed = differences.expected(hosts, stock, port) if is_one_job(stock) else []
            yield Trial(description, is_one_job(stock), stock, ours, listed)
