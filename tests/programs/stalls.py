"""Ways to work and to stand still. The argument names one, which every process follows."""

import concurrent.futures
import contextlib
import ctypes
import http.server
import multiprocessing
import os
import queue
import signal
import socket
import sys
import threading
import time

import jax
from jax._src.distributed import global_state as state

import tpucluster

SECONDS = 6  # Longer than the tests' limits.
HEARTBEAT = int(os.environ.get("HEARTBEAT", 0))
jax.distributed.initialize(**{"heartbeat_timeout_seconds": HEARTBEAT} if HEARTBEAT else {})
print("started", flush=True)


def for_a_while(step):
    end = time.monotonic() + SECONDS
    while time.monotonic() < end:
        step()


def a_tight_jitted_loop():
    step = jax.jit(lambda x: x + 1, donate_argnums=0)
    x, end = step(jax.numpy.zeros(4)), time.monotonic() + SECONDS
    while time.monotonic() < end:
        x = step(x)


def a_long_compile():
    from jax._src import compiler

    name = next(n for n in ("backend_compile_and_load", "backend_compile") if hasattr(compiler, n))
    original = getattr(compiler, name)
    scope = {"__name__": compiler.__name__, "original": original, "sleep": time.sleep}
    slow = f"lambda *a, **k: sleep({SECONDS * state.process_id}) or original(*a, **k)"
    setattr(compiler, name, eval(compile(slow, compiler.__file__, "eval"), scope))
    jax.jit(lambda x: x + 1)(1)
    state.client.wait_at_barrier("compiled", 60_000)


def burn(seconds=SECONDS, niceness=-5):
    # Other tests crowd the cores, and less than a tenth of one does not count as work.
    with contextlib.suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, 0, niceness)
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


def a_busy_pool():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply(burn)


def on_a_daemon(work):
    (thread := threading.Thread(target=work, daemon=True)).start()
    thread.join()


def a_busy_daemon():
    on_a_daemon(burn)


def short_lived_threads():
    for_a_while(lambda: on_a_daemon(lambda: burn(0.02)))


def many_threads_on_one_core():
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[-state.process_id]])
    threads = [threading.Thread(target=burn, args=(SECONDS, 0)) for _ in range(32)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def copies_a_file():
    with open(os.devnull, "wb") as file:
        for_a_while(lambda: (file.write(bytes(1 << 20)), time.sleep(0.1)))


def polls_in_a_pool():
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        for _ in range(1000):
            pool.submit(time.sleep, 0.1).result()


def steps_from_anywhere():
    """Its main thread waits throughout."""
    step, x = jax.jit(lambda x: x + 1), jax.numpy.zeros(4)

    def steps():
        for_a_while(lambda: (step(x), time.sleep(0.2)))

    class Handler(http.server.BaseHTTPRequestHandler):
        def handle(self):
            jax.numpy.var(x)
            steps()

    if state.process_id == 0:
        with jax.debug_nans(True):
            steps()
        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.handle_request, daemon=True).start()
            socket.create_connection(server.server_address).recv(1)
    else:
        on_a_daemon(steps)
        jax.config.update("jax_debug_nans", True)
        on_a_daemon(steps)


def uploads_on_one_host():
    from orbax import polling

    if state.process_id == 1:
        with tpucluster.may_take(60), tpucluster.may_take(0.1):
            time.sleep(1.5 * SECONDS)
        open("uploaded", "w").close()
    polling.wait("uploaded")


def overstays():
    tpucluster.may_take(1)(waits_for_ever)()


def poll():
    for _ in range(1000):
        threading.Event().wait(0.1)  # It polls.


def hangs_beside_pollers():
    threading.Thread(target=poll, daemon=True).start()
    threading.Thread(target=for_a_while, args=[lambda: time.sleep(0.01)], daemon=True).start()
    waits_for_ever()


def one_host_spins():
    burn(100) if state.process_id == 1 else waits_for_ever()


def one_host_hangs_in_a_callback():
    def callback():
        waits_for_ever()

    if state.process_id == 1:
        jax.jit(lambda: jax.debug.callback(callback))()
    waits_for_ever()


def process_0_holds_the_gil():
    if state.process_id == 0:
        time.sleep(0.5)
        ctypes.PyDLL(None).sleep(100)
    waits_for_ever()


def hangs_after_shutdown():
    jax.distributed.shutdown()
    if os.environ["TPU_WORKER_ID"] == "1":
        waits_for_ever()


def hangs_with_a_stuck_child():
    def stuck():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(100)

    (child := multiprocessing.get_context("fork").Process(target=stuck, daemon=True)).start()
    print("child", child.pid, flush=True)
    waits_for_ever()


def hangs_in_a_handler():
    sys.excepthook = lambda *_: print("own hook")
    try:
        raise FileNotFoundError
    except FileNotFoundError:
        waits_for_ever()


def sleeps():
    signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        time.sleep(100)  # One line.
    with contextlib.suppress(KeyboardInterrupt):
        tpucluster.may_take(100)(time.sleep)(100)


def sleeps_and_ends():
    time.sleep(SECONDS)


def waits_for_a_signal():
    signal.signal(signal.SIGUSR1, lambda *_: sys.exit())
    time.sleep(100)


def waits_for_sigterm():
    state.client.blocking_key_value_get("RECEIVED_PREEMPTION_NOTICE", 60_000)
    print("noticed", flush=True)
    waits_for_ever()


def waits_for_ever():
    threading.Event().wait(100)  # For ever.


def polls_in_a_library():
    from orbax import polling

    polling.wait("nothing")


def waits_for_an_array():
    def spin(x):
        return jax.lax.while_loop(lambda y: y.sum() >= 0, lambda y: jax.numpy.abs(y @ y), x)

    one = jax.numpy.ones(1)
    _older = [one + one for _ in range(3000)]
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
