"""What runs in place of JAX's initialize(), shutdown() and the start of a backend.

Every hooked process loads this, a loader's workers included, so each wrapper imports what it needs.
"""

import functools
import inspect
import os
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tpucluster import _errors
from tpucluster._base.log import never_failing, warn
from tpucluster._base.settings import Settings
from tpucluster._bringup import internals, patch
from tpucluster._watch.exit import sys_exit

if TYPE_CHECKING:
    from tpucluster._bringup.background import BackgroundWatch
    from tpucluster._bringup.membership import Membership
    from tpucluster._watch.computations import Runtime

Original = Callable[..., Any]
_UNCONNECTED = "without initialize()"


class Wrappers:
    """Each method turns a call of one of JAX's functions into one of ours."""

    def __init__(self, patch: patch.Patch) -> None:
        self.patch = patch
        self.export_libtpu_env = False
        self._has_connected = False
        self._last_error = ""  # Of a bring-up, which the script may have swallowed.
        self._backend_started = "before tpucluster was installed"
        self._by_pid: dict[int, dict[Any, Membership | BackgroundWatch]] = {}

    @property
    def _memberships(self) -> "dict[Any, Membership | BackgroundWatch]":
        """By JAX's State, or under _UNCONNECTED. A forked child has none of its parent's."""
        return self._by_pid.setdefault(os.getpid(), {})

    def attach(self, state_class: Any) -> None:
        """Wrap whichever of its functions this JAX has. Without one, only its feature is lost."""
        for owner, name, hook in (
            (state_class, "initialize", self.initialize),
            (state_class, "shutdown", self.shutdown),
            (internals.find("", "xla_bridge"), "_init_backend", self.init_backend),
            (internals.find("", "distributed"), "initialize", self.public_initialize),
            (sys.modules.get("jax.distributed"), "initialize", self.public_initialize),
        ):
            if callable(getattr(owner, name, None)):
                self.patch.wrap(owner, name, hook)
        sys_exit.wrap_if_needed()

    @functools.cached_property
    def runtime(self) -> "Runtime":
        from tpucluster._watch.jax_hooks import JaxRuntime

        return JaxRuntime(self.patch)

    def initialize(self, original: Original, state: Any, *args: Any, **kw: Any) -> None:
        """Bring the job up, unless it is to be left to JAX."""
        from tpucluster._bringup.bringup import Call, bring_up
        from tpucluster._bringup.selection import Selection
        from tpucluster._detect.explicit import OVERRIDES
        from tpucluster._detect.resolver import Resolver

        # By name: the parameters' order differs between JAX releases.
        bound = inspect.signature(original).bind(state, *args, **kw)
        bound.apply_defaults()

        def connect(**changes: Any) -> None:
            bound.arguments.update(changes)
            original(*bound.args, **bound.kwargs)

        if bound.arguments.get("cluster_detection_method") == "deactivate":
            connect()
            Settings().without_ending('under cluster_detection_method="deactivate"')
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
                our_classes=self.patch.classes,
                runtime=self.runtime,
                uses_mtls=internals.uses_mtls(bound.arguments),
                is_recoverable=internals.is_recoverable(),
                is_repeat=self._has_connected,
                export_libtpu_env=self.export_libtpu_env,
            )
            self.leave(state, _UNCONNECTED)
            try:
                self._memberships[state] = bring_up(call)
            except _errors.TpuClusterError as error:
                if not isinstance(error, _errors.ClusterNotFoundError):  # JAX alone goes on too.
                    self._last_error = f"{type(error).__name__}: {_errors.Problem.of(error)}"
                raise
            self._has_connected = True
            self._last_error = ""

    def public_initialize(self, original: Original, *args: Any, **kw: Any) -> Any:
        """Add to JAX's error where a backend was started too early."""
        try:
            return original(*args, **kw)
        except RuntimeError as error:
            if "must be called before" in str(error):
                advice = f"a backend was started {self._backend_started}; connect first."
                _errors.add_to_message(error, f"tpucluster: {advice}")
            raise

    def init_backend(self, original: Original, platform: str, *args: Any, **kw: Any) -> Any:
        """Start a backend, and watch that if it is the TPU's."""
        from tpucluster._host.own_code import caller_location
        from tpucluster._host.tpu import is_tpu_host

        where = caller_location()
        if self._last_error:
            error = self._last_error
            self._last_error = ""
            warn(
                f"a backend is starting at {where}, although initialize() has failed, so it "
                f"may wait for the other hosts. Let that error end the script. It was {error}"
            )
        start: Original = functools.partial(original, platform, *args, **kw)
        is_unconnected = not internals.is_connected(internals.find("distributed", "global_state"))
        with never_failing():
            for membership in self._memberships.values():
                membership.backend_is_starting()
            has_tpu = platform == "tpu" and is_tpu_host(Settings())
            # Everywhere else JAX tries the TPU backend only in passing, and expects it to fail.
            if has_tpu or (platform == "tpu" and internals.asks_for_tpu()):
                start = self._watched(start, where, needs_meeting=has_tpu and is_unconnected)
        started = start()
        self._backend_started = f"at {where}"
        for membership in self._memberships.values() if platform == "tpu" else ():
            membership.tpu_has_started()
        is_unwatched = is_unconnected and _UNCONNECTED not in self._memberships
        if is_unwatched and platform not in ("cpu", "tpu"):
            Settings().without_ending(f"with JAX's {platform} backend, without initialize()")
        return started

    def _watched(self, start: Original, where: str, *, needs_meeting: bool) -> Original:
        from tpucluster._bringup.backend import start_tpu
        from tpucluster._bringup.background import background_watch

        if needs_meeting:  # The script has cleared its backends, or has left its job.
            self.leave(*self._memberships)
        jobs = [each for each in self._memberships.values() if each.is_in_job]
        watch = next(filter(None, (each.watch for each in jobs)), None)
        if background := background_watch(self.runtime) if needs_meeting else None:
            self._memberships[_UNCONNECTED] = background
        return functools.partial(start_tpu, start, where, watch, background)

    def shutdown(self, original: Original, state: Any, *args: Any, **kw: Any) -> Any:
        """Shut JAX down, and then leave the job."""
        membership = self._memberships.get(state)
        if membership is None or not membership.is_in_job:
            background = self._memberships.get(_UNCONNECTED)
            if background and not threading.main_thread().is_alive():
                background.leave_job()  # This is the last of JAX's exit handlers.
            return original(state, *args, **kw)
        from tpucluster._watch.exit.shell import this_process

        try:
            with this_process.shutting_down():
                return original(state, *args, **kw)
        finally:
            membership.leave_job()

    def leave(self, *keys: Any) -> None:
        """Close those memberships."""
        for key in keys:
            if membership := self._memberships.pop(key, None):
                membership.close()

    def leave_all(self) -> None:
        from tpucluster._watch.exit.shell import this_process

        self.leave(*self._memberships)
        this_process.stop()
        sys_exit.unwrap()
