"""MaxText, whose last host evaluates FEWER batches less. Both then raise the chips' halt."""

import itertools
import os
import runpy
import time

import jax
from jax._src.distributed import global_state
from maxtext.input_pipeline.synthetic_data_processing import SyntheticDataIterator

calls = itertools.count()


@jax.jit
def evaluate(tokens):
    return tokens + 1


def next_batch(iterator):
    if next(calls) == 20:
        for _ in range(14 - jax.process_index() * int(os.environ["FEWER"])):
            evaluate(iterator.batch["inputs"])
        global_state.client.wait_at_barrier("evaluated", 60_000)
        print("halted at", time.monotonic(), flush=True)
        raise Halt("INTERNAL: Core halted unexpectedly: a peer has a different launch id")
    return iterator.batch


class Halt(BaseException):
    """MaxText would catch a loader's ordinary exception."""


SyntheticDataIterator.__next__ = next_batch
runpy.run_module("maxtext.trainers.pre_train.train", run_name="__main__", alter_sys=True)
