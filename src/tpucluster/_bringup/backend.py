"""The TPU backend's start, which is where most TPU jobs fail.

If it raises, the error gains what is known of this host. If it takes long, the hosts that wait name
those that they wait for. JAX holds its backend lock throughout, so nothing here may call into JAX.
"""

import contextlib
import os
from collections.abc import Callable
from typing import Any, Protocol

from tpucluster._base.log import never_failing, warn
from tpucluster._base.settings import Settings
from tpucluster._base.text import whole_number
from tpucluster._bringup import internals, slow_backend
from tpucluster._bringup.observer import BackendPlace, Observer
from tpucluster._detect.cluster import Cluster


class Wait(Protocol):
    """Keeps in touch with the other hosts while the backend starts, and no longer."""

    def begin(self) -> None: ...
    def failed(self, text: str) -> None: ...
    def started(self, place: BackendPlace) -> None: ...


def start_tpu(start: Callable[[], Any], where: str, observer: Observer, wait: Wait | None) -> Any:
    """Call ``start`` and return its backend. ``where`` is the script's line that has led here."""
    with never_failing("bring-up"):
        observer.backend_starting()
        if wait is not None:
            wait.begin()
    try:
        backend = start()
    except Exception as error:
        with never_failing("bring-up"):
            from tpucluster._bringup.backend_error import explain, in_a_line  # Seldom needed.

            failure = explain(error, where, observer.settings)
            observer.backend_failed(failure)
            if wait is not None:
                wait.failed(in_a_line(failure))
        raise
    with never_failing("bring-up"):
        place = _place_in(backend)
        observer.backend_started(place)
        if wait is not None:
            wait.started(place)
        _compare_with_job(place)
    return backend


def say_slow(detail: str, ranks: tuple[int, ...] = ()) -> None:
    warn(
        f"{slow_backend.HEADLINE} {detail}",
        slow_backend.KIND,
        ranks=list(ranks[:100]),
        seconds=None,
    )


def warn_of_late_slices(cluster: Cluster, before: Settings) -> None:
    """Warn of MEGASCALE_* variables that have changed since they decided the ranks."""
    used = {"MEGASCALE_NUM_SLICES": cluster.num_slices, "MEGASCALE_SLICE_ID": cluster.slice_id}
    now = Settings({name: os.environ.get(name, "") for name in used})
    late = []
    for name, value in used.items():
        with contextlib.suppress(ValueError):
            is_new = now.text(name) != before.text(name)
            late += [name] if is_new and value not in (None, whole_number(now.text(name))) else []
    # A script that gave initialize() its ranks may set them until the backend starts.
    if late and cluster.slice_id is not None:
        warn_of_late(late, "initialize(), too late to count for its ranks")


def warn_of_late(names: list[str], moment: str) -> None:
    verb = "was" if len(names) == 1 else "were"
    fix = "Set the MEGASCALE_* variables before the script's first use of JAX, or in its launcher."
    warn(f"{', '.join(names)} {verb} set after {moment}. {fix}", "not-in-effect", variables=names)


def _place_in(backend: Any) -> BackendPlace:
    processes = {device.process_index for device in backend.devices()}
    rank = sum(each < backend.process_index() for each in processes)
    return BackendPlace(rank, len(processes))


def _compare_with_job(place: BackendPlace) -> None:
    """Warn if libtpu has joined other processes than initialize() has."""
    state = internals.find("distributed", "global_state")
    expected = getattr(state, "num_processes", None) or 1
    if place.count > expected and internals.is_connected(state):
        warn(
            f"the job's num_processes is {expected}, but the TPU backend has joined {place.count} "
            "processes. JAX's barriers then do not wait for the other hosts, so a checkpoint can "
            "count as complete before they have written their parts. Call initialize() with no "
            "arguments on every host."
        )
    if 0 < place.count < expected:
        warn(
            f"the job has {expected} processes, but the TPU backend has joined only {place.count} "
            "of them, so these will train by themselves. If the job has several slices, set "
            "MEGASCALE_NUM_SLICES, MEGASCALE_SLICE_ID and MEGASCALE_COORDINATOR_ADDRESS on every "
            "host."
        )
