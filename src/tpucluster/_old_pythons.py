"""What only Pythons before 3.12 need."""

import gc
import sys
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

BARE_RAISE_RESTORES_TRACEBACK = sys.version_info < (3, 11)


def without_collector(read: Callable[[], T]) -> T:
    """Call ``read`` with the garbage collector off, on Pythons that may start it inside C code.

    In ``sys._current_frames``, 3.11.0 to 3.11.8 then hold a lock that freeing a ``threading.local``
    needs, which freezes the process (CPython issue 106883).
    """
    if sys.version_info >= (3, 12) or not gc.isenabled():
        return read()
    gc.disable()
    try:
        return read()
    finally:
        gc.enable()
