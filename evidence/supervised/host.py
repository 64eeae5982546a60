"""A pod's script. It adds what it does to the file "events", one JSON object a line.

It saves on SIGTERM. Like JAX, it aborts when another process's heartbeat has stopped.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import jax

from tpucluster._watch import observers

STEPS = 10
SAVE_SECONDS = 2
HEARTBEAT_SECONDS = 8
HOST = int(os.environ["TPU_WORKER_ID"])
ATTEMPT = int(os.environ["TPUCLUSTER_RESTART_COUNT"])


def record(event, **facts):
    own = {"event": event, "host": HOST, "attempt": ATTEMPT, "at": time.monotonic()}
    with open("events", "a") as file:
        file.write(json.dumps({**own, **facts}) + "\n")


def joined(plan, job, original=observers._tell_of_joining):
    record("joined", job=job)
    original(plan, job)


def save(*_):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    record("saving")
    time.sleep(SAVE_SECONDS)
    record("saved")
    (os._exit if HOST % 2 else sys.exit)(0 if HOST % 2 else 143)


def beat(has_finished):
    while not has_finished.wait(0.2):
        beats = [each.stat().st_mtime for each in Path().glob(f"beat-{ATTEMPT}-*")]
        if beats and min(beats) < time.time() - HEARTBEAT_SECONDS:
            record("aborted")
            os.abort()
        Path(f"beat-{ATTEMPT}-{HOST}").touch()


if os.environ.get("MUTANT"):
    from evidence.supervised.mutants import MUTANTS

    MUTANTS[os.environ["MUTANT"]].apply()
observers._tell_of_joining = joined
signal.signal(signal.SIGTERM, save)
record("started", pid=os.getpid())
helper = subprocess.Popen(["sleep", "300"], start_new_session=True)
record("helper", pid=helper.pid)
jax.distributed.initialize()
Path(f"beat-{ATTEMPT}-{HOST}").touch()
jax.state.wait_at_barrier("beating", 0)
has_finished = threading.Event()
threading.Thread(target=beat, args=[has_finished], daemon=True).start()
record("training")
for _ in range(STEPS):
    jax.state.wait_at_barrier("step", 0)
    time.sleep(0.1)
has_finished.set()
record("finished")
helper.kill()
helper.wait()
