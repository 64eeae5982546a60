"""Keeping tpucluster's frames out of the tracebacks of its errors."""

import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from tpucluster._errors import TpuClusterError

P = ParamSpec("P")
T = TypeVar("T")


def without_our_frames(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a function so that our errors' tracebacks end at its call. The message says all."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except TpuClusterError as error:
            error.__traceback__ = None
            if sys.version_info < (3, 11):  # A bare raise would restore the traceback.
                raise error
            raise

    return call
