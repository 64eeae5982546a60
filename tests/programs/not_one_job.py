"""Scripts that take themselves for the whole job, or a part of it. The argument names one."""

import contextlib
import os
import sys
import time

import jax
import stand_in_tpu

TWO_SLICES = {"MEGASCALE_NUM_SLICES": "2", "MEGASCALE_SLICE_ID": "0"}


def is_alone_in_a_pod():
    jax.distributed.initialize("localhost", 1, 0)
    stand_in_tpu.use()
    jax.devices()


def calls_itself_alone():
    jax.distributed.initialize("localhost", 1, 0)


def initializes():
    jax.distributed.initialize()


def cannot_start_its_backend():
    def fail():
        raise RuntimeError("UNKNOWN: TPU initialization failed: Failed to start the gRPC server")

    stand_in_tpu.use(fail)
    with contextlib.suppress(RuntimeError):
        jax.devices()


def has_no_address():
    jax.distributed.initialize("", 1, 0)


def sets_slices_after_initialize():
    jax.distributed.initialize()
    stand_in_tpu.use()
    os.environ.update(TWO_SLICES)
    jax.devices()


def gives_ranks_and_then_sets_slices():
    jax.distributed.initialize("localhost", 2, int(os.environ["TPU_WORKER_ID"]))
    stand_in_tpu.use()
    os.environ.update(TWO_SLICES)
    jax.devices()
    time.sleep(1)


def sets_slices_after_the_backend():
    stand_in_tpu.use()
    jax.devices()
    os.environ.update(TWO_SLICES)
    time.sleep(4)


globals()[sys.argv[1]]()
