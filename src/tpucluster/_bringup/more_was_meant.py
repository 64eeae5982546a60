"""Signs that a job was meant to have more processes than it has. They are only warned of."""

import contextlib
import math

from tpucluster._base.advice import run_alone
from tpucluster._base.log import warn
from tpucluster._base.settings import Settings
from tpucluster._base.text import quoted, whole_number
from tpucluster._detect.parsers import parse_bounds
from tpucluster._detect.resolver import Resolver
from tpucluster._errors import Problem

_MOST_CHIPS_A_HOST = 8
_SLICES = "MEGASCALE_NUM_SLICES"
# What launchers set, and the most that each can be in a job of one slice.
_OF_LAUNCHERS = {"NUM_SLICES": 1, "SKYPILOT_NUM_NODES": 1, "JOB_INDEX": 0}


def warn_if_more_was_meant(resolver: Resolver) -> None:
    """It looks only at variables, and at what the resolver has read already."""
    settings = resolver.settings
    if not resolver.on_tpu:
        return
    if resolver.num_processes.value == 1 and (sign := _sign_of_hosts(resolver)):
        fix = settings.advice.give_host_list
        if resolver.explicit.num_processes:
            fix = "To join them, give no count, rank or coordinator, and start it on every host."
        warn(
            Problem(
                f"this is a job of one ({resolver.num_processes.source}), but {sign}. On the TPU, "
                "libtpu may then join hosts for which JAX's barriers do not wait.",
                fix=f"{fix} {run_alone(settings.environ)}",
            )
        )
    elif sign := _sign_of_slices(resolver):
        warn(
            Problem(
                f"{_SLICES} is not set, so this slice trains by itself, but {sign}.",
                fix=f"For one job of several slices, set {_SLICES}, MEGASCALE_SLICE_ID and "
                f"MEGASCALE_COORDINATOR_ADDRESS on every host. For one slice, set {_SLICES}=1.",
            )
        )


def _sign_of_hosts(resolver: Resolver) -> str:
    """libtpu goes by the bounds. Those that exceed the list have a warning of their own."""
    settings = resolver.settings
    hosts = len(set(filter(None, settings.text("TPU_WORKER_HOSTNAMES").split(","))))
    bounds = settings.first("TPU_PROCESS_BOUNDS", "TPU_HOST_BOUNDS")
    topology = settings.first("TPU_TOPOLOGY")
    with contextlib.suppress(ValueError):
        if bounds is not None:
            is_sign = resolver.explicit.num_processes and parse_bounds(bounds.value) > 1
            return f"{bounds.source} is {quoted(bounds.value)}" if is_sign else ""
        if hosts > 1 and resolver.explicit.num_processes:
            return f"TPU_WORKER_HOSTNAMES lists {hosts} hosts"
        if topology and math.prod(map(int, topology.value.split("x"))) > _MOST_CHIPS_A_HOST:
            return f"TPU_TOPOLOGY is {quoted(topology.value)}, which takes several hosts"
    return ""


def _sign_of_slices(resolver: Resolver) -> str:
    """A script that gives its own count may set the variables until the backend starts."""
    settings = resolver.settings
    if resolver.explicit.num_processes or _SLICES in settings.environ:
        return ""
    if resolver.num_slices.source != "default":
        return ""
    if part := settings.first("MEGASCALE_SLICE_ID"):
        return f"{part.source} is"
    limits = {**_OF_LAUNCHERS, "JAX_PROCESS_COUNT": resolver.num_processes.value}
    above = (name for name, most in limits.items() if _number_in(settings, name) > most)
    return next((f"{name} is {_number_in(settings, name)}" for name in above), "")


def _number_in(settings: Settings, name: str) -> int:
    with contextlib.suppress(ValueError):
        return whole_number(settings.text(name))
    return 0
