"""Worker 1 writes libtpu's log with the verdict that is given, and then raises or aborts."""

import os
import socket
import sys
import time

import jax
from jax._src.distributed import global_state

ending, verdict = sys.argv[1:]
os.environ["TPU_LOG_DIR"] = "own logs"
os.makedirs("own logs", exist_ok=True)
jax.distributed.initialize()


def log(level, pid, text, host=None):
    name = f"tpu_driver.{host or socket.gethostname()}.me.log.{level}.20270102-030405.{pid}"
    with open(f"own logs/{name}", "w") as file:
        file.write(
            f"{'filler' * 500_000}\nE0102 halt.cc:9] observed errors are: {text}.\nE0102 end\n"
        )
    return f"own logs/{name}"


if os.environ.get("TPUCLUSTER_RESTART_COUNT", "0") != "0":
    sys.exit()
if global_state.process_id != 1:
    time.sleep(120)
os.utime(log("WARNING", os.getpid(), "[USER]"), (0, time.time() - 600))  # An earlier run's.
log("ERROR", f"1{os.getpid()}", "[USER]")
if verdict:
    log("INFO", os.getpid(), verdict)
    log("ERROR", os.getpid(), "[USER]", host="another-host")
if ending == "aborts":
    os.abort()
raise ValueError("INTERNAL: The program continuator has halted unexpectedly.")
