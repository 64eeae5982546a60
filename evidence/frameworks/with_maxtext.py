"""MaxText, in which the last host's loader blocks. The arguments are MaxText's own."""

import itertools
import runpy
import threading

import jax
from maxtext.input_pipeline.synthetic_data_processing import SyntheticDataIterator

calls = itertools.count()


def next_batch(iterator):
    if next(calls) == 20 and jax.process_index() == 1:
        threading.Event().wait()  # The blocked line.
    return iterator.batch


SyntheticDataIterator.__next__ = next_batch
runpy.run_module("maxtext.trainers.pre_train.train", run_name="__main__", alter_sys=True)
