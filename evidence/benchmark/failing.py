"""A running job of real JAX processes: how soon a failure is known, and what watching costs."""

import time
from pathlib import Path

from tpucluster._base.deadline import Deadline
from tpucluster.testing import Pod
from tpucluster.testing._host import has_ended

TRAIN = Path(__file__).with_name("train.py")
WATCHED = {"TPUCLUSTER_WATCH": "1"}


def time_to_known(mishap, stock):
    """Seconds from the mishap until every other host has named it; under JAX alone, has ended."""
    with Pod(4, stock=stock, timeout=400, env=WATCHED) as pod:
        *others, culprit = (pod.start(number, [TRAIN, mishap]) for number in range(4))
        deadline = Deadline(450)
        while not all(has_ended(host) or "first failure" in host.output for host in others):
            assert not deadline.expired()
            time.sleep(0.2 if stock else 0.002)
        return time.monotonic() - float(culprit.output.partition("mishap at ")[2].split()[0])


def step_pair(number):
    """Two pods take turns on one core, so that a change in the machine's speed hits both."""
    with Pod(2, stock=True) as alone, Pod(2, env=WATCHED) as watched:
        hosts = [
            pod.start(host, [TRAIN, "none", str((number + turn) % 2)], hold=True)
            for host in range(2)
            for turn, pod in enumerate([alone, watched])
        ]
        for step in ("wait_until_ready", "release", "wait"):
            results = [getattr(host, step)() for host in hosts]
    return [float(result.output.partition("step ")[2].split()[0]) for result in results[:2]]
