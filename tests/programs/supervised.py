"""A job under `tpucluster run`. The host that the second argument names meets the first's mishap.

FAILING_ATTEMPTS says in how many attempts it does. After those, every host finishes.
"""

import ctypes
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
import types
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import shared_memory
from pathlib import Path

MISHAP = sys.argv[1]
IS_CULPRIT = os.environ["TPU_WORKER_ID"] == sys.argv[2]
ATTEMPT = int(os.environ["TPUCLUSTER_RESTART_COUNT"])
IS_FAILING = int(os.environ.get("FAILING_ATTEMPTS", 1)) > ATTEMPT


def work():
    """In short steps: if one of JAX's threads takes a signal, its handler waits for this one."""
    for _ in range(1200):
        time.sleep(0.1)


def join():
    import jax

    if not os.environ.get("WITHOUT_INITIALIZE"):
        for option, value in json.loads(os.environ.get("OPTIONS", "{}")).items():
            jax.config.update(option, value)
        arguments = json.loads(os.environ.get("ARGUMENTS", "{}"))
        timeout = int(os.environ.get("TIMEOUT", 60))
        jax.distributed.initialize(initialization_timeout=timeout, **arguments)
        return
    from jax._src import xla_bridge

    count = len(os.environ["TPU_WORKER_HOSTNAMES"].split(","))
    devices = [types.SimpleNamespace(process_index=each) for each in range(count)]
    rank = int(os.environ["TPU_WORKER_ID"])
    client = types.SimpleNamespace(devices=lambda: devices, process_index=lambda: rank)
    xla_bridge._backend_factories["tpu"].factory = lambda: client
    jax.devices()


def meet_everyone():
    """Wait until every host is in its job, and the test has said go."""
    print(f"attempt {ATTEMPT} has joined as pid {os.getpid()}", flush=True)
    for _ in range(6000):
        if os.path.exists("go"):
            return
        time.sleep(0.02)


def is_killed():
    os.kill(os.getpid(), signal.SIGKILL)


def leaves_a_child_and_is_killed():
    child = subprocess.Popen(["sleep", "120"], start_new_session=True)
    print(f"left pid {child.pid}", flush=True)
    is_killed()


def crashes():
    ctypes.string_at(0)  # Crash.


def aborts():
    os.abort()  # Abort.


def exits_abruptly():
    os._exit(3)


def raises_status():
    raise SystemExit(3)


def raises_text():
    raise SystemExit("no such dataset")


def raises():
    raise ValueError("bad shard 3")


def loses_a_pool_worker():
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        pool.submit(is_killed).result()


def loses_its_own_loader():
    reader, writer = multiprocessing.Pipe(duplex=False)
    loader = multiprocessing.get_context("fork").Process(target=is_killed)
    loader.start()
    writer.close()
    loader.join()
    reader.recv()


def has_a_bug_in_a_pool_worker():
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        pool.submit(raises).result()


def cannot_connect():
    raise ConnectionError("the bucket does not answer")


def trains_and_is_killed():
    import jax

    step = jax.jit(lambda weight: weight + 1)
    for weight in range(20):
        step(weight)
        time.sleep(0.02)
    is_killed()


def trains():
    import jax

    step = jax.jit(lambda weight: weight + 1)
    for weight in range(1200):
        step(weight)
        time.sleep(0.02)


def holds_the_gil():
    ctypes.PyDLL(None).sleep(120)


def fails_to_import():
    import no_such_package  # noqa: F401


def dawdles():
    import jax  # noqa: F401

    time.sleep(120)  # Dawdle.


def finishes():
    pass


def ignores_sigterm():
    signal.signal(signal.SIGTERM, lambda *_: print("has got SIGTERM", flush=True))
    print("ignores SIGTERM", flush=True)
    work()


def saves_on_sigterm():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    print("awaits SIGTERM", flush=True)
    work()


def saves_slowly():
    def save(*_):
        time.sleep(float(os.environ["SAVE_SECONDS"]))
        Path("checkpoint").touch()
        os._exit(0)

    signal.signal(signal.SIGTERM, save)
    print("awaits SIGTERM", flush=True)
    work()


def starts_an_uploader_and_raises():
    subprocess.Popen(["sh", "-c", "sleep 3; touch uploaded"], start_new_session=True)
    raises()


def shares_memory_and_is_killed():
    memory = shared_memory.SharedMemory(create=True, size=4096)
    print(f"shares /dev/shm/{memory.name}", flush=True)
    if os.fork() == 0:  # A loader's child, which keeps the resource tracker waiting.
        signal.signal(signal.SIGTERM, lambda *_: Path("asked to end").touch())
        work()
    time.sleep(0.5)
    is_killed()


def exits_abruptly_in_turn():
    time.sleep(3 - int(os.environ["TPU_WORKER_ID"]))  # JAX aborts the rest if process 0 is first.
    print("finished", flush=True)
    os._exit(0)


def vanishes():
    os._exit(0)


if IS_FAILING and IS_CULPRIT and MISHAP in ("fails_to_import", "dawdles"):
    globals()[MISHAP]()
join()
meet_everyone()
if IS_FAILING and MISHAP != "none":
    globals()[MISHAP if IS_CULPRIT else os.environ.get("THE_REST", "work")]()
print("finished", flush=True)
