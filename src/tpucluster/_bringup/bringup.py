"""One call of initialize(), from top to bottom.

``bring_up`` knows JAX only through ``Call``, so the chaos run's light hosts run this same function
around a stand-in for JAX's connect.
"""

import contextlib
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tpucluster._base import variables
from tpucluster._base.deadline import Deadline
from tpucluster._base.log import warn
from tpucluster._base.settings import Settings
from tpucluster._base.threads import why_no_threads
from tpucluster._bringup import preflight
from tpucluster._bringup.membership import Membership
from tpucluster._bringup.more_was_meant import warn_if_more_was_meant
from tpucluster._bringup.observer import Observer
from tpucluster._bringup.rollcall.meeting import LARGE_POD, JobMeeting
from tpucluster._bringup.rollcall.messages import Purpose
from tpucluster._bringup.rollcall.plan import Plan, make_plan, with_inventory
from tpucluster._bringup.rollcall.ports import check_port
from tpucluster._bringup.selection import Selection
from tpucluster._detect.resolver import Resolver
from tpucluster._host.own_code import note_callers
from tpucluster._net import dns
from tpucluster._net.proxy import proxy_bypass
from tpucluster._net.sockets import reserve_port

# After this long at the roll call, the supervisors say why the rest have not come.
_PATIENCE = 9.0
_LARGE_POD_PATIENCE = 30.0
_LEFT_TO_JAX = (
    "here, because this is no TPU host and JAX alone has started the job. To have it watched, set "
    "TPUCLUSTER_NUM_PROCESSES and TPUCLUSTER_PROCESS_ID"
)


@dataclass(frozen=True, kw_only=True)
class Call:
    """What a bring-up needs from JAX."""

    settings: Settings
    arguments: Mapping[str, Any]  # Those of initialize(), by name.
    connect: Callable[..., None]  # JAX's own initialize(), with some arguments replaced.
    service_is_up: Callable[[], bool]
    versions: Mapping[str, str]
    registry: Sequence[type]
    our_classes: Sequence[type]
    uses_mtls: bool = False
    is_recoverable: bool = False  # jax_enable_recoverability
    is_repeat: bool = False  # This process has been connected before.
    export_libtpu_env: bool = False


def bring_up(call: Call, observer: Observer) -> Membership:
    """Connect, or raise with nothing left open. Close the result at shutdown()."""
    settings = call.settings
    arguments = call.arguments
    membership = Membership(observer)
    meeting = None
    with Selection(Resolver(settings, arguments)) as selection, contextlib.ExitStack() as parts:
        try:
            # 1. Choose the class, as JAX would.
            if selection.is_ours:
                observer.begin()
                note_callers()
            variables.warn_of_misspelt(settings)
            method = arguments.get("cluster_detection_method")
            if not selection.choose(call.registry, call.our_classes, method):
                selection.leave_to_jax(call.connect)
                settings.without_ending(_LEFT_TO_JAX)
                return membership

            # 2. Resolve.
            variables.require_well_formed(settings)
            settings = preflight.in_effect(settings, is_recoverable=call.is_recoverable)
            seconds = preflight.timeout_of(settings, arguments)
            resolver = selection.take_answers(math.ceil(seconds))
            plan = make_plan(resolver, seconds, watch=settings.watch, **call.versions)

            # 3. Do everything else that can fail on this host alone.
            preflight.check_local_settings(settings, arguments)
            exports = _libtpu_variables(resolver) if call.export_libtpu_env else {}
            if problem := preflight.lone_process_dials_worker_0(resolver):
                warn(problem)
            else:
                warn_if_more_was_meant(resolver)
            resolver.metadata.close()
            if plan.hello.count == 1 and plan.is_direct and resolver.explicit.leaves_port_open:
                # So that several jobs of one can share a host.
                plan = plan.on_port(parts.enter_context(reserve_port("")).getsockname()[1])
            holds_roll_call = _holds_roll_call(call, plan, settings)
            for problem in preflight.warnings_before(plan, settings, holds_roll_call):
                warn(problem)

            # 4. Check in and wait for everyone.
            patience = _LARGE_POD_PATIENCE if plan.hello.count > LARGE_POD else _PATIENCE
            observer.arrived(settings, plan, min(patience, seconds / 2))
            meets_nobody = plan.hello.count == 1 or not holds_roll_call
            if meets_nobody and plan.is_direct and selection.names_coordinator:
                dns.wait_for_name(plan.coordinator, Deadline(seconds), settings.advice)
            if holds_roll_call:
                meeting = JobMeeting(with_inventory(plan, settings), call.service_is_up)
                meeting.is_repeat = call.is_repeat
                meeting.may_rejoin = call.is_recoverable
                membership.parts.callback(meeting.guard.close)
                parts.callback(meeting.close)
                observer.attending(meeting)
                meeting.join()
                observer.released(meeting)
                os.environ.update(proxy_bypass(os.environ, plan.coordinator.host))
            elif plan.hello.count == 1 and plan.is_direct:
                check_port(plan)

            # 5. Let JAX connect. Process 0 releases its peers as soon as JAX's service listens.
            call.connect(**_changed_arguments(plan, arguments))
            membership.plan = plan
            if meeting is not None:
                meeting.jax_has_connected()
                membership.is_watched = meeting.is_watched
            observer.connected(plan)
        except BaseException as error:
            # The meeting closes ahead of the rank, so that whoever gets that finds the port free.
            with contextlib.closing(membership), parts:
                if selection.is_ours:
                    _tell_of_failure(error, call, selection.resolver, meeting, observer)
            raise
    os.environ.update(exports)
    return membership


def _libtpu_variables(resolver: Resolver) -> dict[str, str]:
    from tpucluster._detect.libtpu_env import unset_libtpu_variables  # Few ask for it.

    return unset_libtpu_variables(resolver) if resolver.on_tpu else {}


def _holds_roll_call(call: Call, plan: Plan, settings: Settings) -> bool:
    """Whether there is one. If not, it says what is lost with it."""
    if _wants_roll_call(call) and plan.is_direct:
        reason = why_no_threads()
        if not reason:
            return True
        warn(f"there is no roll call{' and no watch' * settings.watch}, because {reason}.")
    settings.without_ending("without the roll call, on which the watch depends")
    return False


def _tell_of_failure(
    error: BaseException,
    call: Call,
    resolver: Resolver,
    meeting: JobMeeting | None,
    observer: Observer,
) -> None:
    """Tell whoever should know. Every failure of a bring-up of ours comes through here."""
    from tpucluster._bringup.rollcall import troubles  # A healthy host has no need of it.

    if meeting is not None:
        trouble = troubles.trouble_of(error, 0, Purpose.JOB, call.settings)
        meeting.tell_roster(lambda roster: roster.own_failure(trouble))
    observer.failed(error)
    # Once it has checked in, the roll call's own verdict is what the others hear.
    if meeting is None and isinstance(error, Exception) and _wants_roll_call(call, strict=False):
        troubles.tell_of_early_failure(resolver, error, Purpose.JOB)


def _wants_roll_call(call: Call, *, strict: bool = True) -> bool:
    # The roll call is unauthenticated, which a job that asks for mTLS would not want.
    is_on = call.settings.flag("TPUCLUSTER_ROLL_CALL", default=True, strict=strict)
    return is_on and not call.uses_mtls


def _changed_arguments(plan: Plan, arguments: Mapping[str, Any]) -> dict[str, Any]:
    changes: dict[str, Any] = {
        "coordinator_address": str(plan.coordinator),
        "num_processes": plan.hello.count,
        "process_id": plan.hello.rank,
        "initialization_timeout": math.ceil(plan.seconds),
    }
    if plan.hello.rank == 0 and plan.is_direct:
        changes["coordinator_bind_address"] = str(plan.bind)
    return {name: value for name, value in changes.items() if name in arguments}
