"""A job under `tpucluster run`. The host that the second argument names meets the first's mishap.

FAILING_ATTEMPTS says in how many attempts it does. After those, every host finishes.
"""

import ctypes
import os
import signal
import subprocess
import sys
import time
import types

MISHAP = sys.argv[1]
IS_CULPRIT = os.environ["TPU_WORKER_ID"] == sys.argv[2]
ATTEMPT = int(os.environ["TPUCLUSTER_RESTART_COUNT"])
IS_FAILING = int(os.environ.get("FAILING_ATTEMPTS", 1)) > ATTEMPT


def work():
    time.sleep(120)  # Work.


def join():
    import jax

    if not os.environ.get("WITHOUT_INITIALIZE"):
        jax.distributed.initialize(initialization_timeout=int(os.environ.get("TIMEOUT", 60)))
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


if IS_FAILING and IS_CULPRIT and MISHAP in ("fails_to_import", "dawdles"):
    globals()[MISHAP]()
join()
meet_everyone()
if IS_FAILING and MISHAP != "none":
    globals()[MISHAP if IS_CULPRIT else os.environ.get("THE_REST", "work")]()
print("finished", flush=True)
