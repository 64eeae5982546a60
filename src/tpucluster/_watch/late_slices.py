"""Warning of MEGASCALE_* variables that are set after the backend's start, too late to count."""

import os
import threading
from collections.abc import Callable

from tpucluster._base.settings import Settings
from tpucluster._base.threads import HiddenThread
from tpucluster._bringup.backend import warn_of_late

_VARIABLES = ("MEGASCALE_NUM_SLICES", "MEGASCALE_SLICE_ID", "MEGASCALE_COORDINATOR_ADDRESS")
_PAUSES = (0.1, 0.4, 1.5, 8, 50)  # A script that sets them does so as it starts.


def look_out_after_backend_start() -> Callable[[], None]:
    """Look a few times in the next minute. Returns the function that calls that off."""
    before = _current()
    is_called_off = threading.Event()

    def look_out() -> None:
        for pause in _PAUSES:
            if is_called_off.wait(pause):
                return
            if late := _set_between(before, _current()):
                warn_of_late(late, "the TPU backend had started, too late to count")
                return

    HiddenThread("slices", look_out).start()
    return is_called_off.set


def _current() -> Settings:
    """Only these are read, since the script may be changing its environment on another thread."""
    return Settings({name: os.environ.get(name, "") for name in _VARIABLES})


def _set_between(before: Settings, now: Settings) -> list[str]:
    return [name for name in _VARIABLES if now.text(name) not in ("", before.text(name))]
