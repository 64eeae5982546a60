"""A job's process that ``multiprocessing`` started, which ends unlike any other.

Its exception reaches neither ``sys.excepthook`` nor ``sys.last_value``, because ``multiprocessing``
catches it and prints it. So that printing is the one place where it can be seen.
"""

import functools
import multiprocessing
import sys
import traceback
from collections.abc import Callable
from typing import Any


def is_child() -> bool:
    return multiprocessing.parent_process() is not None


@functools.cache  # Once for each callback.
def on_uncaught_exception(callback: Callable[[BaseException], None]) -> None:
    original = traceback.print_exc

    @functools.wraps(original)
    def print_exc(*args: Any, **kwargs: Any) -> None:
        caller, error = sys._getframe(1).f_globals.get("__name__"), sys.exc_info()[1]
        if caller == "multiprocessing.process" and error is not None:
            callback(error)
        original(*args, **kwargs)

    traceback.print_exc = print_exc
