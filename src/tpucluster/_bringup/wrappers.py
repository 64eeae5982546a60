"""What runs in place of JAX's initialize(), shutdown() and the start of a backend.

Every hooked process loads this, a loader's workers included, so each wrapper imports what it needs.
"""

import functools
import inspect
import os
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any

from tpucluster import _errors
from tpucluster._base import log
from tpucluster._base.log import never_failing, warn
from tpucluster._base.settings import Settings
from tpucluster._bringup import internals, patch
from tpucluster._bringup.membership import Membership
from tpucluster._bringup.observer import Observer

Original = Callable[..., Any]
# From the settings, and the arguments of initialize() if it was called.
MakeObserver = Callable[[Settings, Mapping[str, Any] | None], Observer]
_UNCONNECTED = "without initialize()"


class Wrappers:
    """Each method turns a call of one of JAX's functions into one of ours."""

    def __init__(self, patch: patch.Patch, make_observer: MakeObserver) -> None:
        self.patch = patch
        self.export_libtpu_env = False
        self.watch = False  # As install() was told.
        self._make_observer = make_observer
        self._has_connected = False
        self._last_error = ""  # Of a bring-up, which the script may have swallowed.
        self._backend_started = "before tpucluster was installed"
        self._by_pid: dict[int, dict[Any, Membership]] = {}

    @property
    def _memberships(self) -> dict[Any, Membership]:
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
            log.release_records()
            Settings().without_ending('under cluster_detection_method="deactivate"')
        elif internals.is_connected(state):
            # With the first call's values nothing is detected, and JAX raises at once.
            values = {name: getattr(state, name, None) for name in OVERRIDES}
            with Selection(Resolver(Settings(), values)):
                connect(**values)
        else:
            call = Call(
                settings=Settings().with_watch_decided(by_argument=self.watch),
                arguments=dict(bound.arguments),
                connect=connect,
                service_is_up=lambda: getattr(state, "service", True) is not None,
                versions=internals.loaded_versions(),
                registry=internals.registry() or [],
                our_classes=self.patch.classes,
                uses_mtls=internals.uses_mtls(bound.arguments),
                is_recoverable=internals.is_recoverable(),
                is_repeat=self._has_connected,
                export_libtpu_env=self.export_libtpu_env,
            )
            log.hold_records()
            self.leave(state, _UNCONNECTED)
            try:
                membership = bring_up(call, self._make_observer(call.settings, call.arguments))
            except _errors.TpuClusterError as error:
                if not isinstance(error, _errors.ClusterNotFoundError):  # JAX alone goes on too.
                    self._last_error = f"{type(error).__name__}: {_errors.Problem.of(error)}"
                raise
            self._memberships[state] = membership
            self._has_connected = True
            self._last_error = ""
            log.release_records()
            if membership.plan is not None:
                log.info(membership.plan)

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
        with log.starting_backend():
            return self._start_backend(functools.partial(original, platform, *args, **kw), platform)

    def _start_backend(self, start: Original, platform: str) -> Any:
        """Start a backend. If it is the TPU's, explain a failure or a long wait."""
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
        is_unconnected = not internals.is_connected(internals.find("distributed", "global_state"))
        with never_failing("bring-up"):
            self._check_slices()
            has_tpu = platform == "tpu" and is_tpu_host(Settings())
            # Everywhere else JAX tries the TPU backend only in passing, and expects it to fail.
            if has_tpu and is_unconnected:
                start = self._explained_without_job(start, where)
            elif has_tpu or (platform == "tpu" and internals.asks_for_tpu()):
                start = self._explained(start, where)
        started = start()
        self._backend_started = f"at {where}"
        is_unwatched = is_unconnected and _UNCONNECTED not in self._memberships
        if is_unwatched and platform not in ("cpu", "tpu"):
            Settings().without_ending(f"with JAX's {platform} backend, without initialize()")
        return started

    def _check_slices(self) -> None:
        """At a job's first backend, see whether the variables still say what gave its ranks."""
        for membership in self._memberships.values():
            if membership.plan is not None and not membership.has_started_a_backend:
                from tpucluster._bringup.backend import warn_of_late_slices

                membership.has_started_a_backend = True
                warn_of_late_slices(membership.plan.cluster, membership.observer.settings)

    def _explained(self, start: Original, where: str) -> Original:
        from tpucluster._bringup.backend import start_tpu
        from tpucluster._bringup.backend_wait import BackendWait

        for state, membership in self._memberships.items():
            plan = membership.plan
            if plan is not None and membership.is_in_job:
                wait = BackendWait(state.client, plan, is_quiet=membership.is_watched)
                return functools.partial(start_tpu, start, where, membership.observer, wait)
        return functools.partial(start_tpu, start, where, Observer(Settings()), None)

    def _explained_without_job(self, start: Original, where: str) -> Original:
        from tpucluster._bringup.backend import start_tpu
        from tpucluster._bringup.unconnected import UnconnectedWait, settings_in_effect

        self.leave(*self._memberships)  # The script has cleared its backends, or has left its job.
        settings = settings_in_effect(Settings().with_watch_decided(by_argument=self.watch))
        membership = Membership(self._make_observer(settings, None))
        self._memberships[_UNCONNECTED] = membership
        wait = UnconnectedWait(settings, membership.observer) if settings.roll_call else None
        if wait is not None:
            membership.parts.callback(wait.call_off)
        return functools.partial(start_tpu, start, where, membership.observer, wait)

    def shutdown(self, original: Original, state: Any, *args: Any, **kw: Any) -> Any:
        """Shut JAX down, and then leave the job."""
        membership = self._memberships.get(state)
        if membership is None or not membership.is_in_job:
            unconnected = self._memberships.get(_UNCONNECTED)
            if unconnected and not threading.main_thread().is_alive():
                unconnected.leave_job()  # This is the last of JAX's exit handlers.
            return original(state, *args, **kw)
        try:
            with membership.observer.shutting_down():
                return original(state, *args, **kw)
        finally:
            membership.leave_job()

    def leave(self, *keys: Any) -> None:
        """Close those memberships."""
        for key in keys:
            if membership := self._memberships.pop(key, None):
                membership.close()

    def leave_all(self) -> None:
        self.leave(*self._memberships)
