"""Prints how Python started it."""

import atexit
import pickle
import sys


class Local:
    pass


print(sys.argv, sys.path, __name__, globals().get("__file__"), __package__, "jax" in sys.modules)
print(__spec__ and __spec__.name, sorted(set(globals()) - {"__annotations__"}))
atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Local())))))
sys.exit(7)
