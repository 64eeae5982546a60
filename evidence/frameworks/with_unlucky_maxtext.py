"""MaxText, whose last host is killed once, after a checkpoint. The arguments are MaxText's own."""

import itertools
import os
import runpy
import signal
import time
from pathlib import Path

import jax
from maxtext.input_pipeline.synthetic_data_processing import SyntheticDataIterator

calls = itertools.count()


def next_batch(iterator):
    is_first_attempt = os.environ["TPUCLUSTER_RESTART_COUNT"] == "0"
    if next(calls) == 150 and jax.process_index() == 1 and is_first_attempt:
        for _ in range(600):  # Orbax saves in the background.
            if any(Path(os.environ["FOLDER"]).glob("*/checkpoints/100")):
                os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(0.1)
    return iterator.batch


SyntheticDataIterator.__next__ = next_batch
runpy.run_module("maxtext.trainers.pre_train.train", run_name="__main__", alter_sys=True)
