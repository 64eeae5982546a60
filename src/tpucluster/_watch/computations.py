"""When this process last computed, and which of its threads compile.

JAX's hooks write here from the job's own threads, and the watch reads.
"""

import math
import threading
import time

computed_at = [-math.inf]  # In a list, so that the hook of every step can set it with no call.
_compiling: list[int] = []


class Runtime:
    """What JAX can tell of this process. This base class tells nothing."""

    def start(self) -> bool:
        """Note computations and compiles from now on. Returns False if they will go unseen."""
        return True

    def has_unfinished_computation(self) -> bool:
        """Whether a result that this process has asked for is not ready yet."""
        return False

    def sigterm_time(self, *, may_wait: bool) -> str:
        """When any process of the job got SIGTERM, or an empty string if none has."""
        return ""


def note_computation() -> None:
    """Record that a computation starts now."""
    computed_at[0] = time.monotonic()


def last_computation() -> float:
    """The monotonic time of the last computation; minus infinity before the first."""
    return computed_at[0]


def seconds_since_computation() -> float | None:
    """None before the first computation."""
    return None if computed_at[0] < 0 else time.monotonic() - computed_at[0]


def note_compile_start() -> None:
    _compiling.append(threading.get_ident())


def note_compile_end() -> None:
    note_computation()
    _compiling.remove(threading.get_ident())


def compiling_threads() -> list[int]:
    """The idents of the threads that are in XLA's compiler."""
    return list(_compiling)
