"""What the text of an error of JAX's runtime, or of libtpu, says about its cause."""

import builtins
import re
from collections.abc import Collection

_STATUS = re.compile(
    "(ABORTED|ALREADY_EXISTS|CANCELLED|DATA_LOSS|DEADLINE_EXCEEDED|FAILED_PRECONDITION|INTERNAL"
    "|INVALID_ARGUMENT|NOT_FOUND|OUT_OF_RANGE|PERMISSION_DENIED|RESOURCE_EXHAUSTED|UNAVAILABLE"
    "|UNIMPLEMENTED|UNKNOWN): "
)
_BUSY_CHIPS = re.compile("resource busy|(?<!address )already in use", re.IGNORECASE)
_WRONG_VERSION = re.compile(r"version|symbol|plugin|libtpu\.so|not installed", re.IGNORECASE)
_DIFFERENT_PROGRAMS = "different launch id"
_HALTED = ("halted unexpectedly", r"\bE0200\b", "RuntimeUnexpectedCoreHalt")

# The program, its flags or the compiler caused these, whatever else the text says.
_CAUSED_BY_THE_PROGRAM = (
    "^RESOURCE_EXHAUSTED",
    "^INVALID_ARGUMENT",
    r"observed errors are: \[[^]]*(User|USER)",
    "BoundsCheck",
    r"\bscheck",
    r"Semaphore\b.*non-?zero",
    _DIFFERENT_PROGRAMS,
    "Unknown (command line )?flag",
)
# The hardware or the network may have caused these.
_TRANSIENT = (
    r"^(UNAVAILABLE|DEADLINE_EXCEEDED|DATA_LOSS)\b",
    "Failed to initialize TPU system",
    "SLICE_FAILURE_",
    *_HALTED,
    "START_SESSION failed",
    "PRE_START_SESSION_BARRIER",
    "Failed to start the gRPC server",
    r"vbar\.sock",
    "Failed to acquire a TPU device node",
    "SliceBuilder",
    r"/dev/vfio/\d+.*busy",
)


def is_from_runtime(error: BaseException, text: str) -> bool:
    """Whether JAX's runtime raised it. A ``jit`` call that has run before raises ValueError."""
    if type(error).__name__ in ("JaxRuntimeError", "XlaRuntimeError"):
        return True
    return type(error) is ValueError and _STATUS.match(text) is not None


def is_caused_by_program(text: str) -> bool:
    return any(re.search(pattern, text) for pattern in _CAUSED_BY_THE_PROGRAM)


def is_transient(text: str) -> bool:
    """Whether the error may pass on a retry."""
    is_listed = any(re.search(pattern, text) for pattern in _TRANSIENT)
    return is_listed and not is_caused_by_program(text)


def is_halt(text: str) -> bool:
    """Whether it is what follows when the hosts run different programs."""
    patterns = (*_HALTED, _DIFFERENT_PROGRAMS, "Megascale hang detected")
    return any(re.search(pattern, text) for pattern in patterns)


def says_programs_differ(text: str) -> bool:
    return _DIFFERENT_PROGRAMS in text


def says_chips_are_busy(text: str) -> bool:
    return _BUSY_CHIPS.search(text) is not None


def points_at_versions(text: str) -> bool:
    """Whether a package of the wrong version could explain it."""
    return _WRONG_VERSION.search(text) is not None


def is_named_in(error: BaseException, names: Collection[str]) -> bool:
    """Whether its class or a base has one of those names, with or without its module."""
    for cls in type(error).__mro__:
        package = cls.__module__.partition(".")[0]
        spellings = {cls.__name__, f"{cls.__module__}.{cls.__name__}", f"{package}.{cls.__name__}"}
        if any(name in spellings or getattr(builtins, name, None) is cls for name in names):
            return True
    return False
