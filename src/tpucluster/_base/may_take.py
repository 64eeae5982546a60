"""``may_take``, by which a script says that a long wait is intended."""

import datetime
import functools
import inspect
import math
import numbers
import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

from tpucluster._base.sourced import bad_argument
from tpucluster._errors import ConfigurationError

F = TypeVar("F", bound=Callable[..., Any])

_open_blocks: dict[object, float] = {}  # When each runs out.
_last_block_ended = -math.inf


def allowed_until() -> float:
    """The monotonic time at which ``may_take`` stops covering this process, or last stopped."""
    return max([_last_block_ended, *_open_blocks.values()])


class may_take:
    """For at most ``seconds``, this process counts as moving, and so does a wait for it.

    Use it in a ``with`` statement or as a decorator, on any thread, around an upload, a wait for a
    checkpoint or one long computation. It nests, and does nothing without a watch. A decorated
    generator is covered from its first item to its last.
    """

    __module__ = "tpucluster"

    def __init__(self, seconds: float | datetime.timedelta) -> None:
        value = seconds.total_seconds() if isinstance(seconds, datetime.timedelta) else seconds
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if not is_number or not 0 < value < math.inf:
            fix = "Give a positive, finite number of seconds, as in may_take(600)."
            raise bad_argument("The argument seconds of may_take()", seconds, fix)
        self._seconds = float(value)
        self._keys: list[object] = []

    def __enter__(self) -> None:
        key = object()
        _open_blocks[key] = time.monotonic() + self._seconds
        self._keys.append(key)

    def __exit__(self, *exc_info: object) -> None:
        global _last_block_ended
        key = self._keys.pop()
        ended = min(_open_blocks[key], time.monotonic())
        _last_block_ended = max(_last_block_ended, ended)
        del _open_blocks[key]

    def __call__(self, function: F) -> F:
        def call(*args: Any, **kwargs: Any) -> Any:
            with may_take(self._seconds):
                return function(*args, **kwargs)

        async def await_call(*args: Any, **kwargs: Any) -> Any:
            with may_take(self._seconds):
                return await function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Any:
            with may_take(self._seconds):
                return (yield from function(*args, **kwargs))

        wrapper: Callable[..., Any] = call
        if inspect.iscoroutinefunction(function):
            wrapper = await_call
        elif inspect.isgeneratorfunction(function):
            wrapper = generate
        else:
            _refuse_other_generators(function)
        return cast(F, functools.wraps(function)(wrapper))


def _refuse_other_generators(function: Callable[..., Any]) -> None:
    """Raise for an asynchronous generator, or one under a decorator such as ``contextmanager``."""
    inner = inspect.unwrap(function)
    if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
        name = getattr(inner, "__name__", "the function")
        raise ConfigurationError(
            f"may_take() cannot cover {name}, whose body runs after the call has returned.",
            fix="Put `with tpucluster.may_take(...):` inside the function instead.",
        )
