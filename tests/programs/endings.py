"""Ways to end. The argument names one, which is process 1's unless it is every process's."""

import _thread
import asyncio
import builtins
import contextlib
import ctypes
import multiprocessing
import os
import sys
import threading
import time

import jax
from jax._src.distributed import global_state as state

import tpucluster
from harness.waiting import wait_until
from tpucluster._watch import timing

timing.EXCEPTION_IN_SHUTDOWN = 0.3


def start():
    """Returns only in process 1. The others work, or with OTHERS_FINISH, finish."""
    connect()
    if state.process_id != 1 and "OTHERS_FINISH" in os.environ:
        sys.exit()
    if state.process_id != 1:
        time.sleep(100)


def connect():
    jax.distributed.initialize()
    state.client.wait_at_barrier("started", 60_000)


def fail():
    raise ValueError("bad shard")


def leave(status):
    sys.exit(status)  # The exit.


def raises():
    start()
    fail()


def exits():
    start()
    leave(37)


def exits_with_text():
    start()
    leave("bad config")


def exits_with_the_retry_status():
    start()
    leave(42)


def exits_with_256():
    start()
    leave(256)


def raises_system_exit():
    start()
    raise SystemExit("bad config")


def returns_a_status():
    start()
    return 3


def is_interrupted():
    start()
    raise KeyboardInterrupt


def exits_in_a_handler():
    start()
    try:
        fail()
    except ValueError:
        leave(2)


def exits_through_with():
    start()
    with contextlib.contextmanager(lambda: (yield))():
        leave(37)


def exits_in_a_generator():
    start()
    list(leave(37) for _ in range(1))  # noqa: C400


def exits_in_a_coroutine():
    async def work():
        leave(37)

    start()
    asyncio.run(work())


def raises_a_group():
    start()
    try:
        fail()
    except ValueError as error:
        raise builtins.ExceptionGroup("tasks", [error]) from None


def raises_into_a_hook_that_exits_abruptly():
    sys.excepthook = lambda *_: os._exit(9)
    raises()


def raises_into_a_slow_hook():
    start()
    sys.excepthook = lambda _, error, __: time.sleep(1.5) or print("own hook:", error)
    fail()


def all_raise_and_one_into_a_slow_hook():
    connect()
    if state.process_id == 1:
        sys.excepthook = lambda _, error, __: time.sleep(2.5) or print("own hook:", error)
    time.sleep(1 - state.process_id)
    fail()


def calls_the_built_in_exit():
    start()
    exit(37)


def exits_abruptly():
    start()
    os._exit(0)


def crashes():
    start()
    ctypes.string_at(0)


def catches_its_exit():
    start()
    with contextlib.suppress(SystemExit):
        leave(37)


def keeps_its_caught_exit():
    start()
    try:
        leave(37)
    except SystemExit as error:
        builtins.kept = error


def logs_through_the_hook():
    start()
    try:
        fail()
    except ValueError:
        sys.excepthook(*sys.exc_info())


def fails_in_threads():
    start()
    for thread in (threading.Thread(target=fail), threading.Thread(target=leave, args=[37])):
        thread.start()
        thread.join()


def fails_in_a_loaders_child():
    start()
    for target, args in ((fail, ()), (leave, [37])):
        child = multiprocessing.get_context("fork").Process(target=target, args=args)
        child.start()
        child.join(60)


@contextlib.contextmanager
def connected():
    connect()
    try:
        yield
    finally:
        jax.distributed.shutdown()


def retries():
    for attempt in range(2):
        with contextlib.suppress(ValueError), connected():
            if attempt == 0:
                fail() if state.process_id == 1 else time.sleep(1.2)


def raises_through_shutdown():
    sys.excepthook = lambda _, error, __: print("own hook:", error)
    with connected():
        fail() if state.process_id == 1 else time.sleep(100)


def all_raise_through_shutdown():
    with connected():
        fail()


def all_raise_while_one_saves():
    connect()
    if state.process_id == 1:
        threading.Thread(target=lambda: time.sleep(2) or print("saved")).start()
    fail()


def stops_iterating_while_another_uploads():
    connect()
    try:
        if state.process_id == 1:
            next(iter([]))
        with tpucluster.may_take(60):
            time.sleep(5)
        print("uploaded")
    except StopIteration:
        jax.distributed.shutdown()


def is_ignored_on_a_native_thread():
    start()
    libc = ctypes.CDLL(None)
    thread = ctypes.c_ulong()

    def call_the_hook():
        """As PyErr_Print does there: it sets last_value, and has no caller's frame."""
        try:
            fail()
        except ValueError as error:
            sys.last_value = error
            _thread.start_new_thread(sys.excepthook, sys.exc_info())

    callback = ctypes.CFUNCTYPE(None)(call_the_hook)
    libc.pthread_create(ctypes.byref(thread), None, callback, None)
    libc.pthread_join(thread, None)
    time.sleep(1)


def raises_a_time_out():
    start()
    raise ConnectionResetError("the bucket")


def saves_on_sigterm(way):
    """The exit follows as soon as JAX has noticed. The file is left for Python to close."""
    connect()
    print("started", flush=True)
    state.client.blocking_key_value_get("RECEIVED_PREEMPTION_NOTICE", 60_000)
    builtins.checkpoint = open(f"checkpoint-{state.process_id}", "w")  # noqa: SIM115
    builtins.checkpoint.write("saved")
    if way == "raise":
        raise SystemExit("preempted")
    return {"finish": None, "text": "preempted"}[way]


def overcomes_a_backend_error():
    import stand_in_tpu

    def busy():
        raise RuntimeError("UNAVAILABLE: START_SESSION failed")

    is_culprit = os.environ["TPU_WORKER_ID"] == "1"
    if "WITHOUT_INITIALIZE" not in os.environ:
        connect()
    if is_culprit:
        stand_in_tpu.use(busy)
        with contextlib.suppress(RuntimeError):
            jax.devices()
    stand_in_tpu.use()
    jax.devices()
    time.sleep(1 if is_culprit else 100)
    fail()


def gives_up_with_3():
    try:
        start()
    except Exception:
        leave(3)


def cannot_serve():
    def refuse(self, name, value):
        fail() if name == "service" and value is not None else object.__setattr__(self, name, value)

    type(state).__setattr__ = refuse
    start()


def fail_while_process_0_holds_the_gil():
    """Process 0 holds it until there is a file named go."""
    connect()
    if state.process_id == 0:
        hold = b"touch held; timeout 90 sh -c 'until [ -e go ]; do sleep 0.05; done'"
        ctypes.PyDLL(None).system(hold)
        time.sleep(100)
    wait_until(lambda: os.path.exists("held"))
    if state.process_id == 1:
        time.sleep(0.5)
        fail()
    jax.distributed.shutdown()  # It speaks first, so its kill is usually read first too.


def in_a_child(method, name):
    child = multiprocessing.get_context(method).Process(target=globals()[name])
    child.start()
    child.join(90)
    child.kill()
    os._exit(child.exitcode)


def under_hydra(name):
    import hydra

    del sys.argv[1:]
    hydra.main(version_base=None)(lambda _: globals()[name]())()


def under_click(name):
    import click

    def command():
        try:
            globals()[name]()
        except ValueError as error:
            raise click.ClickException(str(error)) from error

    click.command()(command)([])


if __name__ == "__main__":
    if sys.argv[1] == "through_finally":
        try:
            exits()
        finally:
            print("cleaned up")
    sys.exit(globals()[sys.argv[1]](*sys.argv[2:]))  # The last line.
