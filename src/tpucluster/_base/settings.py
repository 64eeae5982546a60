"""Environment variables and arguments, read as one snapshot for each bring-up."""

import contextlib
import copy
import functools
import math
import os
import re
import sys
from collections.abc import Mapping

from tpucluster._base.advice import (
    IN_KUBERNETES,
    ON_VMS,
    UNDER_RAY,
    UNDER_SLURM,
    Advice,
)
from tpucluster._base.deadline import LONGEST_WAIT
from tpucluster._base.interpreter import is_interactive
from tpucluster._base.log import warn
from tpucluster._base.sourced import Sourced, convert, in_range, malformed
from tpucluster._base.switches import (
    FALSE,
    MAX_RESTARTS,
    SUPERVISOR,
    WATCH,
    is_watch_asked,
    needing_watch,
)
from tpucluster._base.text import quoted, trim

MAX_INPUT_BYTES = 1 << 20
MOST_SAMPLE_SECONDS = 60

_ENDING = ("TPUCLUSTER_EXIT_AFTER", "TPUCLUSTER_STALL_EXIT")
_TRUE = ("1", "true", "yes", "on")
_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?"
_TIME = rf"({_NUMBER}) ?(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?)(?![a-z]) ?"
_UNITS = {"s": 1, "m": 60, "h": 3600}
_LONGEST_TIME = 40


class Settings:
    """A snapshot of the environment and the command line.

    Reading a malformed variable raises ConfigurationError.
    """

    def __init__(self, environ: Mapping[str, str] | None = None) -> None:
        self.environ: Mapping[str, str] = dict(os.environ if environ is None else environ)
        self.argv = tuple(getattr(sys, "argv", ()))
        self._folder = ""
        with contextlib.suppress(OSError):  # It has been deleted.
            self._folder = os.getcwd()

    def text(self, name: str) -> str:
        """The trimmed value; empty when the variable is unset or blank."""
        return trim(self.environ.get(name, ""))

    def path(self, name: str) -> str:
        """The file that the variable named when it was read, wherever the script has gone since."""
        return os.path.join(self._folder, os.path.expanduser(self.text(name)))

    def first(self, *names: str) -> Sourced[str] | None:
        """The first of these variables that is set."""
        for name in names:
            if text := self.text(name):
                return Sourced(text, name)
        return None

    def flag(self, name: str, *, default: bool, strict: bool = True) -> bool:
        """A switch. Unless ``strict``, a malformed one has the default."""
        found = self.first(name)
        if found and found.value.lower() in _TRUE + FALSE:
            return found.value.lower() in _TRUE
        if found and strict:
            fix = "Set it to 1 or 0 (or true/false, yes/no, on/off), or unset it."
            raise malformed(found, "it is neither true nor false", fix)
        return default

    def seconds(self, name: str, *, default: float, may_be_zero: bool = False) -> float:
        found = self.first(name)
        fix = f"Set it to a time, such as {default:g}, 90s, 5m or 2h, or unset it."
        parse = functools.partial(parse_seconds, may_be_zero=may_be_zero)
        return convert(found, parse, fix).value if found else default

    def ending_variables(self, *names: str) -> list[str]:
        """Which of ``names``, or else of both ending variables, are set to end a job."""
        return [name for name in needing_watch(self.environ) if name in (names or _ENDING)]

    @property
    def endings_by_watch(self) -> tuple[str, ...]:
        """The ending variables that need the watch. Supervisors see a failure by themselves."""
        return ("TPUCLUSTER_STALL_EXIT",) if self.text(SUPERVISOR) else _ENDING

    def without_ending(self, reason: str, *names: str) -> "Settings":
        """A copy without those ending variables. If any was set, warn that it does nothing."""
        asked = self.ending_variables(*names)
        text = f"{' and '.join(asked)} {'do' if len(asked) > 1 else 'does'} nothing {reason}."
        if asked and not is_interactive():  # A notebook is never ended, and needs no telling.
            warn(text, "not-in-effect", variables=asked)
        return self.without(*asked)

    def with_watch_decided(self, *, by_argument: bool = False) -> "Settings":
        """A copy in which TPUCLUSTER_WATCH says whether the watch is asked for, in whatever way."""
        decided = copy.copy(self)
        if not self.text(WATCH) and is_watch_asked(self.environ, by_argument=by_argument):
            decided.environ = {**self.environ, WATCH: "1"}
        return decided

    def without(self, *names: str) -> "Settings":
        """A copy in which those variables are unset."""
        rest = copy.copy(self)
        rest.environ = {name: text for name, text in self.environ.items() if name not in names}
        return rest

    @property
    def is_surely_disabled(self) -> bool:
        return self.flag("TPUCLUSTER_DISABLE", default=False, strict=False)

    @property
    def run_id(self) -> str:
        return self.text("TPUCLUSTER_RUN_ID")

    @property
    def restart_count(self) -> int:
        """How often the supervisor has started the command again."""
        return self._count("TPUCLUSTER_RESTART_COUNT")

    @property
    def max_restarts(self) -> int:
        return self._count(MAX_RESTARTS) if self.text(SUPERVISOR) else 0

    def _count(self, name: str) -> int:
        text = self.text(name)
        return int(text) if re.fullmatch("[0-9]{1,9}", text) else 0

    @property
    def may_be_restarted(self) -> bool:
        return self.text(MAX_RESTARTS) not in ("", str(self.restart_count))

    @property
    def roll_call(self) -> bool:
        return self.flag("TPUCLUSTER_ROLL_CALL", default=True)

    @property
    def timeout(self) -> float | None:
        seconds = self.seconds("TPUCLUSTER_TIMEOUT", default=300)
        return seconds if self.text("TPUCLUSTER_TIMEOUT") else None

    @property
    def metadata_deadline(self) -> float:
        return self.seconds("TPUCLUSTER_METADATA_DEADLINE", default=60)

    @property
    def metadata_timeout(self) -> float:
        return self.seconds("TPUCLUSTER_METADATA_TIMEOUT", default=2)

    @property
    def retry_on(self) -> tuple[str, ...]:
        """The names of the exception classes that are retryable."""
        text = self.first("TPUCLUSTER_RETRY_ON")
        fix = "Give names of exception classes, such as TimeoutError,ConnectionError, or unset it."
        return convert(text, _parse_class_names, fix).value if text else ()

    @property
    def watch(self) -> bool:
        """See ``with_watch_decided``."""
        return self.flag(WATCH, default=False)

    @property
    def compare(self) -> str:
        """What follows if the hosts differ: "warn", "strict" or "off"."""
        found = self.first("TPUCLUSTER_COMPARE")
        text = found.value.lower() if found else "warn"
        if found and text not in ("warn", "strict", *_TRUE, *FALSE):
            raise malformed(found, "there is no such mode", "Set it to warn, strict or off.")
        if text in FALSE:
            return "off"
        return "strict" if text == "strict" else "warn"

    @property
    def compare_ignore(self) -> list[str]:
        """The names, or patterns, of what may differ between hosts."""
        return re.findall(r"[^\s,;'\"]+", self.text("TPUCLUSTER_COMPARE_IGNORE"))

    @property
    def exit_after(self) -> float | None:
        seconds = self.seconds("TPUCLUSTER_EXIT_AFTER", default=30, may_be_zero=True)
        return min(seconds, LONGEST_WAIT) if self.text("TPUCLUSTER_EXIT_AFTER") else None

    @property
    def stall_warn(self) -> float | None:
        return self._seconds_or_off("TPUCLUSTER_STALL_WARN", 300)

    @property
    def stall_exit(self) -> float | None:
        return self._seconds_or_off("TPUCLUSTER_STALL_EXIT", None)

    def _seconds_or_off(self, name: str, default: float | None) -> float | None:
        text = self.first(name)
        if text is None:
            return default
        if text.value.lower() in FALSE:
            return None
        fix = "Set it to a time, such as 600, 90s, 30m or 2h, or to off."
        return min(convert(text, parse_seconds, fix).value, LONGEST_WAIT)

    @property
    def retry_status(self) -> int | None:
        text = self.first("TPUCLUSTER_RETRY_STATUS")
        fix = "Set it to the exit status on which your launcher retries, such as 42, or unset it."
        return in_range(text, 1, 255, fix).value if text else None

    @property
    def skips_metadata(self) -> bool:
        return self.text("TPU_SKIP_MDS_QUERY").lower() not in ("", *FALSE)

    @property
    def in_kubernetes(self) -> bool:
        return bool(self.text("KUBERNETES_SERVICE_HOST"))

    @property
    def advice(self) -> Advice:
        if self.text("RAY_RAYLET_PID") or self.text("RAY_JOB_ID"):
            return UNDER_RAY
        if self.text("SLURM_JOB_ID"):
            return UNDER_SLURM
        return IN_KUBERNETES if self.in_kubernetes else ON_VMS


def parse_seconds(text: str, may_be_zero: bool = False) -> float:
    """Read a time such as 90, 90s, 1.5m, 30min, 2h or 1h30m. Raises ValueError."""
    text = trim(text).lower()
    has_units = len(text) <= _LONGEST_TIME and re.fullmatch(f"(?:{_TIME})+", text)
    parts = re.findall(_TIME, text) if has_units else []
    seconds = sum(float(number) * _UNITS[unit[0]] for number, unit in parts)
    try:
        seconds = seconds if parts else float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf or not (seconds or may_be_zero):
        raise ValueError("it is not a positive time")
    return seconds


def _parse_class_names(text: str) -> tuple[str, ...]:
    names = tuple(re.findall(r"[^\s,;'\"()\[\]]+", text))
    for name in names:
        if not all(part.isidentifier() for part in name.split(".")):
            raise ValueError(f"{quoted(name, 60)} is not the name of a class")
    return names
