"""Ways to work and to stand still. The argument names one, which every process follows."""

import concurrent.futures
import os
import queue
import sys
import threading
import time

import jax
from jax._src.distributed import global_state as state

SECONDS = 4  # Twice the tests' threshold.
HEARTBEAT = int(os.environ.get("HEARTBEAT", 0))
jax.distributed.initialize(**{"heartbeat_timeout_seconds": HEARTBEAT} if HEARTBEAT else {})
print("started", flush=True)


def for_a_while(step):
    end = time.monotonic() + SECONDS
    while time.monotonic() < end:
        step()


def slow_steps():
    for_a_while(lambda: threading.Event().wait(0.7))


def slow_steps_on_one_line():
    for _ in range(6):
        time.sleep(0.7)


def a_tight_jitted_loop():
    step = jax.jit(lambda x: x + 1, donate_argnums=0)
    x, end = step(jax.numpy.zeros(4)), time.monotonic() + SECONDS
    while time.monotonic() < end:
        x = step(x)


def training_on_another_thread():
    (thread := threading.Thread(target=slow_steps)).start()
    thread.join()


def short_tasks_in_a_pool():
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        for _ in range(8):
            pool.submit(time.sleep, 0.5)
            pool.submit(lambda: sum(range(500_000)))


def a_long_compile():
    from jax._src import compiler

    name = next(n for n in ("backend_compile_and_load", "backend_compile") if hasattr(compiler, n))
    original = getattr(compiler, name)
    scope = {"__name__": compiler.__name__, "original": original, "sleep": time.sleep}
    slow = f"lambda *a, **k: sleep({SECONDS * state.process_id}) or original(*a, **k)"
    setattr(compiler, name, eval(compile(slow, compiler.__file__, "eval"), scope))
    jax.jit(lambda x: x + 1)(1)
    state.client.wait_at_barrier("compiled", 60_000)


def sleeps():
    time.sleep(SECONDS)  # One line.
    for _ in range(15):
        time.sleep(0.1)


def sleeps_and_ends():
    time.sleep(SECONDS)


def waits_for_ever():
    threading.Event().wait(100)  # For ever.


def polls_in_a_library():
    from orbax import polling

    polling.wait()


def waits_for_an_array():
    def spin(x):
        return jax.lax.while_loop(lambda y: y.sum() >= 0, lambda y: jax.numpy.abs(y @ y), x)

    result = jax.jit(spin)(jax.numpy.eye(64))
    result.block_until_ready()  # It polls for signals.


def loses_its_loader():
    def read():
        raise OSError("bad shard 3")

    batches = queue.Queue()
    if state.process_id == 1:
        threading.Thread(target=read, name="prefetch").start()
        batches.get(timeout=100)
    waits_for_ever()


def waits_in_an_installed_package():
    from ours.data import utils as data
    from ours.model import utils as model

    (data if state.process_id == 1 else model).wait()


globals()[sys.argv[1]]()
