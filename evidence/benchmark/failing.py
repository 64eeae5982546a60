"""A running job of real JAX processes: how soon a failure is known, and what watching costs."""

import statistics
import time
from pathlib import Path

from tpucluster._values.deadline import Deadline
from tpucluster.testing import Pod
from tpucluster.testing._host import has_ended

TRAIN = Path(__file__).with_name("train.py")


def time_to_known(mishap, stock):
    """Seconds from the mishap until every other host has named it; under JAX alone, has ended."""
    with Pod(4, stock=stock, timeout=400) as pod:
        *others, culprit = (pod.start(number, [TRAIN, mishap]) for number in range(4))
        deadline = Deadline(450)
        while not all(has_ended(host) or "first failure" in host.output for host in others):
            assert not deadline.expired()
            time.sleep(0.2 if stock else 0.002)
        return time.monotonic() - float(culprit.output.partition("mishap at ")[2].split()[0])


def step_times(repeats):
    """The median seconds a step takes, without and with tpucluster, in alternating pods."""
    times = {True: [], False: []}
    for stock in [True, False] * repeats:
        with Pod(2, stock=stock) as pod:
            result = pod.run([TRAIN, "none"])
        result.check()
        times[stock].append(float(result.hosts[0].output.partition("step ")[2].split()[0]))
    return [statistics.median(each) for each in times.values()]
