"""Asking JAX whether it computes.

The C++ path of ``jit`` calls a post hook after every call, on any thread. jax_debug_nans and
jax_debug_infs overwrite that slot, so we follow their updates: their hook is wrapped, and ours
fills the slot whenever they empty it. A first call, and a function with a callback, take the
Python path instead.
"""

import contextlib
import functools
import itertools
import re
import sys
from collections.abc import Callable
from operator import methodcaller
from typing import Any

from tpucluster._jax import internals
from tpucluster._old_pythons import without_collector
from tpucluster._watch.movement import Runtime, note_computation

_NOTICE = "RECEIVED_PREEMPTION_NOTICE"  # JAX's own handler of SIGTERM stores the time there.


class JaxRuntime(Runtime):
    def __init__(self, patch: internals.Patch) -> None:
        self._patch, self._is_hooked = patch, False

    def start(self) -> bool:
        if not self._is_hooked:
            try:
                self._hook()
            except (AttributeError, ImportError, TypeError):
                return not hasattr(sys.modules["jax"], "jit")  # Or there are none to see.
            self._is_hooked = True
        return True

    def has_unfinished_computation(self) -> bool:
        for backend in list((internals.find("xla_bridge", "_backends") or {}).values()):
            # is_ready() crashes on a deleted array. All this is C, so no thread can come between.
            alive = itertools.filterfalse(methodcaller("is_deleted"), backend.live_arrays())
            are_ready = map(methodcaller("is_ready"), alive)
            with contextlib.suppress(RuntimeError):
                if not without_collector(functools.partial(all, are_ready)):
                    return True
        return False

    def sigterm_time(self, *, may_wait: bool) -> str:
        state = internals.find("distributed", "global_state")
        if getattr(state, "preemption_sync_manager", None) is None:
            return ""  # It comes once the client has connected. Asking sooner aborts the process.
        client = state.client
        with contextlib.suppress(AttributeError, RuntimeError):  # There is none, or no such key.
            if hasattr(client, "key_value_try_get") or not may_wait:
                return re.sub(r"\.\d+", "", client.key_value_try_get(_NOTICE))
            return re.sub(r"\.\d+", "", client.blocking_key_value_get(_NOTICE, 50))
        return ""

    def _hook(self) -> None:
        api, config = internals.private("api"), internals.private("config")
        jax_updaters = (api._update_debug_special_global, api._update_debug_special_thread_local)
        slot = getattr(api, "_post_hook_state", None)  # From JAX 0.8.0.

        def update_global(value: object) -> None:
            jax_updaters[0](value)
            if slot is None:
                state = api.jax_jit.global_state()
                state.post_hook = state.post_hook or note_computation
            else:
                slot.set_global(slot.get_global() or note_computation)

        def update_local(value: object) -> None:
            jax_updaters[1](value)
            fill_local()

        def fill_local() -> None:
            if slot is not None and slot.get_local() is None:  # That would hide the global hook.
                slot.set_local(note_computation)

        def use(*updaters: Callable[[object], None]) -> None:
            for option in (config.debug_nans, config.debug_infs):
                option._add_hooks(*updaters)

        python_path = internals.private("interpreters.pxla").ExecuteReplicated
        self._patch.wrap(python_path, "__call__", _noted)
        self._patch.wrap(api, "_nan_check_posthook", _noted)
        use(update_global, update_local)
        fill_local()
        self._patch.on_undo.append(lambda: use(*jax_updaters))


def _noted(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    note_computation()
    return original(*args, **kwargs)
