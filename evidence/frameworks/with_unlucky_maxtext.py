"""MaxText, whose last host is killed, stalls and is preempted in turn, each after a checkpoint."""

import itertools
import os
import runpy
import signal
import time
from pathlib import Path

import jax
from maxtext.input_pipeline.synthetic_data_processing import SyntheticDataIterator

MISHAPS = [
    lambda: os.kill(os.getpid(), signal.SIGKILL),
    lambda: time.sleep(3600),
    lambda: os.kill(os.getppid(), signal.SIGTERM),
]
calls = itertools.count()


def next_batch(iterator):
    if next(calls) == 150 and jax.process_index() == 1:
        attempt = int(os.environ["TPUCLUSTER_RESTART_COUNT"])
        for _ in range(600):  # Orbax saves in the background.
            if any(Path(os.environ["FOLDER"]).glob(f"*/checkpoints/{attempt + 1}00")):
                break
            time.sleep(0.1)
        MISHAPS[attempt]()
    return iterator.batch


SyntheticDataIterator.__next__ = next_batch
runpy.run_module("maxtext.trainers.pre_train.train", run_name="__main__", alter_sys=True)
