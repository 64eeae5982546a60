"""What runs in place of JAX's own functions: each turns JAX's call into one of ours."""

import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tpucluster._detect.explicit import OVERRIDES
from tpucluster._detect.resolver import Resolver
from tpucluster._exit import sys_exit
from tpucluster._exit.act import this_process
from tpucluster._jax import internals
from tpucluster._jax.backend import BackendHooks
from tpucluster._jax.bringup import Call, bring_up
from tpucluster._jax.membership import Membership
from tpucluster._jax.patch import Patch
from tpucluster._jax.selection import Selection
from tpucluster._settings import Settings


@dataclass
class Hooks:
    classes: Sequence[type]
    export_libtpu_env: bool = False
    _has_connected: bool = False
    _memberships: dict[Any, Membership] = field(default_factory=dict)  # By JAX's State.

    def attach(self, patch: Patch, state_class: Any) -> None:
        """Wrap whichever of its functions this JAX has. Without one, only its feature is lost."""
        backend, bridge = BackendHooks(), internals.find("", "xla_bridge")
        for owner, name, hook in (
            (state_class, "initialize", self.initialize),
            (state_class, "shutdown", self.shutdown),
            (bridge, "_init_backend", backend.init_backend),
            (internals.find("", "distributed"), "initialize", backend.public_initialize),
            (sys.modules.get("jax.distributed"), "initialize", backend.public_initialize),
        ):
            if callable(getattr(owner, name, None)):
                patch.wrap(owner, name, hook)
        sys_exit.wrap_if_needed()  # Now, since `sys.exit(main())` looks it up before main() runs.

    def initialize(self, original: Callable[..., Any], state: Any, *args: Any, **kw: Any) -> None:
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
                our_classes=self.classes,
                uses_mtls=internals.uses_mtls(bound.arguments),
                is_recoverable=internals.is_recoverable(),
                is_repeat=self._has_connected,
                export_libtpu_env=self.export_libtpu_env,
            )
            self.leave(state)
            self._memberships[state] = bring_up(call)
            self._has_connected = True

    def shutdown(self, original: Callable[..., Any], state: Any, *args: Any, **kw: Any) -> Any:
        if state in self._memberships:
            this_process.before_shutdown()
        try:
            return original(state, *args, **kw)
        finally:
            self.leave(state)

    def leave(self, state: Any) -> None:
        if membership := self._memberships.pop(state, None):
            membership.close()

    def leave_all(self) -> None:
        for state in list(self._memberships):
            self.leave(state)
        this_process.stop()
        sys_exit.unwrap()
