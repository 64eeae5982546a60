"""Warning of MEGASCALE_* variables that are set too late to join the slices."""

import contextlib
import os
import threading
from collections.abc import Callable

from tpucluster._base.log import warn
from tpucluster._base.settings import Settings
from tpucluster._base.text import whole_number
from tpucluster._base.threads import HiddenThread
from tpucluster._detect.cluster import Cluster

_VARIABLES = ("MEGASCALE_NUM_SLICES", "MEGASCALE_SLICE_ID", "MEGASCALE_COORDINATOR_ADDRESS")
_PAUSES = (0.1, 0.4, 1.5, 8, 50)  # A script that sets them does so as it starts.
_FIX = "Set the MEGASCALE_* variables before the script's first use of JAX, or in its launcher."


def warn_if_set_since_initialize(cluster: Cluster, before: Settings) -> None:
    """A backend is starting. A script that gave initialize() its ranks may set them until then."""
    now = _current()
    used = {"MEGASCALE_NUM_SLICES": cluster.num_slices, "MEGASCALE_SLICE_ID": cluster.slice_id}
    late = []
    for name in used.keys() & _set_between(before, now):
        with contextlib.suppress(ValueError):
            late += [name] if used[name] not in (None, whole_number(now.text(name))) else []
    if late and cluster.slice_id is not None:
        _warn(sorted(late), "initialize(), too late to count for its ranks")


def look_out_after_backend_start() -> Callable[[], None]:
    """Look a few times in the next minute. Returns the function that calls that off."""
    before = _current()
    is_called_off = threading.Event()

    def look_out() -> None:
        for pause in _PAUSES:
            if is_called_off.wait(pause):
                return
            if late := _set_between(before, _current()):
                _warn(late, "the TPU backend had started, too late to count")
                return

    HiddenThread("slices", look_out).start()
    return is_called_off.set


def _current() -> Settings:
    """Only these are read, since the script may be changing its environment on another thread."""
    return Settings({name: os.environ.get(name, "") for name in _VARIABLES})


def _set_between(before: Settings, now: Settings) -> list[str]:
    return [name for name in _VARIABLES if now.text(name) not in ("", before.text(name))]


def _warn(names: list[str], moment: str) -> None:
    verb = "was" if len(names) == 1 else "were"
    warn(f"{', '.join(names)} {verb} set after {moment}. {_FIX}", "not-in-effect", variables=names)
