"""Which frames are the user's own code, and where a thread or an exception is.

Own code is everything but the standard library, JAX, tpucluster and the libraries listed here, so
that a training package counts whether or not it is installed. A framework that may run the whole
training loop is left off the list on purpose, since its frames say where a job is.
"""

import contextlib
import enum
import functools
import linecache
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from tpucluster._base.text import fitted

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
_STANDARD_FOLDER = f"{os.path.dirname(os.__file__)}/"
_OUR_FOLDER = f"{os.path.dirname(os.path.dirname(__file__))}/"
_SCRIPTS_FOLDER = f"{sysconfig.get_path('scripts')}/"
# All that an installer's script does is to call the function that it has imported.
_CONSOLE_SCRIPT = re.compile(
    r"^from \S+ import (\w+)$.*sys\.exit\(\1[.\w]*\(\)\)\s*\Z", re.M | re.S
)

_callers: set[str] = set()  # The packages through which the job was started.


class Origin(enum.Enum):
    """Whose code a frame runs."""

    OWN = enum.auto()
    LIBRARY = enum.auto()  # JAX's, or that of a library that is listed here.
    STANDARD = enum.auto()  # Python's, a console script's or ours, which tells a user nothing.


class Place(NamedTuple):
    """Where a frame was at one moment. Unlike the frame, it keeps no locals alive."""

    file: str
    line: int
    function: str
    module: str

    @property
    def package(self) -> str:
        return package_of(self.file, self.module)

    @property
    def origin(self) -> Origin:
        return origin_of(self.file, self.module)

    @property
    def path(self) -> str:
        """The file from its top package down, so that data/utils.py is not model/utils.py."""
        parts = self.file.split("/")
        depth = self.module.count(".") + 1 + (parts[-1] == "__init__.py")
        return fitted("/".join(parts[-depth:])[-LONGEST_PATH:], LONGEST_PATH)


def place_of(frame: FrameType, line: int | None) -> Place:
    code = frame.f_code
    return place_at(code.co_filename, line or 0, code.co_name, frame.f_globals)


def place_at(file: str, line: int, function: str, namespace: Mapping[str, object]) -> Place:
    spec = namespace.get("__spec__")  # It has the real name of a module run with -m.
    module = str(getattr(spec, "name", None) or namespace.get("__name__"))
    return Place(file, line, function, module)


def places_of(frame: FrameType | None) -> list[Place]:
    """That frame and its callers, innermost first."""
    return [place_of(*each) for each in traceback.walk_stack(frame)] if frame else []


def places_passed_by(error: BaseException) -> list[Place]:
    """The error's traceback, innermost first, and then the callers that it has not reached yet."""
    trace = error.__traceback__
    passed = [place_of(*each) for each in traceback.walk_tb(trace)]
    return passed[::-1] + places_of(trace.tb_frame.f_back if trace else None)


def nearest_to_user(places: Iterable[Place]) -> Place | None:
    """The innermost place that is most surely the user's."""
    return min(places, key=_distance_from_user, default=None)


def location(places: Iterable[Place]) -> str:
    """``file:line`` of the place that is ``nearest_to_user``."""
    place = nearest_to_user(places)
    return f"{place.path}:{place.line}" if place else ""


def caller_location() -> str:
    """The ``location`` from which the calling function was reached."""
    return location(places_of(sys._getframe(1)))


def note_callers() -> None:
    """Take an installed package that starts the job for the program, unless the user called it."""
    places = places_of(sys._getframe(1))
    if all(map(_distance_from_user, places)):
        _callers.update(place.package for place in places)


def _distance_from_user(place: Place) -> int:
    if place.origin is not Origin.OWN:
        return 2 if place.origin is Origin.LIBRARY else 3
    folder = site_folder_of(place.file)
    if not folder or place.package in _callers:
        return 0
    return int(place.package in _from_index(folder))


def site_folder_of(file: str) -> str:
    """The folder of installed packages that the file lies in, if any."""
    before, found, _ = file.rpartition("-packages/")
    return f"{before}-packages" if found and before.endswith(("/site", "/dist")) else ""


def is_standard_file(file: str) -> bool:
    return file.startswith(_STANDARD_FOLDER) and not site_folder_of(file)


def package_of(file: str, module: str) -> str:
    """The top package. A launcher's script, such as Ray's, is __main__, so the path decides."""
    folder = site_folder_of(file)
    if not folder:
        return module.partition(".")[0]
    return file[len(folder) + 1 :].partition("/")[0].removesuffix(".py")


@functools.lru_cache(maxsize=4096)
def origin_of(file: str, module: str) -> Origin:
    package = package_of(file, module)
    is_installed = bool(site_folder_of(file))
    if file.startswith("<"):  # Frozen or generated, unless it is what -c runs.
        return Origin.OWN if package == "__main__" else Origin.STANDARD
    is_ours = package == "tpucluster" or file.startswith(_OUR_FOLDER)  # Our launcher is __main__.
    if is_ours or is_standard_file(file):
        return Origin.STANDARD
    if file.startswith(_SCRIPTS_FOLDER) and _is_console_script(file):
        return Origin.STANDARD
    if package in JAX_PACKAGES or (package in _LIBRARIES and is_installed):
        return Origin.LIBRARY
    return Origin.OWN


def is_from_path_or_url(metadata_folder: str) -> bool:
    """Whether that distribution is. One of conda's names the folder in which it was built."""
    if not os.access(f"{metadata_folder}/direct_url.json", os.F_OK):
        return False
    with contextlib.suppress(OSError), open(f"{metadata_folder}/INSTALLER", "rb", 0) as installer:
        return installer.read().strip() != b"conda"
    return True


def _is_console_script(file: str) -> bool:
    return _CONSOLE_SCRIPT.search("".join(linecache.getlines(file))) is not None


@functools.cache
def _from_index(folder: str) -> set[str]:
    """The packages there that were installed by name, and not from a path or a URL."""
    names: set[str] = set()
    for record in Path(folder).glob("*.dist-info/RECORD"):
        with contextlib.suppress(OSError, ValueError):
            if not is_from_path_or_url(str(record.parent)):
                names.update(re.findall(r"^\w+", record.read_text(), re.MULTILINE))
    return names
