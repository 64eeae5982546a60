"""Where a process is: the innermost frame that is the user's own code, as ``file:line``."""

import functools
import os
import sys
import sysconfig
import threading
import traceback
from collections.abc import Iterable
from types import FrameType

from tpucluster._values.text import fitted
from tpucluster._watch.messages import LONGEST_LOCATION


def of_main_thread() -> str:
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    return _innermost_own(traceback.walk_stack(frame)) if frame else ""


def of_caller() -> str:
    return _innermost_own(traceback.walk_stack(sys._getframe(1)))


def of_exception(error: BaseException) -> str:
    return _innermost_own(reversed(list(traceback.walk_tb(error.__traceback__))))


def _innermost_own(frames: Iterable[tuple[FrameType, int]]) -> str:
    """``frames`` run outwards. If all are in libraries, the innermost has to do."""
    places = [(frame.f_code.co_filename, line) for frame, line in frames]
    own = (place for place in places if not _is_library(place[0]))
    for file, line in [*own, *places][:1]:
        return f"{fitted(os.path.basename(file), LONGEST_LOCATION - 12)}:{line}"
    return ""


def _is_library(file: str) -> bool:
    is_installed = "/site-packages/" in file or "/dist-packages/" in file
    return is_installed or file.startswith(_library_folders())


@functools.cache
def _library_folders() -> tuple[str, ...]:
    """The standard library, console scripts, and tpucluster and JAX wherever they are."""
    jax = getattr(sys.modules.get("jax"), "__file__", None) or os.__file__
    folders = [os.__file__, jax, os.path.dirname(__file__)]
    return (
        "<frozen ",
        f"{sysconfig.get_path('scripts')}/",
        *(f"{os.path.dirname(each)}/" for each in folders),
    )
