"""Putting tpucluster into JAX, and taking it out again.

This is where the layers are joined. The watch is imported only if something asks for it.
"""

import importlib
import inspect
import os
import sys
import threading
from collections.abc import Iterable, Mapping
from typing import Any

from tpucluster import _errors
from tpucluster._base.log import release_records, warn
from tpucluster._base.settings import Settings
from tpucluster._base.switches import SUPERVISOR, WATCH, is_on, is_watch_asked
from tpucluster._base.text import printable
from tpucluster._bringup import internals, patch
from tpucluster._bringup.observer import Observer, is_of_a_child
from tpucluster._bringup.wrappers import Wrappers
from tpucluster._host.packages import installed_version

_REQUIRED_PARAMETERS = {"coordinator_address", "num_processes", "process_id"}
_GETTERS = ("coordinator_address", "process_count", "process_id", "local_process_id")
_REQUIRED_METHODS = ("is_env_present", *(f"get_{name}" for name in _GETTERS))

_lock = threading.Lock()
_installed: "Wrappers | None" = None


def install(
    *,
    watch: bool = False,
    clusters: Iterable[type] = (),
    strict: bool = False,
    export_libtpu_env: bool = False,
) -> None:
    """Make ``jax.distributed.initialize()`` use tpucluster. This imports JAX.

    It is thread-safe, and a later call only adds to an earlier one. It does nothing when
    TPUCLUSTER_DISABLE is set.

    Args:
        watch: Stay in the running job, to name its first failure or stall on every host.
            TPUCLUSTER_WATCH wins over this.
        clusters: Your own cluster classes, to be asked before tpucluster's.
        strict: Raise, rather than warn, on a JAX that cannot be hooked.
        export_libtpu_env: At bring-up, set the variables that ``tpucluster env`` prints, apart
            from those that are set already.
    """
    hook_jax(clusters, watch=watch, strict=strict, export_libtpu_env=export_libtpu_env)
    if is_installed():
        # Its caller is about to connect, and the other hosts should not wait for imports then.
        importlib.import_module("tpucluster._bringup.bringup")
        if is_watch_asked(os.environ, by_argument=watch):
            importlib.import_module("tpucluster._watch.observers")


def hook_jax(
    clusters: Iterable[type] = (),
    *,
    watch: bool = False,
    strict: bool = False,
    export_libtpu_env: bool = False,
) -> None:
    """What TPUCLUSTER_ENABLE does in every process that imports JAX, so it loads little."""
    global _installed
    if Settings().flag("TPUCLUSTER_DISABLE", default=False):
        return
    classes = _checked(clusters)
    # Imports happen outside the lock, which a thread that is importing JAX may be waiting for.
    importlib.import_module("jax")
    from tpucluster.clusters import _OUR_CLASSES

    registry = internals.registry()
    state_class = internals.find("distributed", "State")
    with _lock:
        if registry is None or not (_installed or any(map(internals.is_stock_tpu_class, registry))):
            _cannot_hook("its TPU cluster classes", "JAX's own detection stays", strict)
            return
        can_wrap = _is_wrappable(state_class)
        if _installed:
            can_wrap = (state_class, "initialize") in _installed.patch.wrapped
        if not can_wrap and (strict or not _installed):
            _cannot_hook("State.initialize", "there is no roll call", strict)
        if _installed is None:
            if internals.is_connected(internals.find("distributed", "global_state")):
                release_records()
                warn(
                    "install() was called after jax.distributed.initialize(), and has "
                    "no effect on that connection. Call it first."
                )
            _installed = Wrappers(patch.Patch(registry, _OUR_CLASSES), _make_observer)
            _installed.attach(state_class if can_wrap else None)
        for cls in classes:
            if cls not in _installed.patch.classes:
                _installed.patch.add_class(cls)
        _installed.export_libtpu_env |= export_libtpu_env
        _installed.watch |= bool(watch)
    if is_watch_asked(os.environ, by_argument=watch):
        from tpucluster._watch.exit import sys_exit

        sys_exit.wrap()  # Now, since `sys.exit(main())` looks it up before it calls `main`.


def uninstall() -> None:
    """Undo ``install()``. A connection that is already made is not affected."""
    global _installed
    with _lock:
        if _installed is not None:
            _installed.patch.undo()
            _installed.leave_all()
            _installed = None
        if shell := sys.modules.get("tpucluster._watch.exit.shell"):
            shell.this_process.stop()
        if sys_exit := sys.modules.get("tpucluster._watch.exit.sys_exit"):
            sys_exit.unwrap()


def is_installed() -> bool:
    """Whether JAX is using tpucluster's cluster classes."""
    return _installed is not None


class _Unwatched(Observer):
    """Without the watch, a failed bring-up still gets the exit status that a variable asks for."""

    def failed(self, error: BaseException) -> None:
        from tpucluster._detection import expect_failure

        super().failed(error)
        if not is_of_a_child(error):
            expect_failure()


def _make_observer(settings: Settings, arguments: Mapping[str, Any] | None) -> Observer:
    if _installed is None or not (is_on(settings.environ, WATCH) or settings.text(SUPERVISOR)):
        return _Unwatched(settings)
    from tpucluster._watch.jax_hooks import runtime_for
    from tpucluster._watch.observers import JobObserver, UnconnectedObserver

    runtime = runtime_for(_installed.patch)
    if arguments is None:
        return UnconnectedObserver(settings, runtime)
    return JobObserver(settings, runtime, arguments)


def _is_wrappable(state_class: Any) -> bool:
    try:
        return inspect.signature(state_class.initialize).parameters.keys() >= _REQUIRED_PARAMETERS
    except (AttributeError, TypeError, ValueError):
        return False


def _cannot_hook(part: str, consequence: str, strict: bool) -> None:
    cause = f"cannot find {part} in JAX {installed_version('jax')}"
    fix = "Upgrade tpucluster, or use a JAX that it supports."
    if strict:
        raise _errors.TpuClusterError(f"tpucluster {cause}.", fix=fix)
    warn(f"{cause}, so {consequence}. {fix}")


def _checked(clusters: Iterable[type]) -> list[type]:
    classes = list(clusters) if isinstance(clusters, Iterable) else [clusters]
    for cls in classes:
        if not isinstance(cls, type) or not all(hasattr(cls, name) for name in _REQUIRED_METHODS):
            raise _errors.ConfigurationError(
                f"argument clusters holds {printable(repr(cls))}, which is not a cluster class.",
                fix="Pass a list of subclasses of tpucluster.clusters.BaseTpuCluster.",
            )
    return classes
