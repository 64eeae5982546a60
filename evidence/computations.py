"""Each way of starting a computation, and whether the watch sees it on the installed JAX."""

import threading

import jax
import jax.numpy as jnp
import numpy as np

from tpucluster._bringup import internals, patch
from tpucluster._watch import computations
from tpucluster._watch.jax_hooks import JaxRuntime


def ways():
    x, add = jnp.ones(1), jax.jit(lambda x: x + 1)
    donating, compiled = jax.jit(lambda x: x + 1, donate_argnums=0), add.lower(x).compile()
    pmapped, inputs = jax.pmap(lambda x: x + 1), [jnp.ones(1) + n for n in range(4)]
    calling_back = jax.jit(lambda x: jax.pure_callback(np.sin, x, x))

    def on_a_thread():
        (thread := threading.Thread(target=add, args=[x])).start()
        thread.join()

    def under(option, value):
        with option(value):
            add(x)

    return {
        "jit": lambda: add(x),
        "a first call": lambda: jax.jit(lambda x: x * 2)(x),
        "donated inputs": lambda: donating(inputs.pop()),
        "an ahead-of-time executable": lambda: compiled(x),
        "pmap": lambda: pmapped(x),
        "an eager operation": lambda: x + x,
        "a callback": lambda: calling_back(x),
        "another thread": on_a_thread,
        "jit under debug_nans(True)": lambda: under(jax.debug_nans, True),
        "jit under debug_infs(False)": lambda: under(jax.debug_infs, False),
        "jit after those": lambda: add(x),
    }


def is_seen(start):
    start(), start()  # The third call takes the quickest path.
    before = computations.last_computation()
    start()
    return computations.last_computation() > before


def finds_nans():
    divide = jax.jit(lambda x: x / x)
    divide(jnp.ones(1)), divide(jnp.ones(1))
    try:
        divide(jnp.zeros(1))
    except FloatingPointError:
        return True
    return False


def hidden():
    """What does not work. Run it in a process of its own, since it patches JAX."""
    jax.config.update("jax_platforms", "cpu")
    runtime = JaxRuntime(patch.Patch(internals.registry(), [object]))
    found = [] if runtime.start() else ["the hook"]
    jax.config.update("jax_debug_nans", True)
    found += [] if finds_nans() and is_seen(ways()["jit"]) else ["jax_debug_nans"]
    jax.config.update("jax_debug_nans", False)
    found += [name for name, start in ways().items() if not is_seen(start)]
    jax.block_until_ready([each for each in jax.live_arrays() if not each.is_deleted()])
    deleted = jnp.ones(2).block_until_ready()
    deleted.delete()
    return found + (["a finished computation"] if runtime.has_unfinished_computation() else [])
