"""Prints the files in the tracebacks of computations that raise, on each of JAX's paths."""

import os
import traceback

import jax
import jax.numpy as jnp

jax.distributed.initialize(f"127.0.0.1:{os.environ['JAX_COORDINATOR_PORT']}", 1, 0)
divide = jax.jit(lambda x: x / x)


def show(compute):
    try:
        jax.block_until_ready(compute())
    except Exception as error:
        print(
            type(error).__name__,
            *(frame.filename for frame in traceback.extract_tb(error.__traceback__)),
        )


def fail():
    raise KeyError


jax.config.update("jax_traceback_filtering", "off")
show(jax.jit(lambda: jax.pure_callback(fail, jax.ShapeDtypeStruct((), "float32"))))
with jax.debug_nans(True):
    show(lambda: divide(jnp.zeros(1)))
    for _ in range(2):
        divide(jnp.ones(1))
    show(lambda: divide(jnp.zeros(1)))
