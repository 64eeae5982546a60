"""Prints what the witnesses say of two signals for the group, and of one for this process."""

import contextlib
import os
import signal

from tpucluster._supervisor.signals import AWAITED, Witnesses


def print_next(info=None):
    was_for_group, _ = witnesses.reach_of(info or signal.sigwaitinfo([signal.SIGTERM]), 0)
    print(was_for_group)


os.setsid()
signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED)
with contextlib.closing(Witnesses(lambda: None)) as witnesses:
    os.killpg(os.getpid(), signal.SIGTERM)
    first = signal.sigwaitinfo([signal.SIGTERM])
    os.killpg(os.getpid(), signal.SIGTERM)
    print_next(first)
    print_next()
    os.kill(os.getpid(), signal.SIGTERM)
    print_next()
