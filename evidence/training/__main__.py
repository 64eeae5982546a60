"""python -m evidence.training: prints each remark, and fails unless it shows the cause."""

import re
import tempfile
import time
from pathlib import Path

from tpucluster._values.deadline import Deadline
from tpucluster.testing import Pod

TRAIN = Path(__file__).with_name("train.py")
SHOWS = {
    "only-0-saves": r"worker 0 \(127.0.0.1\): train.py:\d+ in main",
    "loader": r'Its thread "prefetch" raised OSError: bad shard 3, at train.py',
    "unshared": r'On worker 0 \(127.0.0.1\), thread ".*" is at orbax/',
}


def play(fault):
    env = {"TPUCLUSTER_STALL_WARN": "8"}
    with Pod(3, timeout=200, env=env) as pod, tempfile.TemporaryDirectory() as folder:
        if fault == "none":
            result = pod.run([TRAIN, fault, folder])
            result.check()
            assert not any("tpucluster:" in host.output for host in result.hosts), result
            return "trained, and nothing was logged"
        hosts, deadline = [pod.start(n, [TRAIN, fault, folder]) for n in range(3)], Deadline(100)
        while not all(re.search(SHOWS[fault], host.output) for host in hosts):
            assert not deadline.expired(), hosts[1].output[-4000:]
            time.sleep(0.2)
        return re.search(r"tpucluster: \d of 3.*\n(  .*\n)+", hosts[1].output)[0]


for name in ("none", *SHOWS):
    print(f"== {name}\n{play(name)}", flush=True)
