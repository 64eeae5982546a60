"""A real out-of-memory kill, inside a cgroup of 150 MiB that is made below this process's own.

It needs root, and the memory controller of cgroup v1.
"""

import sys
from pathlib import Path

from harness.jobs import RUN, Job

LIMIT = 150 << 20
SCRIPT = """
import os, time, jax
jax.distributed.initialize()
time.sleep(2)
if os.environ["TPU_WORKER_ID"] == "1":
    kept = [b"x" * (1 << 20) for _ in range(300)]
time.sleep(60)
"""


def own_cgroup():
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    (name,) = [line.split(":")[2] for line in lines if line.split(":")[1] == "memory"]
    return Path(f"/sys/fs/cgroup/memory{name}")


def main():
    group = own_cgroup() / "tpucluster-evidence"
    group.mkdir()
    try:
        (group / "memory.limit_in_bytes").write_text(str(LIMIT))
        (group / "memory.swappiness").write_text("0")
        enter = ("sh", "-c", f'echo $$ > {group}/cgroup.procs; exec "$@"', "sh")
        with Job(2, TPUCLUSTER_EXIT_AFTER="1") as job:
            other = job.run(0, "-c", SCRIPT)
            culprit = job.start(1, "-c", SCRIPT, before=(*enter, *RUN))
            statuses = [other.wait(), culprit.wait()]
            print(*other.said, sep="\n")
            named = ["of a limit of 150 MiB" in each.output for each in (other, culprit)]
    finally:
        group.rmdir()
    return int(statuses != [1, 137] or not all(named))


if __name__ == "__main__":
    sys.exit(main())
