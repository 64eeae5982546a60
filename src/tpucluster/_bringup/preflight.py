"""Settings that JAX reads only once it is connecting.

A process that failed on one of them would have checked in already, and the rest would be released
into a connect that cannot succeed. So they are tried here first, by JAX's own rules.
"""

import contextlib
import numbers
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tpucluster._base.deadline import LONGEST_WAIT
from tpucluster._base.interpreter import is_interactive
from tpucluster._base.log import warn
from tpucluster._base.settings import Settings
from tpucluster._base.sourced import bad_argument
from tpucluster._base.switches import SUPERVISOR, needing_watch
from tpucluster._base.text import quoted
from tpucluster._bringup.rollcall.plan import Plan
from tpucluster._detect.resolver import Resolver
from tpucluster._errors import ConfigurationError, Problem, TpuClusterError
from tpucluster._host.libtpu_lock import tpu_in_use
from tpucluster._host.packages import source_of
from tpucluster._host.tpu import clash_with_libtpu

DEFAULT_TIMEOUT = 300.0  # JAX's

_WHOLE_NUMBERS = ("_timeout_seconds", "_interval_seconds", "_missing_heartbeats")


def timeout_of(settings: Settings, arguments: Mapping[str, Any]) -> float:
    """TPUCLUSTER_TIMEOUT, else ``initialization_timeout``."""
    given = arguments.get("initialization_timeout")
    if given is not None and not isinstance(given, numbers.Real):
        raise bad_argument("argument initialization_timeout", given, "Give a number of seconds.")
    seconds = float(given) if given is not None and float(given) > 0 else DEFAULT_TIMEOUT
    return min(settings.timeout or seconds, LONGEST_WAIT)


def in_effect(settings: Settings, *, is_recoverable: bool) -> Settings:
    """The settings without the ending variables that can do nothing here. It says why not."""
    if not settings.watch:
        return _without_watch(settings)
    if is_interactive():
        return settings.without_ending("in a notebook")
    if is_recoverable:
        return settings.without_ending("under jax_enable_recoverability")
    return settings


def _without_watch(settings: Settings) -> Settings:
    idle = ("TPUCLUSTER_STALL_WARN", *settings.endings_by_watch)
    rest = settings.without_ending("without the watch", *idle)
    limited = needing_watch(rest.environ)
    if limited and not settings.text(SUPERVISOR):
        text = f"without the watch, only a failed bring-up counts for {' and '.join(limited)}."
        warn(text, "not-in-effect", variables=limited)
    return rest


def check_local_settings(settings: Settings, arguments: Mapping[str, Any]) -> None:
    """Raise for an argument or a variable on which JAX would fail while it connects."""
    for name, value in arguments.items():
        if name.endswith(_WHOLE_NUMBERS) and not isinstance(value, numbers.Integral | None):
            raise bad_argument(f"argument {name}", value, "Give a whole number.")
    devices = arguments.get("local_device_ids")
    if devices and not isinstance(devices, int | Iterable):
        raise bad_argument("argument local_device_ids", devices, "Give a list of device numbers.")
    if devices is None and settings.environ.get("JAX_LOCAL_DEVICE_IDS"):
        _check_variable(settings, "JAX_LOCAL_DEVICE_IDS", "0,1")
    if arguments.get("partition_index") is None and arguments.get("slice_index") is None:
        names = [n for n in ("JAX_PARTITION_INDEX", "JAX_SLICE_INDEX") if n in settings.environ]
        for name in names[:1]:
            _check_variable(settings, name, "0")


def _check_variable(settings: Settings, name: str, example: str) -> None:
    try:
        for part in settings.environ[name].split(",", -1 if "," in example else 0):
            int(part)
    except ValueError:
        if name in source_of("jax._src.distributed"):  # An older JAX does not read it.
            raise ConfigurationError(
                f"{name} is {quoted(settings.environ[name])}, which JAX cannot read.",
                fix=f"Set it to a value such as {example}, or unset it.",
            ) from None


def lone_process_dials_worker_0(resolver: Resolver) -> Problem | None:
    """The problem of ``initialize("", 1, 0)`` on any worker but the first."""
    if resolver.num_processes.value > 1 or resolver.explicit.has("coordinator_address"):
        return None
    with contextlib.suppress(TpuClusterError):
        worker = resolver.rank_in_slice.value
        if worker and resolver.coordinator.value.host != resolver.slice_list.hosts[worker]:
            return Problem(
                "num_processes is 1 and no coordinator address is given, so JAX will dial worker 0 "
                f"({resolver.coordinator.value.host}), although this is worker {worker}. It aborts "
                "when it finds no coordinator of its own there.",
                fix="To join the pod, call initialize() with no arguments on every host.",
            )
    return None


def warnings_before(plan: Plan, settings: Settings, holds_roll_call: bool) -> Iterator[Problem]:
    """What will probably go wrong later, but is no reason to stop now."""
    if held := tpu_in_use(settings):
        yield Problem(f"{held.cause}, so JAX will fail to start it.", fix=f"To free it: {held.fix}")
    if plan.hello.run and plan.hello.count > 1 and not holds_roll_call:
        yield Problem("TPUCLUSTER_RUN_ID has no effect, because there is no roll call.")
    if settings.compare == "strict" and plan.hello.count > 1 and not holds_roll_call:
        yield Problem("TPUCLUSTER_COMPARE=strict has no effect, because there is no roll call.")
    # Moving it is no cure: a host without tpucluster, or in another slice, would not follow.
    if clash := clash_with_libtpu(plan.coordinator, settings):
        yield clash
