"""Prints the times of `tpucluster stop` with a job to end. It runs in namespaces of its own."""

import subprocess
import sys
import time

from evidence import namespaces
from harness.waiting import wait_until
from tpucluster._net import local_names
from tpucluster.testing import Pod

TPUCLUSTER = [sys.executable, "-m", "tpucluster"]
WAITS = "import jax; jax.distributed.initialize()"


def seconds(environ):
    """The job is a supervisor, and a real JAX process that waits for the other hosts."""
    command = [*TPUCLUSTER, "run", "-c", WAITS]
    with subprocess.Popen(command, env=environ, stderr=subprocess.DEVNULL) as job:
        wait_until(lambda: local_names.in_use("rank/"))
        began = time.perf_counter()
        subprocess.run([*TPUCLUSTER, "stop"], env=environ, check=True, stdout=subprocess.DEVNULL)
        took = time.perf_counter() - began
        assert job.wait(10)
    return took


def check():
    with Pod(2, environment="gke") as pod:
        print(*(seconds(pod.environ(0)) for _ in range(7)))
    return 0


if __name__ == "__main__":
    sys.exit(namespaces.run_inside(check, __spec__.name, seconds=300))
