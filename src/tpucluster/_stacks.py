"""The only reader of frames: which are the user's own code, and where a thread or an exception is.

Own code is everything but the standard library, JAX, tpucluster and the libraries listed here, so
that a training package counts whether or not it is installed. A framework that may run the whole
training loop is left off the list on purpose, since its frames say where a job is.
"""

import contextlib
import functools
import os
import re
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from types import CodeType, FrameType
from typing import NamedTuple, ParamSpec, TypeVar

from tpucluster._errors import TpuClusterError
from tpucluster._old_pythons import BARE_RAISE_RESTORES_TRACEBACK, without_collector
from tpucluster._values.text import fitted

LONGEST_PATH = 88  # With its line, a location then fits the 100 characters that hosts accept.
JAX_PACKAGES = ("jax", "jaxlib", "jax_plugins", "libtpu")

_LIBRARY_NAMES = """
    absl aiohttp anyio array_record beartype botocore chex click cloudpickle clu coverage datasets
    debugpy einops equinox etils filelock fire flax fsspec gcsfs gin google grain grpc h5py haiku
    httpcore httpx huggingface_hub hydra jaxtyping ml_collections ml_goodput_measurement mlflow
    nest_asyncio numpy omegaconf opentelemetry optax orbax pandas pluggy psutil pyarrow pytest
    _pytest ray requests rich scipy sentry_sdk sklearn tenacity tensorboard tensorboardX tensorflow
    tensorflow_datasets tensorstore torch tqdm typeguard typer tyro urllib3 uvloop wandb yaml zmq
"""
_LIBRARIES = frozenset(_LIBRARY_NAMES.split())
_COMPILER = ("jax._src.compiler", "jax._src.interpreters.mlir")
_INSTALLED = re.compile(r"(.*/(?:site|dist)-packages)/")
_STANDARD_FOLDERS = (f"{os.path.dirname(os.__file__)}/", f"{sysconfig.get_path('scripts')}/")

_callers: set[str] = set()  # The packages through which the job was started.
P = ParamSpec("P")
T = TypeVar("T")


class Place(NamedTuple):
    """A frame at one moment. Unlike the frame, it keeps no locals alive."""

    code: CodeType
    line: int | None
    module: str
    package: str
    is_standard: bool  # It is Python's, a console script's or ours, and so tells a user nothing.
    is_own: bool

    @property
    def path(self) -> str:
        """From its top package down, so that data/utils.py is not model/utils.py."""
        parts = self.code.co_filename.split("/")
        depth = self.module.count(".") + 1 + (parts[-1] == "__init__.py")
        return fitted("/".join(parts[-depth:])[-LONGEST_PATH:], LONGEST_PATH)


class ThreadFrames(NamedTuple):
    name: str
    native_id: int | None
    is_main: bool
    is_daemon: bool
    innermost: FrameType


def program_threads() -> list[ThreadFrames]:
    """All but ours, the main one first. Drop them soon: a frame keeps its arrays alive."""
    known, main = {each.ident: each for each in threading.enumerate()}, threading.main_thread()
    frames = without_collector(sys._current_frames)
    del frames[threading.get_ident()]  # This very frame would be in a cycle with them.
    threads = [
        ThreadFrames(each.name, each.native_id, each is main, each.daemon, frame)
        if (each := known.get(ident))
        else ThreadFrames("unnamed", None, False, True, frame)
        for ident, frame in frames.items()
    ]
    theirs = (thread for thread in threads if not thread.name.startswith("tpucluster-"))
    return sorted(theirs, key=lambda thread: not thread.is_main)


def is_compiling(places: Iterable[Place]) -> bool:
    return any(place.module in _COMPILER for place in places)


def place_of(frame: FrameType, line: int | None = None) -> Place:
    spec = frame.f_globals.get("__spec__")  # It has the real name of a module run with -m.
    module = str(getattr(spec, "name", None) or frame.f_globals.get("__name__"))
    return Place(frame.f_code, line, module, *_origin(frame.f_code.co_filename, module))


def places_of(frame: FrameType | None) -> list[Place]:
    """That frame and its callers, innermost first."""
    return [place_of(*each) for each in traceback.walk_stack(frame)] if frame else []


def places_passed_by(error: BaseException) -> list[Place]:
    """Innermost first, and then the callers that it has not reached yet."""
    trace = error.__traceback__
    passed = [place_of(*each) for each in traceback.walk_tb(trace)]
    return passed[::-1] + places_of(trace.tb_frame.f_back if trace else None)


def location(places: Iterable[Place]) -> str:
    """``file:line`` of the innermost place that is most surely the user's."""
    place = min(places, key=_distance_from_user, default=None)
    return f"{place.path}:{place.line or 0}" if place else ""


def caller_location() -> str:
    return location(places_of(sys._getframe(1)))


def note_callers() -> None:
    """An installed package that starts the job is the program, unless the user's code called it."""
    places = places_of(sys._getframe(1))
    if all(map(_distance_from_user, places)):
        _callers.update(place.package for place in places)


def _distance_from_user(place: Place) -> int:
    if not place.is_own:
        return 2 + place.is_standard
    installed = _INSTALLED.match(place.code.co_filename)
    if installed is None or place.package in _callers:
        return 0
    return int(place.package in _from_index(installed[1]))


@functools.lru_cache(maxsize=4096)
def _origin(file: str, module: str) -> tuple[str, bool, bool]:
    """The last three fields of a Place."""
    package = module.partition(".")[0]
    if installed := _INSTALLED.match(file):  # A launcher's script, such as Ray's, is __main__.
        package = file[installed.end() :].partition("/")[0].removesuffix(".py")
    is_standard = package == "tpucluster" or (file.startswith(_STANDARD_FOLDERS) and not installed)
    if file.startswith("<"):  # Frozen or generated, unless it is what -c runs.
        is_standard = package != "__main__"
    is_library = package in JAX_PACKAGES or (package in _LIBRARIES and installed)
    return package, is_standard, not (is_library or is_standard)


@functools.cache
def _from_index(folder: str) -> set[str]:
    """The packages there that were installed by name, and not from a path or a URL."""
    names: set[str] = set()
    for record in Path(folder).glob("*.dist-info/RECORD"):
        with contextlib.suppress(OSError, ValueError):
            if not record.with_name("direct_url.json").exists():
                names.update(re.findall(r"^\w+", record.read_text(), re.MULTILINE))
    return names


def without_our_frames(function: Callable[P, T]) -> Callable[P, T]:
    """The message of an error of ours says it all, so its traceback ends at the user's call."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except TpuClusterError as error:
            error.__traceback__ = None
            if BARE_RAISE_RESTORES_TRACEBACK:
                raise error
            raise

    return call
