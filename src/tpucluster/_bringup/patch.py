"""Every change that tpucluster makes to JAX, and its undo.

Our cluster classes take the place of JAX's TPU classes inside its own registry list, because the
first present class wins and frameworks walk that list themselves. Functions are wrapped where JAX
looks them up at each call, so references that a script imported earlier reach the wrapper too.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tpucluster._base.tracebacks import without_our_frames
from tpucluster._bringup.internals import (
    is_stock_tpu_class,
)


class Patch:
    """Puts our classes into the registry, and records every other change until ``undo``."""

    def __init__(self, registry: list[Any], classes: Sequence[type]) -> None:
        self.classes = list(classes)
        self.wrapped: dict[tuple[Any, str], tuple[Any, Any]] = {}  # The original and its wrapper.
        self.on_undo: list[Callable[[], object]] = []
        self._registry = registry
        self._before = list(registry)
        self._first = classes[0]
        position = next(i for i, cls in enumerate(registry) if is_stock_tpu_class(cls))
        others = [cls for cls in registry if not is_stock_tpu_class(cls)]
        registry[:] = [*others[:position], *classes, *others[position:]]

    def add_class(self, cls: type) -> None:
        """Put a user's class just ahead of ours."""
        if cls in self._registry and cls not in self._before:
            self._before.append(cls)  # It registered itself, and so outlives us.
        rest = [other for other in self._registry if other is not cls]
        position = rest.index(self._first) if self._first in rest else 0
        self._registry[:] = [*rest[:position], cls, *rest[position:]]
        self.classes.append(cls)

    def wrap(self, owner: Any, name: str, hook: Callable[..., Any]) -> None:
        """Send calls of ``owner.name`` to ``hook(original, *args, **kwargs)``."""
        original = getattr(owner, name)

        @functools.wraps(original)
        @without_our_frames
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            # After undo(), a wrapper that someone else has wrapped stays, and passes calls on.
            return hook(original, *args, **kwargs) if self.wrapped else original(*args, **kwargs)

        self.replace(owner, name, wrapper)

    def replace(self, owner: Any, name: str, ours: object) -> None:
        """Set ``owner.name``, until ``undo``."""
        self.wrapped[owner, name] = (getattr(owner, name), ours)
        setattr(owner, name, ours)

    def undo(self) -> None:
        kept = [c for c in self._before if c in self._registry or is_stock_tpu_class(c)]
        later = [c for c in self._registry if c not in self._before and c not in self.classes]
        self._registry[:] = [*kept, *later]
        for (owner, name), (original, wrapper) in self.wrapped.items():
            if vars(owner).get(name) is wrapper:
                setattr(owner, name, original)
        self.wrapped.clear()
        while self.on_undo:
            self.on_undo.pop()()
