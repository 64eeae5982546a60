"""Keeping our own frames out of the traceback of an error whose message says it all."""

import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from tpucluster._errors import TpuClusterError

P = ParamSpec("P")
T = TypeVar("T")


def without_our_frames(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except TpuClusterError as error:
            error.__traceback__ = None
            if sys.version_info < (3, 11):  # There, a bare raise brings the frames back.
                raise error
            raise

    return call
