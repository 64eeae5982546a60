"""Calls detect(), and prints the seconds that its reads had, which load does not lengthen."""

import signal

import tpucluster
from tpucluster._detect import connection

signal.signal(signal.SIGINT, signal.default_int_handler)
detect, call_within, allowed = tpucluster.detect, connection.call_within, []
connection.call_within = lambda seconds, *rest: (
    allowed.append(seconds) or call_within(seconds, *rest)
)
print("calling")
try:
    detect()
finally:
    print(sum(allowed))
