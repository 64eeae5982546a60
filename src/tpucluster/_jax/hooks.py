"""What runs in place of JAX's own functions: each turns JAX's call into one of ours.

Every hooked process loads this, a loader's workers included, so each hook imports what it needs.
"""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tpucluster._errors import ClusterNotFoundError, Problem, TpuClusterError, add_to_message
from tpucluster._jax import internals
from tpucluster._jax.activation import prepare_to_see_exits
from tpucluster._jax.internals import Patch
from tpucluster._log import log
from tpucluster._old_pythons import wrap_sys_exit
from tpucluster._settings import Settings

if TYPE_CHECKING:
    from tpucluster._jax.membership import Membership
    from tpucluster._watch.movement import Runtime


class Hooks:
    def __init__(self, patch: Patch) -> None:
        self._patch = patch
        self.export_libtpu_env = self._has_connected = False
        self._last_error = ""  # Of a bring-up, which the script may have swallowed.
        self._backend_started = "before tpucluster was installed"
        self._memberships: dict[Any, Membership] = {}  # By JAX's State.

    def attach(self, state_class: Any) -> None:
        """Wrap whichever of its functions this JAX has. Without one, only its feature is lost."""
        bridge = internals.find("", "xla_bridge")
        for owner, name, hook in (
            (state_class, "initialize", self.initialize),
            (state_class, "shutdown", self.shutdown),
            (bridge, "_init_backend", self.init_backend),
            (internals.find("", "distributed"), "initialize", self.public_initialize),
            (sys.modules.get("jax.distributed"), "initialize", self.public_initialize),
        ):
            if callable(getattr(owner, name, None)):
                self._patch.wrap(owner, name, hook)
        prepare_to_see_exits()

    @functools.cached_property
    def runtime(self) -> "Runtime":
        from tpucluster._jax.runtime import JaxRuntime

        return JaxRuntime(self._patch)

    def initialize(self, original: Callable[..., Any], state: Any, *args: Any, **kw: Any) -> None:
        from tpucluster._detect.explicit import OVERRIDES
        from tpucluster._detect.resolver import Resolver
        from tpucluster._jax.bringup import Call, bring_up
        from tpucluster._jax.selection import Selection

        # By name: the parameters' order differs between JAX releases.
        bound = inspect.signature(original).bind(state, *args, **kw)
        bound.apply_defaults()

        def connect(**changes: Any) -> None:
            bound.arguments.update(changes)
            original(*bound.args, **bound.kwargs)

        if bound.arguments.get("cluster_detection_method") == "deactivate":
            connect()
        elif internals.is_connected(state):
            # With the first call's values nothing is detected, and JAX raises at once.
            values = {name: getattr(state, name, None) for name in OVERRIDES}
            with Selection(Resolver(Settings(), values)):
                connect(**values)
        else:
            call = Call(
                arguments=dict(bound.arguments),
                connect=connect,
                service_is_up=lambda: getattr(state, "service", True) is not None,
                versions=internals.loaded_versions(),
                registry=internals.registry() or [],
                our_classes=self._patch.classes,
                runtime=self.runtime,
                uses_mtls=internals.uses_mtls(bound.arguments),
                is_recoverable=internals.is_recoverable(),
                is_repeat=self._has_connected,
                export_libtpu_env=self.export_libtpu_env,
            )
            self.leave(state)
            try:
                self._memberships[state] = bring_up(call)
            except TpuClusterError as error:
                if not isinstance(error, ClusterNotFoundError):  # There JAX alone goes on too.
                    self._last_error = f"{type(error).__name__}: {Problem.of(error)}"
                raise
            self._has_connected, self._last_error = True, ""

    def public_initialize(self, original: Callable[..., Any], *args: Any, **kw: Any) -> Any:
        try:
            return original(*args, **kw)
        except RuntimeError as error:
            if "must be called before" in str(error):
                where = self._backend_started
                add_to_message(error, f"tpucluster: a backend was started {where}; connect first.")
            raise

    def init_backend(
        self, original: Callable[..., Any], platform: str, *args: Any, **kw: Any
    ) -> Any:
        from tpucluster._jax import backend
        from tpucluster._stacks import caller_location

        where = caller_location()
        watch = next(filter(None, (each.watch for each in self._memberships.values())), None)
        if self._last_error:
            error, self._last_error = self._last_error, ""
            log.warning(
                "tpucluster: a backend is starting at %s, although initialize() has failed, so it "
                "may wait for the other hosts. Let that error end the script. It was %s",
                where,
                error,
            )
        with backend.watching_tpu(where, watch) if platform == "tpu" else contextlib.nullcontext():
            started = original(platform, *args, **kw)
        if platform == "tpu":
            backend.warn_of_fewer_processes(started)
        self._backend_started = f"at {where}"
        return started

    def shutdown(self, original: Callable[..., Any], state: Any, *args: Any, **kw: Any) -> Any:
        if state not in self._memberships:
            return original(state, *args, **kw)
        from tpucluster._exit.shell import this_process

        try:
            with this_process.shutting_down():
                return original(state, *args, **kw)
        finally:
            self.leave(state)

    def leave(self, state: Any) -> None:
        if membership := self._memberships.pop(state, None):
            membership.close()

    def leave_all(self) -> None:
        from tpucluster._exit.shell import this_process

        for state in list(self._memberships):
            self.leave(state)
        this_process.stop()
        wrap_sys_exit(is_needed=False)
