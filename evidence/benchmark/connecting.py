"""Bring-ups of real JAX processes."""

import statistics
import time

from tpucluster._values.deadline import Deadline
from tpucluster.testing import Pod

MISSING_TIMEOUT = 10


def time_to_connected(hosts, late, stock, repeats):
    """The median seconds from the last host's call until every host's has returned."""
    times = []
    for _ in range(repeats):
        with Pod(hosts, late=late, stock=stock) as pod:
            result = pod.run()
        assert result.ok, result
        last_call = max(host.called_at for host in result.hosts)
        times.append(max(host.returned_at for host in result.hosts) - last_call)
    return statistics.median(times)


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
