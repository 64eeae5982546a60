"""Prints whether JAX is hooked here, and with an argument, in a spawned child too."""

import multiprocessing
import sys


def show():
    before = "tpucluster._install" in sys.modules
    import jax

    print(not before and hasattr(jax._src.distributed.State.initialize, "__wrapped__"), flush=True)


if __name__ == "__main__":
    show()
    if sys.argv[1:]:
        child = multiprocessing.get_context("spawn").Process(target=show)
        child.start()
        child.join(60)
