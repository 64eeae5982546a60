"""Asking JAX what it compiles and launches, and whether the job has got SIGTERM.

The C++ path of ``jit`` calls a post hook after every call, on any thread. jax_debug_nans and
jax_debug_infs overwrite that slot, so we follow their updates: their hook notes computations too,
and ours fills the slot whenever they empty it. A first call, and a function with a callback, take
the Python path instead. No frame of ours is on the stack while JAX works, or in its tracebacks.
"""

import contextlib
import functools
import itertools
import re
import sys
import sysconfig
from collections.abc import Callable
from operator import methodcaller
from typing import Any

from tpucluster._bringup import internals, patch
from tpucluster._watch import computations
from tpucluster._watch.computations import Runtime
from tpucluster._watch.programs import launches
from tpucluster._watch.programs.launches import note_quick_launch
from tpucluster._watch.running_threads import without_collector

_NOTICE = "RECEIVED_PREEMPTION_NOTICE"  # JAX's own handler of SIGTERM stores the time there.
_NOTICE_MILLISECONDS = 50
_NEWEST_ARRAYS = 1000  # Each takes some microseconds to ask, with the GIL held.


class JaxRuntime(Runtime):
    """The real JAX. Its hooks are undone with ``patch``."""

    def __init__(self, patch: patch.Patch) -> None:
        self._patch = patch
        self._is_hooked = False

    def start(self) -> bool:
        if not self._is_hooked:
            try:
                self._hook_quick_path()
                self._hook_python_path()
                self._hook_compiles()
            except (AttributeError, ImportError, TypeError):
                return not hasattr(sys.modules["jax"], "jit")  # Or there are none to see.
            self._is_hooked = True
            with contextlib.suppress(AttributeError):  # Programs are then not compared.
                self._hook_new_programs()
        return True

    def has_unfinished_computation(self) -> bool:
        if sysconfig.get_config_var("Py_GIL_DISABLED"):
            return False  # There, listing the arrays from a second thread can deadlock.
        backends = list((internals.find("xla_bridge", "_backends") or {}).values())
        return not all(map(_newest_arrays_are_ready, backends))

    def sigterm_time(self, *, may_wait: bool) -> str:
        state = internals.find("distributed", "global_state")
        if getattr(state, "preemption_sync_manager", None) is None:
            return ""  # It comes once the client has connected. Asking sooner aborts the process.
        client = state.client
        try:
            if hasattr(client, "key_value_try_get") or not may_wait:
                time = client.key_value_try_get(_NOTICE)
            else:
                time = client.blocking_key_value_get(_NOTICE, _NOTICE_MILLISECONDS)
        except (AttributeError, RuntimeError):  # It cannot be asked, or has no such key.
            return ""
        return re.sub(r"\.\d+", "", time)

    def _hook_quick_path(self) -> None:
        api = internals.private("api")
        config = internals.private("config")
        jax_update_global = api._update_debug_special_global
        jax_update_local = api._update_debug_special_thread_local
        slot = getattr(api, "_post_hook_state", None)  # From JAX 0.8.0.

        def update_global(value: object) -> None:
            jax_update_global(value)
            if slot is None:
                state = api.jax_jit.global_state()
                state.post_hook = state.post_hook or note_quick_launch
            else:
                slot.set_global(slot.get_global() or note_quick_launch)

        def update_local(value: object) -> None:
            jax_update_local(value)
            fill_local()

        def fill_local() -> None:
            if slot is not None and slot.get_local() is None:  # That would hide the global hook.
                slot.set_local(note_quick_launch)

        def use(*updaters: Callable[[object], None]) -> None:
            for option in (config.debug_nans, config.debug_infs):
                option._add_hooks(*updaters)

        self._patch.replace(api, "_nan_check_posthook", _NotingFunction(api._nan_check_posthook))
        use(update_global, update_local)
        fill_local()
        self._patch.on_undo.append(lambda: use(jax_update_global, jax_update_local))

    def _hook_python_path(self) -> None:
        executable = internals.private("interpreters.pxla").ExecuteReplicated
        self._patch.replace(executable, "__call__", _NotingFunction(executable.__call__))

    def _hook_new_programs(self) -> None:
        def build(original: Callable[[Any], Any], executable: Any) -> Any:
            call = original(executable)
            with contextlib.suppress(Exception):  # As on a JAX with other fields, or no real chips.
                launches.note_compiled(executable, call)
            return call

        unloaded = internals.private("interpreters.pxla").UnloadedMeshExecutable
        self._patch.wrap(unloaded, "build_unsafe_call", build)

    def _hook_compiles(self) -> None:
        """Note compiles through the context manager with which every release of JAX times them."""
        dispatch = internals.private("dispatch")
        compile_event = dispatch.BACKEND_COMPILE_EVENT

        def timed(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            timer = original(*args, **kwargs)
            return _Compile(timer) if kwargs.get("event") == compile_event else timer

        self._patch.wrap(dispatch, "log_elapsed_time", timed)


@functools.lru_cache(maxsize=1)
def runtime_for(patch: patch.Patch) -> JaxRuntime:
    """The one that serves all jobs until ``patch`` is undone, so that JAX is hooked only once."""
    return JaxRuntime(patch)


class _NotingFunction:
    """Stands for JAX's check for NaNs or its Python path, and notes a launch at each call.

    The note is taken as Python looks up what to call. JAX's function then runs directly, so its
    errors have the tracebacks that they have without tpucluster.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @property
    def __call__(self) -> Callable[..., Any]:
        launches.note_unseen_launch()
        return self._function

    def __get__(self, instance: object, owner: type) -> Any:
        if instance is not None:
            launches.note_python_launch(instance)
        return self._function.__get__(instance, owner)


class _Compile:
    """JAX's timer of one compile, which also notes its start and its end."""

    def __init__(self, timer: contextlib.AbstractContextManager[Any]) -> None:
        self._timer = timer

    def __enter__(self) -> Any:
        entered = self._timer.__enter__()
        computations.note_compile_start()
        return entered

    def __exit__(self, *exc_info: Any) -> Any:
        computations.note_compile_end()
        return self._timer.__exit__(*exc_info)


def _newest_arrays_are_ready(backend: Any) -> bool:
    """Ask the newest arrays, all in C: is_ready() crashes on one that a thread has just deleted."""
    newest = backend.live_arrays()[:_NEWEST_ARRAYS]
    alive = itertools.filterfalse(methodcaller("is_deleted"), newest)
    are_ready = map(methodcaller("is_ready"), alive)
    try:
        return without_collector(functools.partial(all, are_ready))
    except RuntimeError:  # The computation has failed, and so is over.
        return True
