"""The Python of a generated command. It notes each signal, and ends once the file "go" is there.

Its arguments are its name, what it does on a signal, its status, and whether it calls initialize().
"""

import os
import signal
import sys
import time
from pathlib import Path

NAME, ON_SIGNAL, STATUS, KIND = sys.argv[1:]
received = []


def note(text):
    with open(f"{NAME}.notes", "a") as file:
        file.write(f"{text}\n")


def note_signals():
    """Those that come close together are noted in one order, whichever was first."""
    time.sleep(0.2)
    numbers = sorted(received.pop() for _ in range(len(received)))
    for number in numbers:
        note(f"got {signal.Signals(number).name}")
    return numbers


def handle():
    first, *_ = note_signals()
    if ON_SIGNAL == "saves":
        time.sleep(1)
        note_signals()
        note("saved")
        sys.exit(0)
    if ON_SIGNAL == "dies":
        signal.signal(first, signal.SIG_DFL)
        os.kill(os.getpid(), first)


if KIND == "job":
    import jax

    jax.distributed.initialize()
for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
    signal.signal(each, lambda number, _: received.append(number))
os.write(1, b"output\n")
Path(f"{NAME}.ready").touch()
for _ in range(3000):
    if received:
        handle()
    if Path("go").exists():
        break
    time.sleep(0.02)
note("finished")
sys.exit(int(STATUS))
