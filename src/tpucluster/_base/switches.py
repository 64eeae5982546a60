"""Which layers the variables ask for.

With TPUCLUSTER_ENABLE set this loads in every Python process, so it imports nothing. It takes a
malformed value for a request, and ``Settings`` names that value later.
"""

TYPE_CHECKING = False  # Type checkers honour the name; importing typing takes milliseconds.
if TYPE_CHECKING:
    from collections.abc import Mapping

WATCH = "TPUCLUSTER_WATCH"
MAX_RESTARTS = "TPUCLUSTER_MAX_RESTARTS"  # The supervisor sets this and the next.
SUPERVISOR = "TPUCLUSTER_SUPERVISOR"  # Its local name, a colon, and its file for a crash's stack.
FALSE = ("0", "false", "no", "off")

# Each of these needs the watch, unless it has one of its values here.
_OFF = {
    "TPUCLUSTER_EXIT_AFTER": (),
    "TPUCLUSTER_STALL_WARN": FALSE,
    "TPUCLUSTER_STALL_EXIT": FALSE,
    "TPUCLUSTER_REPORT": (),
    "TPUCLUSTER_RETRY_STATUS": (),
    "TPUCLUSTER_RETRY_ON": (),
}


def is_on(environ: "Mapping[str, str]", name: str) -> bool:
    return _value(environ, name) not in ("", *FALSE)


def needing_watch(environ: "Mapping[str, str]") -> list[str]:
    """The variables that are set to something that only the watch does."""
    return [name for name, off in _OFF.items() if _value(environ, name) not in ("", *off)]


def is_watch_asked(environ: "Mapping[str, str]", *, by_argument: bool = False) -> bool:
    """TPUCLUSTER_WATCH decides if it is set. Else the argument or any variable that needs it."""
    if _value(environ, WATCH):
        return is_on(environ, WATCH)
    return by_argument or bool(needing_watch(environ))


def _value(environ: "Mapping[str, str]", name: str) -> str:
    return environ.get(name, "").strip(" \t\r\n\v\f\u00a0\u200b\ufeff'\"").lower()
