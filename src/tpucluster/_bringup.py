"""One call of initialize(): its time budget, its resolver, and the steps around JAX's connect."""

import contextlib
import contextvars
import logging
import numbers
import os
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

from tpucluster import _dns
from tpucluster._address import Address, parse_address
from tpucluster._deadline import Deadline
from tpucluster._detect.cluster import Cluster
from tpucluster._detect.given import OVERRIDES
from tpucluster._detect.libtpu_env import libtpu_variables
from tpucluster._detect.resolver import Resolver
from tpucluster._errors import ConfigurationError, TpuClusterError
from tpucluster._machine import paths
from tpucluster._machine.lock import LockState, inspect_lock, libtpu_takes_lock
from tpucluster._rollcall.job import roll_call
from tpucluster._rollcall.listener import choose_bind
from tpucluster._rollcall.meeting import Plan, introduce
from tpucluster._rollcall.proxy import proxy_bypass
from tpucluster._settings import Settings
from tpucluster._text import quoted
from tpucluster._versions import LIBTPU_PACKAGES, installed_version

_log = logging.getLogger("tpucluster")

DEFAULT_TIMEOUT = 300.0  # JAX's

# The bring-up under way, through which every cluster class shares one resolver.
current: contextvars.ContextVar["BringUp | None"] = contextvars.ContextVar("bring_up", default=None)


class BringUp:
    """``arguments`` are those of JAX's initialize(), by name."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self.arguments = arguments
        self.settings = Settings()
        self.deadline = Deadline(_timeout(arguments.get("initialization_timeout")))
        self.chosen: Any = None
        self.resolver = Resolver(self.settings, arguments, self.deadline)

    @contextlib.contextmanager
    def under_way(self) -> Iterator[None]:
        token = current.set(self)
        try:
            with self.resolver:
                yield
        finally:
            current.reset(token)

    @cached_property
    def wants_roll_call(self) -> bool:
        return self.settings.flag("TPUCLUSTER_ROLL_CALL", default=True)

    @contextlib.contextmanager
    def connecting(
        self,
        cluster: Cluster,
        jax_versions: tuple[str, str],
        service_is_up: Callable[[], bool],
        *,
        may_hold_roll_call: bool = True,
        is_repeat: bool = False,
    ) -> Iterator[None]:
        """Enter when it is safe to start JAX; start it inside the block."""
        self.resolver.hang_up()
        self._warn_if_tpu_is_held()
        coordinator = parse_address(cluster.coordinator_address)
        in_kubernetes = self.settings.in_kubernetes
        is_direct = self.wants_roll_call and may_hold_roll_call
        with contextlib.ExitStack() as stack:
            if is_direct and cluster.num_processes > 1:
                jax, jaxlib = jax_versions
                libtpu = installed_version(*LIBTPU_PACKAGES)
                hello = introduce(cluster, jax=jax, jaxlib=jaxlib, libtpu=libtpu)
                bind = coordinator if cluster.process_id else self.bind_address(cluster)
                plan = Plan(cluster, hello, coordinator, bind, self.deadline, in_kubernetes)
                stack.enter_context(roll_call(plan, service_is_up, is_repeat=is_repeat))
            elif not self.resolver.given.has("coordinator_address"):
                _dns.wait_for_name(coordinator, self.deadline, in_kubernetes)
            if is_direct:
                os.environ.update(proxy_bypass(os.environ, coordinator.host))
            yield
        _log.info(
            "tpucluster: process %d of %d, coordinator %s (%s; from %s)",
            cluster.process_id,
            cluster.num_processes,
            coordinator,
            cluster.environment,
            "; ".join(f"{name}: {cluster.sources[name]}" for name in OVERRIDES),
        )

    def bind_address(self, cluster: Cluster) -> Address:
        """Where JAX's service will listen."""
        coordinator = parse_address(cluster.coordinator_address)
        if "coordinator_bind_address" not in self.arguments:
            return coordinator  # Before JAX had the argument, it listened there.
        return choose_bind(coordinator, self.settings, self.arguments["coordinator_bind_address"])

    def libtpu_exports(self) -> dict[str, str]:
        """What to add to the environment so that libtpu skips the metadata server."""
        try:
            variables = libtpu_variables(self.resolver)
            # A user's own value stays, and beside ours it could describe another cluster.
            for name in ("TPU_WORKER_HOSTNAMES", "TPU_WORKER_ID"):
                own = self.settings.text(name)
                is_used = self.resolver.slice_list.source == "TPU_WORKER_HOSTNAMES"
                if own and own != variables[name] and not is_used:
                    raise ConfigurationError(f"{name} is {quoted(own)}, unlike what was detected.")
        except TpuClusterError as error:
            _log.warning("tpucluster: not exporting libtpu's variables: %s", error)
            return {}
        return {name: value for name, value in variables.items() if not self.settings.text(name)}

    def _warn_if_tpu_is_held(self) -> None:
        lock = inspect_lock()
        is_ours = lock.holder is not None and lock.holder.pid == os.getpid()
        if lock.state is LockState.HELD and not is_ours and libtpu_takes_lock(self.settings):
            _log.warning(
                "tpucluster: the TPU is already in use: %s holds %s, so JAX will fail to start "
                "the TPU. Stop that process; `tpucluster doctor` says more.",
                lock.holder or "another process",
                paths.LIBTPU_LOCK,
            )


def _timeout(value: object) -> float:
    """Anything but a positive number is for JAX to judge: this also runs for GPU users."""
    return float(value) if isinstance(value, numbers.Real) and float(value) > 0 else DEFAULT_TIMEOUT
