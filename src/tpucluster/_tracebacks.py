"""Keeping tpucluster's frames out of the tracebacks of its errors."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from tpucluster._errors import TpuClusterError
from tpucluster._old_pythons import BARE_RAISE_RESTORES_TRACEBACK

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
            if BARE_RAISE_RESTORES_TRACEBACK:
                raise error
            raise

    return call
