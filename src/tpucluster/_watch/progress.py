"""Noticing that this process has got going, so that a later crash is worth a restart.

It has once it calls a jitted function of its own for a second time, as a training loop does. A
script without one has after many computations, since setting a model up takes hundreds.
"""

from collections.abc import Callable

_MANY_COMPUTATIONS = 2000

listeners: list[Callable[[], object]] = []  # Each is called once, on a thread of the job's.
_computations = 0


def note_launch(repeated: object = None) -> None:
    """Call it while there are ``listeners``. ``repeated`` is a function that has run before."""
    global _computations
    _computations += 1
    is_own = repeated is not None and not str(getattr(repeated, "__module__", "")).startswith(
        "jax."
    )
    if is_own or _computations >= _MANY_COMPUTATIONS:
        called = list(listeners)
        listeners.clear()
        for listener in called:
            listener()
