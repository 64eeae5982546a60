"""A pod's script. It adds what it does to the file "events", one JSON object a line."""

import json
import os
import subprocess

import jax

from tpucluster._watch import observers

STEPS = 10


def record(event, **facts):
    own = {
        "host": int(os.environ["TPU_WORKER_ID"]),
        "attempt": int(os.environ["TPUCLUSTER_RESTART_COUNT"]),
    }
    with open("events", "a") as file:
        file.write(json.dumps({"event": event, **own, **facts}) + "\n")


def joined(plan, job, original=observers._tell_of_joining):
    record("joined", job=job)
    original(plan, job)


if os.environ.get("MUTANT"):
    from evidence.supervised.mutants import MUTANTS

    MUTANTS[os.environ["MUTANT"]].apply()
observers._tell_of_joining = joined
record("started", pid=os.getpid())
helper = subprocess.Popen(["sleep", "300"])
record("helper", pid=helper.pid)
jax.distributed.initialize()
for _ in range(STEPS):
    jax.state.wait_at_barrier("step", 0)
    subprocess.run(["sleep", "0.1"], check=True)
helper.kill()
helper.wait()
record("finished")
