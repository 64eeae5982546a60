"""Environment variables, read as one snapshot for each bring-up."""

import contextlib
import copy
import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from tpucluster._advice import IN_KUBERNETES, ON_VMS, UNDER_RAY, UNDER_SLURM, Advice
from tpucluster._errors import ConfigurationError
from tpucluster._values.deadline import LONGEST_WAIT
from tpucluster._values.text import printable, quoted, trim, whole_number

T = TypeVar("T")

MAX_INPUT_BYTES = 1 << 20

_TRUE = ("1", "true", "yes", "on")
_FALSE = ("0", "false", "no", "off")


@dataclass(frozen=True)
class Sourced(Generic[T]):
    """A value, and the argument, variable or metadata key that it came from."""

    value: T
    source: str


def convert(text: Sourced[str], parse: Callable[[str], T], fix: str) -> Sourced[T]:
    """Parse ``text``; a ValueError becomes an error that names source, value and fix."""
    try:
        return Sourced(parse(text.value), text.source)
    except ValueError as error:
        if unexpanded := re.search(r"\$(\(\w+\)|\{\w+\}|[A-Za-z_]\w*)", text.value):
            raise _not_expanded(text, unexpanded[0]) from None
        raise ConfigurationError(
            f"{text.source} is {quoted(text.value)}: {error}.", fix=fix
        ) from None


def _not_expanded(text: Sourced[str], reference: str) -> ConfigurationError:
    name = printable(reference.strip("$(){}"), 80)
    fix = f"Give the value itself, or have a shell that knows {name} expand it, in double quotes."
    if reference.startswith("$("):
        fix = f"Kubernetes expands it only if {name} comes earlier in the same env list."
    shown = printable(reference, 80)
    cause = f"{text.source} is {quoted(text.value)}, in which {shown} was not expanded."
    return ConfigurationError(cause, fix=fix)


def in_range(text: Sourced[str], lowest: int, highest: int, fix: str) -> Sourced[int]:
    def parse(value: str) -> int:
        number = whole_number(value)
        if not lowest <= number <= highest:
            allowed = lowest if lowest == highest else f"from {lowest} to {highest}"
            raise ValueError(f"it must be {allowed}")
        return number

    return convert(text, parse, fix)


class Settings:
    def __init__(self, environ: Mapping[str, str] | None = None) -> None:
        self.environ: Mapping[str, str] = dict(os.environ if environ is None else environ)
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
        return next((Sourced(text, name) for name in names if (text := self.text(name))), None)

    def flag(self, name: str, *, default: bool, strict: bool = True) -> bool:
        """Unless ``strict``, a malformed value is the default: for when an error is under way."""
        found = self.first(name)
        if found and not strict and found.value.lower() not in _TRUE + _FALSE:
            return default
        fix = "Set it to 1 or 0 (or true/false, yes/no, on/off), or unset it."
        return convert(found, _parse_flag, fix).value if found else default

    def seconds(self, name: str, *, default: float, may_be_zero: bool = False) -> float:
        found = self.first(name)
        fix = f"Set it to a number of seconds, such as {default:g}, or unset it."
        return (
            convert(found, lambda text: parse_seconds(text, may_be_zero), fix).value
            if found
            else default
        )

    def without(self, name: str) -> "Settings":
        rest = copy.copy(self)
        rest.environ = {**self.environ, name: ""}
        return rest

    def check(self) -> None:
        """Raise now for a malformed variable that would be read only when something fails."""
        _ = self.watch, self.exit_after, self.retry_status, self.stall_warn, self.stall_exit

    @property
    def watch(self) -> bool:
        return self.flag("TPUCLUSTER_WATCH", default=True)

    @property
    def exit_after(self) -> float | None:
        if not self.text("TPUCLUSTER_EXIT_AFTER"):
            return None
        return min(
            self.seconds("TPUCLUSTER_EXIT_AFTER", default=30, may_be_zero=True), LONGEST_WAIT
        )

    @property
    def stall_warn(self) -> float | None:
        return self._seconds_or_off("TPUCLUSTER_STALL_WARN", 300)

    @property
    def stall_exit(self) -> float | None:
        return self._seconds_or_off("TPUCLUSTER_STALL_EXIT", None)

    def _seconds_or_off(self, name: str, default: float | None) -> float | None:
        if (text := self.first(name)) is None:
            return default
        if text.value.lower() in _FALSE:
            return None
        fix = "Set it to a number of seconds, such as 600, or to off."
        return min(convert(text, parse_seconds, fix).value, LONGEST_WAIT)

    @property
    def retry_status(self) -> int | None:
        text = self.first("TPUCLUSTER_RETRY_STATUS")
        fix = "Set it to the exit status on which your launcher retries, such as 42, or unset it."
        return in_range(text, 1, 255, fix).value if text else None

    def failure_status(self, *, retryable: bool) -> int:
        return (self.retry_status or 1) if retryable else 1

    @property
    def skips_metadata(self) -> bool:
        return self.text("TPU_SKIP_MDS_QUERY").lower() not in ("", *_FALSE)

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


def _parse_flag(text: str) -> bool:
    if text.lower() not in _TRUE + _FALSE:
        raise ValueError("it is neither true nor false")
    return text.lower() in _TRUE


def parse_seconds(text: str, may_be_zero: bool = False) -> float:
    try:
        seconds = float(text.removesuffix("s"))
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf or not (seconds or may_be_zero):
        raise ValueError("it is not a positive number of seconds")
    return seconds
