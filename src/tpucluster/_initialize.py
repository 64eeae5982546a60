"""What runs in place of JAX's State.initialize: choose a class, resolve, hold the roll call."""

import inspect
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tpucluster import _jax
from tpucluster._bringup import BringUp
from tpucluster._cluster_envs import OUR_CLASSES, BaseTpuCluster
from tpucluster._detect.cluster import Cluster
from tpucluster._detect.given import OVERRIDES
from tpucluster._errors import ClusterNotFoundError
from tpucluster._machine.kind import explain_legacy_node
from tpucluster._settings import Sourced

_log = logging.getLogger("tpucluster")

_GETTERS = {
    "coordinator_address": "get_coordinator_address",
    "num_processes": "get_process_count",
    "process_id": "get_process_id",
}


@dataclass
class Initializer:
    user_classes: Sequence[Any] = ()
    export_libtpu_env: bool = False
    _has_connected: bool = False

    def __call__(self, state: Any, arguments: dict[str, Any], connect: Callable[..., Any]) -> Any:
        """``connect(**changes)`` calls JAX's own method with some arguments replaced."""
        if arguments.get("cluster_detection_method") == "deactivate":
            return connect()
        if getattr(state, "client", None) is not None:
            return self._repeat_call(state, connect)
        bring_up = BringUp(arguments)
        with bring_up.under_way():
            bring_up.chosen = self._choose(bring_up)
            if bring_up.chosen is None:
                return self._leave_to_jax(bring_up, connect)
            cluster = _resolve(bring_up.chosen, bring_up)
            wants_exports = self.export_libtpu_env and bring_up.resolver.on_tpu
            exports = bring_up.libtpu_exports() if wants_exports else {}
            changes = {name: getattr(cluster, name) for name in OVERRIDES}
            if cluster.process_id == 0 and "coordinator_bind_address" in arguments:
                changes["coordinator_bind_address"] = str(bring_up.bind_address(cluster))
            with bring_up.connecting(
                cluster,
                _jax.loaded_versions(),
                lambda: getattr(state, "service", True) is not None,
                # The roll call is unauthenticated, which a job that asks for mTLS would not want.
                may_hold_roll_call=not _jax.uses_mtls(arguments),
                is_repeat=self._has_connected,
            ):
                result = connect(**changes)
        self._has_connected = True
        os.environ.update(exports)
        return result

    def _repeat_call(self, state: Any, connect: Callable[..., Any]) -> Any:
        """With the first call's values nothing is detected, and JAX raises at once."""
        values = {name: getattr(state, name, None) for name in OVERRIDES}
        with BringUp(values).under_way():
            return connect(**values)

    def _choose(self, bring_up: BringUp) -> Any:
        """The class that JAX will choose, if it is one that was installed here."""
        registry = _jax.registry() or []
        ours = [*self.user_classes, *OUR_CLASSES]
        if method := bring_up.arguments.get("cluster_detection_method"):
            named = next((cls for cls in registry if getattr(cls, "name", None) == method), None)
            return named if named in ours else None
        if bring_up.resolver.given.opts_in:
            return OUR_CLASSES[0]
        last = max((index for index, cls in enumerate(registry) if cls in ours), default=-1)
        for cls in registry[: last + 1]:
            if not getattr(cls, "opt_in_only_method", False) and cls.is_env_present():
                return cls if cls in ours else None
        return None

    def _leave_to_jax(self, bring_up: BringUp, connect: Callable[..., Any]) -> Any:
        try:
            return connect()
        except ValueError as error:
            if "be defined" in str(error):
                _explain_undetected(bring_up, error)
            raise


def _explain_undetected(bring_up: BringUp, error: ValueError) -> None:
    if bring_up.resolver.on_tpu:
        try:
            bring_up.resolver.cluster()
        except ClusterNotFoundError as reason:
            # Logged as well, because scripts catch JAX's ValueError and go on with one process.
            _log.warning("tpucluster: %s", reason)
            raise ClusterNotFoundError(str(reason), f"(JAX: {error})") from None
    elif legacy := explain_legacy_node(bring_up.settings):
        _log.warning("tpucluster: %s %s", *legacy)
    elif own := bring_up.resolver.given.own_override:
        unset = [name for key, name in OVERRIDES.items() if not bring_up.resolver.given.has(key)]
        _log.warning("tpucluster: off a TPU host, %s needs %s too", own.source, " and ".join(unset))


def _resolve(cls: Any, bring_up: BringUp) -> Cluster:
    """Ask the getters that a user's class overrides, and the resolver for the rest."""
    resolver = bring_up.resolver
    answers = {}
    for name, getter_name in _GETTERS.items():
        getter = getattr(cls, getter_name)
        inherited = getattr(BaseTpuCluster, getter_name).__func__
        if not resolver.given.has(name) and getattr(getter, "__func__", None) is not inherited:
            options = _address_options(getter, bring_up) if name == "coordinator_address" else {}
            answers[name] = Sourced(getter(**options), f"{cls.__name__}.{getter_name}()")
    return (resolver.completed_by(answers) if answers else resolver).cluster()


def _address_options(getter: Callable[..., Any], bring_up: BringUp) -> dict[str, Any]:
    """JAX has added these parameters over time, and a class may take any of them."""
    options = {
        "timeout_secs": bring_up.arguments.get("initialization_timeout"),
        "override_coordinator_port": bring_up.settings.text("JAX_COORDINATOR_PORT") or None,
    }
    accepted = inspect.signature(getter).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in accepted.values())
    return {name: value for name, value in options.items() if takes_any or name in accepted}
