"""Bring-ups of real JAX processes."""

import importlib.util
import re
import shutil
import time

from harness.jobs import Job
from tpucluster._base.deadline import Deadline
from tpucluster.testing import Pod

MISSING_TIMEOUT = 10
# An exit would take the CPU from the hosts that are still connecting.
CONNECT = """import jax
jax.distributed.initialize()
jax._src.distributed.global_state.client.wait_at_barrier("connected", 60_000)"""
AFTER_IMPORT = """import importlib, os, time, jax
importlib.import_module(os.environ["MODULE"])
for mode in ["off", *["warn", "off"] * 9]:  # The first waits for the other host's imports.
    os.environ["TPUCLUSTER_COMPARE"] = mode
    time.sleep(1 + int(os.environ["TPU_WORKER_ID"]) / 2)
    began = time.monotonic()
    jax.distributed.initialize()
    print("took", time.monotonic() - began)
    jax.distributed.shutdown()"""


def time_to_connected(hosts, late, stock):
    """The seconds from the last host's call until every host's has returned."""
    with Pod(hosts, late=late, stock=stock) as pod:
        result = pod.run(["-c", CONNECT])
    assert result.ok, result
    last_call = max(host.called_at for host in result.hosts)
    return max(host.returned_at for host in result.hosts) - last_call


def side_by_side(hosts, repeats):
    """JAX alone with process 0 first, which is the floor; then both with process 0 last."""
    first, last = dict.fromkeys(range(1, hosts), 0.3), {0: 0.3}
    floor, ours = [], []
    for _ in range(repeats):  # In turns, so that a change in the machine's speed hits both.
        floor.append(time_to_connected(hosts, first, stock=True))
        ours.append(time_to_connected(hosts, last, stock=False))
    return floor, ours, [time_to_connected(hosts, last, stock=True) for _ in range(3)]


def time_to_named(stock):
    """Seconds until a host prints the absent host's address; None if all end without doing so."""
    with Pod(4, stock=stock, timeout=MISSING_TIMEOUT) as pod:
        hosts = [pod.start(number, hold=True) for number in range(3)]
        for host in hosts:
            host.wait_until_ready()
        for host in hosts:
            host.release()
        clock = Deadline(MISSING_TIMEOUT + 10)
        while not clock.expired():
            if any("127.0.1.4" in host.output for host in hosts):
                return clock.elapsed()
            time.sleep(0.02)
    return None


def with_project(module, lay_out=lambda folder: None):
    """The times of the last host's initialize(), with the comparison and without it, in turns."""
    with Job(2, real=True, DECOUPLE_GCLOUD="TRUE", MODULE=module) as job:
        lay_out(job.folder)
        _, last = job.start_all("-c", AFTER_IMPORT)
        assert last.wait(300) == 0, last
        assert "tpucluster:" not in last.output, last
        times = [float(each) for each in re.findall(r"took (\S+)", last.output)]
        return times[1::2], times[2::2]


def copy_maxtext(folder):
    """Ahead of the installed one on the path, as its source is after an editable install."""
    (source,) = importlib.util.find_spec("maxtext").submodule_search_locations
    shutil.copytree(source, folder / "maxtext")


def write_large_project(folder):
    """Ten times what MaxText imports of itself, which is 224 files and 7 MB."""
    names = [f"module_{number}" for number in range(2240)]
    (folder / "large").mkdir()
    (folder / "large/__init__.py").write_text(f"from . import {', '.join(names)}")
    for name in names:
        (folder / f"large/{name}.py").write_text(f"# {name:77}\n" * 400)
