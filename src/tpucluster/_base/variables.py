"""tpucluster's own variables: which there are, and what is wrong with those that are set."""

import difflib
import re
from collections.abc import Callable, Iterator

from tpucluster._base.log import warn
from tpucluster._base.settings import Settings
from tpucluster._base.text import printable
from tpucluster._errors import ConfigurationError, Problem

_PREFIX = "TPUCLUSTER_"
# Kubernetes sets these in every pod, if a Service's name begins with tpucluster.
_SERVICE_LINK = re.compile(r".*_(SERVICE_(HOST|PORT)|PORT)(_\w+)?")

# Reading one raises ConfigurationError if it is malformed.
_READERS: dict[str, Callable[[Settings], object]] = {
    "TPUCLUSTER_COMPARE": lambda settings: settings.compare,
    "TPUCLUSTER_EXIT_AFTER": lambda settings: settings.exit_after,
    "TPUCLUSTER_METADATA_DEADLINE": lambda settings: settings.metadata_deadline,
    "TPUCLUSTER_METADATA_TIMEOUT": lambda settings: settings.metadata_timeout,
    "TPUCLUSTER_RETRY_ON": lambda settings: settings.retry_on,
    "TPUCLUSTER_RETRY_STATUS": lambda settings: settings.retry_status,
    "TPUCLUSTER_ROLL_CALL": lambda settings: settings.roll_call,
    "TPUCLUSTER_STALL_EXIT": lambda settings: settings.stall_exit,
    "TPUCLUSTER_STALL_WARN": lambda settings: settings.stall_warn,
    "TPUCLUSTER_TIMEOUT": lambda settings: settings.timeout,
    "TPUCLUSTER_WATCH": lambda settings: settings.watch,
}
# These take any text, or are checked where they are needed.
_OTHERS = (
    "TPUCLUSTER_COMPARE_IGNORE",
    "TPUCLUSTER_DISABLE",
    "TPUCLUSTER_ENABLE",
    "TPUCLUSTER_NUM_PROCESSES",
    "TPUCLUSTER_PROCESS_ID",
    "TPUCLUSTER_REPORT",
    "TPUCLUSTER_RESTART_COUNT",
    "TPUCLUSTER_RUN_ID",
    "TPUCLUSTER_SUPERVISOR",
    "TPUCLUSTER_MAX_RESTARTS",
)
NAMES = (*_READERS, *_OTHERS)


def require_well_formed(settings: Settings) -> None:
    """Raise one ConfigurationError that names every malformed variable."""
    problems = [Problem.of(error) for error in malformed(settings).values()]
    if problems:
        *earlier, last = problems
        raise ConfigurationError(*map(str, earlier), last.message, fix=last.fix)


def without_malformed(settings: Settings) -> Settings:
    """Drop each malformed variable with a warning, where an error would harm the job."""
    errors = malformed(settings)
    for name, error in errors.items():
        warn(f"ignoring a variable: {Problem.of(error)}", "not-in-effect", variables=[name])
    return settings.without(*errors)


def well_formed(settings: Settings) -> Settings:
    """Drop each malformed variable in silence, where something else names it."""
    return settings.without(*malformed(settings))


def warn_of_misspelt(settings: Settings) -> None:
    for name, problem in misspelt(settings):
        warn(problem, "not-in-effect", variables=[name])


def misspelt(settings: Settings) -> Iterator[tuple[str, Problem]]:
    """Each variable that looks like one of ours and is not, with the nearest real name."""
    suffixes = [name.removeprefix(_PREFIX) for name in NAMES]
    for name in sorted(settings.environ):
        if name in NAMES or not settings.text(name) or not _looks_like_ours(name):
            continue
        suffix = re.sub("^TPU_?CLUSTER_?", "", name.upper())
        (nearest,) = difflib.get_close_matches(suffix, suffixes, n=1, cutoff=0)
        cause = f"{printable(name)} does nothing, because tpucluster has no such variable."
        yield name, Problem(cause, fix=f"The nearest name is {_PREFIX}{nearest}.")


def _looks_like_ours(name: str) -> bool:
    if name.upper().startswith(_PREFIX):
        return not _SERVICE_LINK.fullmatch(name)
    return _letters(name) in map(_letters, NAMES)


def _letters(name: str) -> str:
    return name.upper().replace("_", "")


def malformed(settings: Settings) -> dict[str, ConfigurationError]:
    """The error for each malformed variable, by its name."""
    errors = {}
    for name, read in _READERS.items():
        try:
            read(settings)
        except ConfigurationError as error:
            errors[name] = error
    return errors
