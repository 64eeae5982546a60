"""Prints what of tpucluster is in the process once its backend has started.

HOW is the argument of install(), if it is to be called. BACKEND is "cpu", "tpu" or "only tpu".
"""

import atexit
import json
import os
import sys
import threading
import time

original_exit = sys.exit

import jax  # noqa: E402
from jax._src import api, dispatch  # noqa: E402
from jax._src.interpreters import pxla  # noqa: E402

import tpucluster  # noqa: E402
from tpucluster._base.threads import hidden_threads  # noqa: E402


def hooks():
    return {
        "excepthook": sys.excepthook,
        "thread's excepthook": threading.excepthook,
        "post hook": api._nan_check_posthook,
        "executable": vars(pxla.ExecuteReplicated)["__call__"],
        "compiles": dispatch.log_elapsed_time,
    }


def python_sockets():
    import gc
    import socket

    return sum(type(each) is socket.socket and each.fileno() >= 0 for each in gc.get_objects())


def register(function, *args, original=atexit.register, **kwargs):
    exit_handlers.append(getattr(function, "__module__", ""))
    return original(function, *args, **kwargs)


before, threads, exit_handlers = hooks(), len(sys._current_frames()), []
atexit.register = register
if "HOW" in os.environ:
    tpucluster.install(**json.loads(os.environ["HOW"]))
backend = os.environ.get("BACKEND", "cpu")
if backend != "only tpu":
    jax.distributed.initialize()
if backend != "cpu":
    import stand_in_tpu

    stand_in_tpu.use(stand_in_tpu.wait_for_everyone)
with tpucluster.may_take(60):
    jax.devices()
layers = ("tpucluster._watch", "tpucluster._supervisor", "tpucluster._failure")
time.sleep(0.05)  # A thread that has ended its work still has to return.
left = [name for name, hook in hooks().items() if hook is not before[name]]
left += ["sys.exit"] * (type(original_exit) is not type(len) or sys.exit is not original_exit)
left += ["exit handler"] * any(name.startswith("tpucluster") for name in exit_handlers)
left += ["thread"] * bool(hidden_threads() or len(sys._current_frames()) > threads)
left += ["socket"] * bool(python_sockets())
left += ["module"] * any(name.startswith(layers) for name in sys.modules)
print("left:", left, flush=True)
