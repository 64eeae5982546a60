"""One call of initialize(), from top to bottom.

``bring_up`` knows JAX only through ``Call``, so the chaos run's light hosts run this same function
around a stand-in for JAX's connect.
"""

import logging
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tpucluster._detect.explicit import OVERRIDES
from tpucluster._detect.libtpu_env import unset_libtpu_variables
from tpucluster._detect.resolver import Resolver
from tpucluster._jax.selection import Selection
from tpucluster._machine import dns
from tpucluster._machine.lock import tpu_in_use
from tpucluster._machine.proxy import proxy_bypass
from tpucluster._rollcall.meeting import Meeting
from tpucluster._rollcall.plan import make_plan
from tpucluster._settings import Settings
from tpucluster._values.deadline import Deadline

_log = logging.getLogger("tpucluster")

DEFAULT_TIMEOUT = 300.0  # JAX's


@dataclass(frozen=True, kw_only=True)
class Call:
    """What a bring-up needs from JAX."""

    arguments: Mapping[str, Any]  # Those of initialize(), by name.
    connect: Callable[..., None]  # JAX's own initialize(), with some arguments replaced.
    service_is_up: Callable[[], bool]
    versions: Mapping[str, str]
    registry: Sequence[type]
    our_classes: Sequence[type]
    uses_mtls: bool = False
    is_repeat: bool = False  # This process has been connected before.
    export_libtpu_env: bool = False


def bring_up(call: Call) -> None:
    settings, timeout = Settings(), call.arguments.get("initialization_timeout")
    deadline = Deadline(_seconds(timeout))
    with Selection(Resolver(settings, call.arguments, deadline)) as selection:
        # 1. Choose the class, as JAX would.
        method = call.arguments.get("cluster_detection_method")
        if not selection.choose(call.registry, call.our_classes, method):
            selection.leave_to_jax(call.connect)
            return

        # 2. Resolve, and do everything else that needs no other host.
        resolver = selection.completed_resolver(timeout)
        plan = make_plan(resolver, deadline, call.arguments, **call.versions)
        wants_exports = call.export_libtpu_env and resolver.on_tpu
        exports = unset_libtpu_variables(resolver) if wants_exports else {}
        resolver.close()
        if problem := tpu_in_use(settings):
            _log.warning("tpucluster: %s. To free it for JAX: %s", problem.cause, problem.fix)
        values = {name: getattr(plan.cluster, name) for name in OVERRIDES}
        if plan.hello.rank == 0 and "coordinator_bind_address" in call.arguments:
            values["coordinator_bind_address"] = str(plan.bind)
        # The roll call is unauthenticated, which a job that asks for mTLS would not want.
        wants_roll_call = settings.flag("TPUCLUSTER_ROLL_CALL", default=True) and not call.uses_mtls

        with Meeting(plan, call.service_is_up) as meeting:
            # 3. Check in, and wait for everyone.
            if wants_roll_call and plan.hello.count > 1:
                meeting.join(is_repeat=call.is_repeat)
            elif not selection.resolver.explicit.has("coordinator_address"):
                dns.wait_for_name(plan.coordinator, deadline, settings.advice)

            # 4. Let JAX connect. Process 0 releases its peers as soon as JAX's service listens.
            if wants_roll_call:
                os.environ.update(proxy_bypass(os.environ, plan.coordinator.host))
            call.connect(**values)
    os.environ.update(exports)
    _log.info("tpucluster: %s", plan)


def _seconds(value: object) -> float:
    """Anything but a positive number is for JAX to judge: this also runs for GPU users."""
    return float(value) if isinstance(value, numbers.Real) and float(value) > 0 else DEFAULT_TIMEOUT
