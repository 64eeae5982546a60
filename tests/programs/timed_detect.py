"""Prints the time, and calls detect()."""

import signal
import time

import tpucluster

signal.signal(signal.SIGINT, signal.default_int_handler)
detect = tpucluster.detect
print(time.monotonic())
detect()
