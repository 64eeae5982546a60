"""Programs that work on JAX alone, and that a careless watch would harm. The argument names one."""

import contextlib
import cProfile
import dataclasses
import gc
import glob
import os
import pathlib
import pickle
import pstats
import signal
import sys
import threading
import time
import traceback
import weakref
from multiprocessing import shared_memory

import jax

import tpucluster

tpucluster.install()


def batches():
    stop = threading.Event()
    threading.Thread(target=stop.wait, args=[100]).start()
    try:
        yield
    finally:
        stop.set()


def exits_with_a_generator_open():
    jax.distributed.initialize()
    next(loader := batches())
    sys.exit(3 if loader else 0)


def exits_in_a_handler_with_only_install():
    next(loader := batches())
    try:
        raise KeyError(loader)
    except KeyError:
        sys.exit(0)


def drops_its_locals():
    def connect():
        weights = threading.Event()
        jax.distributed.initialize()
        return weakref.ref(weights)

    gc.disable()
    assert connect()() is None


def relies_on_its_locals_being_freed():
    """Its waits are long enough for the watch to look at it, and for a remark with a picture."""

    def write(name):
        file = open(name, "w")  # noqa: SIM115
        file.write("weights")
        time.sleep(1.3)

    def view(memory):
        piece = memory.buf[:1]
        time.sleep(1.3)
        return piece[0]

    jax.distributed.initialize()
    gc.disable()
    for _ in range(2):
        write(name := f"weights-{os.getpid()}")
        assert pathlib.Path(name).read_text() == "weights"
        memory = shared_memory.SharedMemory(create=True, size=8)
        memory.unlink()
        view(memory)
        memory.close()


def joins_every_thread():
    """By then the watch has logged a remark, which must not have listed its threads."""
    jax.distributed.initialize()
    time.sleep(3)
    with tpucluster.may_take(60):
        time.sleep(1)
        for thread in threading.enumerate():
            if thread is not threading.current_thread():
                thread.join()


def is_profiled():
    def work():
        for _ in range(25):
            time.sleep(0.1)

    jax.distributed.initialize()
    time.sleep(0.5)  # The connections have settled.
    with cProfile.Profile() as profile:
        work()
    # The other host's finish would wake the watch, so neither finishes while one is profiled.
    open(f"profiled-{os.getpid()}", "w").close()
    for _ in range(250):
        if len(glob.glob("profiled-*")) < 2:
            time.sleep(0.1)
    assert not any("tpucluster" in key[0] for key in pstats.Stats(profile).stats)
    (seconds,) = [row[3] for key, row in pstats.Stats(profile).stats.items() if key[2] == "work"]
    assert seconds >= 2.5, seconds


def is_interrupted_while_generators_close():
    jax.distributed.initialize()
    sys.unraisablehook = lambda _: os._exit(9)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for _ in range(200):
        with contextlib.suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.001)
            for _ in range(10**7):
                any(each for each in (1, 1))


def keeps_sys_exit():
    jax.distributed.initialize()
    assert sys.exit.__class__ is len.__class__


def looks_at_the_type_of_its_exit():
    jax.distributed.initialize()
    for status in (0, None, *[3] * ("TPUCLUSTER_SUPERVISOR" in os.environ)):
        try:
            sys.exit(status)
        except SystemExit as error:
            assert (type(error), error.code) == (SystemExit, status)  # noqa: PT017


def has_wrapped_sys_exit_first():
    tpucluster.uninstall()
    statuses, original = [], sys.exit
    sys.exit = lambda code=0: statuses.append(code) or original(code)
    tpucluster.install()
    jax.distributed.initialize()
    for status in (0, 3, "text"):
        with contextlib.suppress(SystemExit):
            sys.exit(code=status)
    assert statuses == [0, 3, "text"]


def catches_and_changes_its_exit():
    jax.distributed.initialize()
    try:
        sys.exit(3)
    except SystemExit as error:
        error.code += 1
        looks = (repr(error), pickle.loads(pickle.dumps(error)).args)
        assert looks == ("SystemExit(3)", (3,))
        raise


def leaves_python_as_it_is():
    jax.distributed.initialize()

    @dataclasses.dataclass
    class Done(SystemExit):
        code: int

    assert Done(3).code == 3
    assert type(vars(SystemExit)["code"]).__name__ == "member_descriptor"
    assert (threading._shutdown.__module__, traceback.print_exc.__module__) == (
        "threading",
        "traceback",
    )


globals()[sys.argv[1]]()
