"""The ways in which an emulated metadata server misbehaves."""

import math
import re
from dataclasses import KW_ONLY, dataclass

from tpucluster._errors import ConfigurationError
from tpucluster._values.text import printable

KINDS = ("refuse", "reset", "silent", "drip", "truncate", "slow")


@dataclass(frozen=True)
class Fault:
    """A fault hits the requests that meet all its limits; with none, it lasts for ever.

    Attributes:
        kind: ``refuse``, ``reset``, ``silent``, ``drip`` (a byte a second), ``truncate``, ``slow``,
            or an HTTP status. The kernel refuses a connection before there is a request to look
            at, so ``refuse`` with ``count``, ``rate`` or ``key`` resets instead.
        seconds: How long it lasts.
        count: How many requests it hits.
        rate: The share of requests that it hits, drawn with ``seed``.
        key: The one attribute that it hits.
        after: How many requests are answered before it begins.
        delay: The seconds that a ``slow`` reply takes.
    """

    kind: str | int
    _: KW_ONLY
    seconds: float | None = None
    count: int | None = None
    rate: float | None = None
    key: str | None = None
    after: int = 0
    delay: float = 3.0
    seed: int = 0

    def __post_init__(self) -> None:
        if self.kind not in KINDS and not re.fullmatch(r"[2-5][0-9][0-9]", str(self.kind)):
            raise ConfigurationError(
                f"The fault's kind is {printable(repr(self.kind))}.",
                fix=f"Give one of {', '.join(KINDS)}, or an HTTP status such as 503.",
            )
        for name in ("seconds", "count", "rate", "after", "delay"):
            if (value := getattr(self, name)) is not None:
                check_number(f"The fault's {name}", value, 0, 1 if name == "rate" else 1e6)


def check_number(
    name: str, value: object, lowest: float, highest: float, *, whole: bool = False
) -> None:
    number = value if isinstance(value, int if whole else (int, float)) else math.nan
    if not lowest <= number <= highest:
        raise ConfigurationError(
            f"{name} is {printable(repr(value))}.",
            fix=f"Give a {'whole ' * whole}number from {lowest:g} to {highest:.0f}.",
        )
