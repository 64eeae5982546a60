"""Start orders, with real JAX processes."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

from evidence.parity.trial import Trial
from tpucluster._base.deadline import Deadline
from tpucluster.testing import Pod

TIMEOUT = 8
LATE = "A host starts more than the time-out after process 0"
SLOWED = "JAX's own detection delays a host without tpucluster past the time-out"
JAX_DETECTION_ON_GKE = 9  # Seconds of retrying 404s.


def generate(seed):
    rng = random.Random(seed)
    size, spread = rng.choice([2, 2, 3]), rng.choice([0.5, 4, 7, 12])
    return {
        "environment": rng.choice(["gce", "gke"]),
        "starts": [round(rng.uniform(0, spread), 1) for _ in range(size)],
        "address": rng.choice([None, None, "127.0.0.1", "[::1]", "localhost"]),
        "without_tpucluster": rng.choice([None, None, None, rng.randrange(size)]),
    }


def run(case, *, stock):
    starts = case["starts"]
    with Pod(len(starts), environment=case["environment"], timeout=TIMEOUT) as pod:
        hosts = []
        for rank in range(pod.size):
            given = {"num_processes": pod.size, "process_id": pod.size - 1 - rank}
            given["coordinator_address"] = f"{case['address']}:{pod.port}"
            is_stock = stock or rank == case["without_tpucluster"]
            hosts.append(
                pod.start(rank, arguments=case["address"] and given, stock=is_stock, hold=True)
            )
        for host in hosts:
            host.wait_until_ready()
        clock = Deadline(60)
        for at, host in sorted(zip(starts, hosts, strict=True), key=lambda pair: pair[0]):
            time.sleep(max(0, at - min(starts) - clock.elapsed()))
            host.release()
        return [outcome_of(host.wait()) for host in hosts]


def outcome_of(result):
    if result.error_type in ("HostsMissingError", "CoordinatorUnreachableError"):
        return "names the missing"
    return result.process_id, result.total


def compare(seed):
    case = generate(seed)
    stock = run(case, stock=True)
    succeeded = all(total for _, total in stock)
    alone = case["without_tpucluster"]
    timed_out = [(None, None) if n == alone else "names the missing" for n in range(len(stock))]
    differences = [((row,), timed_out) for row in rows_of(case)]
    return Trial(case, succeeded, stock, succeeded and run(case, stock=False), differences)


def rows_of(case):
    starts, slow = case["starts"], case["without_tpucluster"]
    limit = starts[-1 if case["address"] else 0] + TIMEOUT - 0.5
    detects_slowly = slow and case["environment"] == "gke" and not case["address"]
    is_slowed = bool(detects_slowly) and starts[slow] + JAX_DETECTION_ON_GKE > limit
    return [LATE] * (max(starts) > limit) + [SLOWED] * is_slowed


def play(seeds):
    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(compare, seeds))
