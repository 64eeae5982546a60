"""Putting tpucluster into JAX, and taking it out again."""

import functools
import importlib
import inspect
import logging
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from tpucluster import _jax
from tpucluster._errors import ConfigurationError, TpuClusterError
from tpucluster._settings import Settings
from tpucluster._text import printable

if TYPE_CHECKING:
    from tpucluster._initialize import Initializer

_log = logging.getLogger("tpucluster")

_REQUIRED_PARAMETERS = {"coordinator_address", "num_processes", "process_id"}
_REQUIRED_METHODS = (
    "is_env_present",
    "get_coordinator_address",
    "get_process_count",
    "get_process_id",
    "get_local_process_id",
)

_lock = threading.Lock()
_patch: "_Patch | None" = None


def install(
    *, clusters: Iterable[type] = (), strict: bool = False, export_libtpu_env: bool = False
) -> None:
    """Make ``jax.distributed.initialize()`` use tpucluster. This imports JAX.

    It is thread-safe, and a later call only adds to an earlier one. It does nothing when
    TPUCLUSTER_DISABLE is set.

    Args:
        clusters: Your own cluster classes, to be asked before tpucluster's.
        strict: Raise, rather than warn, on a JAX that cannot be hooked.
        export_libtpu_env: At bring-up, set the variables that ``tpucluster env`` prints, apart
            from those that are set already.
    """
    global _patch
    if Settings().flag("TPUCLUSTER_DISABLE", default=False):
        return
    classes = _checked(clusters)
    # Imports happen outside the lock, which a thread that is importing JAX may be waiting for.
    importlib.import_module("jax")
    from tpucluster._cluster_envs import OUR_CLASSES
    from tpucluster._initialize import Initializer

    registry, state_class = _jax.registry(), _jax.state_class()
    with _lock:
        if _patch is None:
            if registry is None or not any(map(_jax.is_stock_tpu_class, registry)):
                _cannot_hook("its TPU cluster classes", "JAX's own detection stays", strict)
                return
            if not _is_wrappable(state_class):
                _cannot_hook("State.initialize", "there is no roll call", strict)
                state_class = None
            if _jax.is_connected():
                _log.warning(
                    "tpucluster: install() was called after jax.distributed.initialize(), and has "
                    "no effect on that connection. Call it first."
                )
            _patch = _Patch(registry, OUR_CLASSES, state_class, Initializer())
        elif strict and not _patch.wraps_initialize:
            _cannot_hook("State.initialize", "there is no roll call", strict)
        _patch.add(classes)
        _patch.initializer.export_libtpu_env |= export_libtpu_env


def uninstall() -> None:
    """Undo ``install()``. A connection that is already made is not affected."""
    global _patch
    with _lock:
        if _patch is not None:
            _patch.undo()
            _patch = None


def is_installed() -> bool:
    """Whether JAX is using tpucluster's cluster classes."""
    return _patch is not None


class _Patch:
    def __init__(
        self,
        registry: list[Any],
        ours: Iterable[type],
        state_class: Any,
        initializer: "Initializer",
    ) -> None:
        self.initializer = initializer
        self._registry = registry
        self._before = list(registry)
        self._ours = list(ours)
        self._state_class = state_class
        self._is_active = True
        # In place and at the same position: the first present class wins, Slurm included.
        position = next(i for i, cls in enumerate(registry) if _jax.is_stock_tpu_class(cls))
        foreign = [cls for cls in registry if not _jax.is_stock_tpu_class(cls)]
        registry[:] = [*foreign[:position], *self._ours, *foreign[position:]]
        if state_class is not None:
            # Not the public function, which callers may have imported already.
            self._original = state_class.initialize
            self._wrapper = state_class.initialize = self._wrap(self._original)

    @property
    def wraps_initialize(self) -> bool:
        return self._state_class is not None

    def add(self, classes: Iterable[type]) -> None:
        for cls in classes:
            if cls not in self.initializer.user_classes and cls not in self._ours:
                rest = [other for other in self._registry if other is not cls]
                position = next((i for i, other in enumerate(rest) if other in self._ours), 0)
                if cls in self._registry and cls not in self._before:
                    self._before.append(cls)  # It registered itself, and so outlives us.
                self._registry[:] = [*rest[:position], cls, *rest[position:]]
                self.initializer.user_classes = [*self.initializer.user_classes, cls]

    def undo(self) -> None:
        known = [*self._before, *self._ours, *self.initializer.user_classes]
        kept = [c for c in self._before if c in self._registry or _jax.is_stock_tpu_class(c)]
        self._registry[:] = [*kept, *(cls for cls in self._registry if cls not in known)]
        # If someone has wrapped our wrapper, it has to stay, and just passes calls on.
        self._is_active = False
        if self.wraps_initialize and self._state_class.initialize is self._wrapper:
            self._state_class.initialize = self._original

    def _wrap(self, original: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(original)

        @functools.wraps(original)
        def initialize(state: Any, *args: Any, **kwargs: Any) -> Any:
            if not self._is_active:
                return original(state, *args, **kwargs)
            # By name: the parameters' order differs between JAX releases.
            bound = signature.bind(state, *args, **kwargs)
            bound.apply_defaults()

            def connect(**changes: Any) -> Any:
                bound.arguments.update(changes)
                return original(*bound.args, **bound.kwargs)

            return self.initializer(state, dict(bound.arguments), connect)

        return initialize


def _is_wrappable(state_class: Any) -> bool:
    try:
        return inspect.signature(state_class.initialize).parameters.keys() >= _REQUIRED_PARAMETERS
    except (AttributeError, TypeError, ValueError):
        return False


def _cannot_hook(part: str, consequence: str, strict: bool) -> None:
    cause = (
        f"cannot find {part} in JAX {getattr(importlib.import_module('jax'), '__version__', '')}"
    )
    fix = "Upgrade tpucluster, or use a JAX that it supports."
    if strict:
        raise TpuClusterError(f"tpucluster {cause}.", fix)
    _log.warning("tpucluster: %s, so %s. %s", cause, consequence, fix)


def _checked(clusters: Iterable[type]) -> list[type]:
    classes = list(clusters) if isinstance(clusters, Iterable) else [clusters]
    for cls in classes:
        if not isinstance(cls, type) or not all(hasattr(cls, name) for name in _REQUIRED_METHODS):
            raise ConfigurationError(
                f"argument clusters holds {printable(repr(cls))}, which is not a cluster class.",
                "Pass a list of subclasses of tpucluster.clusters.BaseTpuCluster.",
            )
    return classes
