"""Prints what the witness says of two signals for the group, and then of one for this process."""

import contextlib
import os
import signal

from tpucluster._supervisor.signals import AWAITED, GroupWitness

os.setsid()
signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED)
with contextlib.closing(GroupWitness()) as witness:
    os.killpg(os.getpid(), signal.SIGTERM)
    first = signal.sigwaitinfo([signal.SIGTERM])
    os.killpg(os.getpid(), signal.SIGTERM)
    print(witness.was_for_group(first))
    print(witness.was_for_group(signal.sigwaitinfo([signal.SIGTERM])))
    os.kill(os.getpid(), signal.SIGTERM)
    print(witness.was_for_group(signal.sigwaitinfo([signal.SIGTERM])))
