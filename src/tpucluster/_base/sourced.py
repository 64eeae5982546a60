"""Values that remember where they came from, so that an error can name their source."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from tpucluster._base.text import printable, quoted, whole_number
from tpucluster._errors import ConfigurationError

T = TypeVar("T")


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
        raise malformed(text, str(error), fix) from None


def malformed(text: Sourced[str], reason: str, fix: str) -> ConfigurationError:
    """The error for a bad value. It notices a reference that was not expanded."""
    given = f"{text.source} is {quoted(text.value)}"
    reference = re.search(r"\$(\(\w+\)|\{\w+\}|[A-Za-z_]\w*)", text.value)
    if reference is None:
        return ConfigurationError(f"{given}: {reason}.", fix=fix)
    shown = printable(reference[0], 80)
    name = printable(reference[1].strip("(){}"), 80)
    fix = f"Give the value itself, or have a shell that knows {name} expand it, in double quotes."
    if shown.startswith("$("):
        fix = f"Kubernetes expands it only if {name} comes earlier in the same env list."
    return ConfigurationError(f"{given}, in which {shown} was not expanded.", fix=fix)


def bad_argument(name: str, value: object, fix: str) -> ConfigurationError:
    return ConfigurationError(f"{name} is {printable(repr(value))}.", fix=fix)


def in_range(text: Sourced[str], lowest: int, highest: int, fix: str) -> Sourced[int]:
    """Read a whole number between those bounds, or raise ConfigurationError."""
    number = convert(text, whole_number, fix)
    if not lowest <= number.value <= highest:
        allowed = lowest if lowest == highest else f"from {lowest} to {highest}"
        raise malformed(text, f"it must be {allowed}", fix)
    return number
