"""jax-ml/jax#24399 with real JAX: 32 hosts whose metadata servers reset one request in ten."""

import argparse
import collections
import importlib.metadata
import sys

from tpucluster.testing import Fault, Pod

HOSTS = 32
# The emulator has one thread of its own in each host.
SUMS_AND_LOOKS = """import sys, time, jax
from jax.experimental.multihost_utils import process_allgather
jax.distributed.initialize()
assert process_allgather(1).sum() == jax.process_count()
time.sleep(0.1)
print("threads:", len(sys._current_frames()) - 2)"""


def connected(seed, *, stock):
    fault = Fault("reset", rate=0.1, seed=seed)
    with Pod(HOSTS, fault=fault, stock=stock, timeout=30 if stock else 120) as pod:
        result = pod.run()
    count = sum(host.process_id == host.host for host in result.hosts)
    resets = sum(r.outcome == "reset" for server in pod.servers for r in server.requests)
    errors = collections.Counter(host.error_type for host in result.hosts if host.error_type)
    who = "JAX alone" if stock else "tpucluster"
    print(
        f"{who}, seed {seed}: {count} of {HOSTS}, {resets} resets", dict(errors) or "", flush=True
    )
    return result.ok, count


def leaves_nothing():
    """Whether a pod comes up through a second of refused connections, and keeps no thread."""
    with Pod(HOSTS, fault=Fault("refuse", seconds=1), timeout=120) as pod:
        result = pod.run(["-c", SUMS_AND_LOOKS])
    result.check()
    retried = sum(host.retries > 0 for host in result.hosts)
    clean = sum("threads: 0" in host.output for host in result.hosts)
    print(f"refused: {HOSTS} connected, {retried} had to retry, {clean} keep no thread", flush=True)
    return retried > 0 and clean == HOSTS


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=20)
    runs = parser.parse_args().runs
    print("JAX", importlib.metadata.version("jax"))
    _, stock_count = connected(0, stock=True)
    successes = sum(connected(seed, stock=False)[0] for seed in range(runs))
    print(f"tpucluster connected and summed across all {HOSTS} hosts in {successes} of {runs} runs")
    return int(not leaves_nothing() or stock_count > 0 or successes < runs)


if __name__ == "__main__":
    sys.exit(main())
