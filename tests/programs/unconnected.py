"""Scripts that never call initialize(). The argument names one, and CULPRIT who meets it."""

import os
import signal
import sys
import threading
import time

import jax
import stand_in_tpu

import tpucluster
from tpucluster._bringup import slow_backend

CULPRIT = int(os.environ.get("CULPRIT", 1))


def start(before_it_starts=int):
    rank = stand_in_tpu.use(before_it_starts)
    jax.devices()
    print("started", flush=True)
    return rank == CULPRIT


def wait():
    threading.Event().wait(100)  # The wait.


@tpucluster.may_take(100)
def work(seconds):
    time.sleep(seconds)


@tpucluster.may_take(100)
def wait_for_go():
    for _ in range(1000):
        if os.path.exists("go"):
            return
        time.sleep(0.1)


def raises():
    if start():
        wait_for_go()
        raise ValueError("bad shard")
    wait()


def raises_at_once():
    if start():
        raise ValueError("bad shard")
    wait()


def is_killed():
    if start():
        wait_for_go()
        os.kill(os.getpid(), signal.SIGKILL)
    wait()


def stalls():
    time.sleep(100) if start() else wait()


def finishes_early():
    wait_for_go() if start() else wait()


def finishes_first():
    is_culprit = start()
    wait_for_go()
    if not is_culprit:
        work(2.5)


def works():
    start()
    work(2.5)
    print("threads", [each.name for each in threading.enumerate()])


def works_until_go():
    start()
    wait_for_go()
    work(2.5)


def starts_slowly_and_raises():
    slow_backend.SECONDS = 0.2
    if start(wait_for_go):
        raise ValueError("bad shard")
    wait()


globals()[sys.argv[1]]()
