"""Prints each signal that it gets, but for those that its arguments name. SIGUSR2 is a marker."""

import os
import signal
import sys

NAMES = {"SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"} - set(sys.argv)
AWAITED = {signal.Signals[name] for name in NAMES}

signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED)
if os.isatty(0) and os.tcgetpgrp(0) == os.getpgrp():
    print("in the foreground")
print(f"ready as pid {os.getpid()}", flush=True)
while info := signal.sigtimedwait(AWAITED, 100):
    number = signal.Signals(info.si_signo)
    print("marker" if number is signal.SIGUSR2 else f"got {number.name}", flush=True)
