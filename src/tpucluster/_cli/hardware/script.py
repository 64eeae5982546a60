"""The job of each step. It is copied out of the package, so that its lines count as own code.

Its arguments are the step, and the seconds by which the last host is late where it is.
"""

import importlib
import os
import signal
import subprocess
import sys
import time
from typing import Any

import tpucluster
from tpucluster._doctor.holders import CHIPS, find_holdings

SAYS = "check: "
KILL_TIME = "kill-time"
_LONG_WAIT = 200


def main(step: str, lateness: str) -> None:
    jax: Any = importlib.import_module("jax")
    meet = importlib.import_module("jax.experimental.multihost_utils").sync_global_devices
    cluster = tpucluster.detect()
    is_last = cluster.process_id == cluster.num_processes - 1
    if step == "unconnected":
        time.sleep(is_last * float(lateness))
    else:
        jax.distributed.initialize(initialization_timeout=10 if step == "missing" else 120)
    say(f"{jax.process_count()} processes, {jax.device_count()} {jax.default_backend()} devices")
    if step == "unconnected":
        time.sleep(5 if is_last else _LONG_WAIT)
        raise ValueError("on purpose")
    meet("started")
    if step == "connect":
        time.sleep(4)  # For the comparison of what was imported last.
    elif step == "exception":
        if cluster.process_id == 0:
            subprocess.run([sys.executable, "-m", "tpucluster", "status"], timeout=60)
        meet("status is shown")
        time.sleep(0 if is_last else _LONG_WAIT)
        raise ValueError("on purpose")
    elif step == "hang":
        time.sleep(_LONG_WAIT if is_last else 0)
        meet("never")
    elif step == "chips":
        is_seen = any(CHIPS in each.held for each in find_holdings().holders)
        say(f"this process is {'' if is_seen else 'not '}seen to hold the chips")
        die(is_victim=True)
    elif step == "restart":
        restart(is_last=is_last)


def restart(*, is_last: bool) -> None:
    count = os.environ["TPUCLUSTER_RESTART_COUNT"]
    if count == "0":
        die(is_victim=is_last)
    with open(KILL_TIME) as file:
        seconds = time.monotonic() - float(file.read())
    say(f"restart {count} computes again, {seconds:.1f} s after the kill")


def die(*, is_victim: bool) -> None:
    """Every host notes the time, at which the victims are killed."""
    with open(KILL_TIME, "w") as file:
        file.write(str(time.monotonic() + 1))
    time.sleep(1)
    if is_victim:
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(_LONG_WAIT)


def say(text: str) -> None:
    print(f"{SAYS}{text}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
