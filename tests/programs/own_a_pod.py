"""Starts an emulated host, prints its pid, and waits."""

import signal
import time

from tpucluster.testing import Pod

signal.signal(signal.SIGINT, signal.default_int_handler)
with Pod(1) as pod:
    print(pod.start(0, ["-c", "import time; time.sleep(100)"]).pid)
    time.sleep(100)
