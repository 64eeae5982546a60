"""A job whose hosts are compared. Each runs its own copy, beside a model.py and a late.py.

THEN says what it does once it is in its job.
"""

import importlib
import os
import sys
import time

import jax
import model  # noqa: F401

THEN = os.environ.get("THEN", "")
for name in os.environ.get("IMPORTS", "").split():
    importlib.import_module(name)
if "WITHOUT_INITIALIZE" in os.environ:
    stand_in = importlib.import_module("stand_in_tpu")
    stand_in.use(stand_in.wait_for_everyone if "TOGETHER" in os.environ else int)
    jax.devices()
else:
    jax.distributed.initialize()
if THEN == "clears its arguments":
    if os.environ["TPU_WORKER_ID"] != "0":
        time.sleep(1)  # Worker 0 comes to it before our thread has run, and the others after.
    del sys.argv[1:]
print("joined", flush=True)
if "IMPORTS_AFTER_A_PAUSE" in os.environ:
    time.sleep(2)
if THEN:
    importlib.import_module("late")
if THEN == "halts" and os.environ["TPU_WORKER_ID"] == "0":
    raise ValueError(f"INTERNAL: Core halted unexpectedly: {'x' * 900} a different launch id")
for _ in range(1200 if THEN else 0):
    if os.path.exists("go"):
        break
    time.sleep(0.05)
