"""Tidying text that people typed, and showing text that nobody vouches for."""

import json
import re
import signal
from collections.abc import Sequence

LONGEST_NAME = 40  # Of a function, a package, a thread, a program or a user, where it is shown.

_PADDING = " \t\r\n\v\f\u00a0\u200b\ufeff"
_PLAIN = re.compile(r"[\w ./+-]*", re.ASCII)  # JSON has these as they are.


def trim(text: str) -> str:
    """Drop padding, a byte-order mark, and the quotes that Docker's env files leave in."""
    text = text.strip(_PADDING)
    if len(text) >= 2 and text[0] == text[-1] and text[0] in "'\"" and text[0] not in text[1:-1]:
        return text[1:-1].strip(_PADDING)
    return text


def whole_number(text: str) -> int:
    """Read a whole number. Unlike int(), it refuses ``1_0`` and digits of other scripts."""
    if not re.fullmatch(r"[+-]?[0-9]{1,18}", trim(text)):
        raise ValueError("it is not a whole number")
    return int(trim(text))


def printable(text: str, limit: int = 200) -> str:
    """One short line with no control characters, safe for a log or a terminal."""
    if len(text) <= limit and text.isprintable():
        return text
    escaped = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[: limit + 1])
    return escaped if len(escaped) <= limit else escaped[: limit - 3] + "..."


def quoted(text: str, limit: int = 200) -> str:
    return f"'{printable(text, limit)}'"


def counted(number: int, noun: str) -> str:
    plural = "es" if noun.endswith("s") else "s"
    return f"{number} {noun}{'' if number == 1 else plural}"


def duration(seconds: float) -> str:
    """Roughly, in seconds or minutes, and never as no time at all."""
    return f"{max(1, seconds):.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def signal_name(number: int) -> str:
    return {each.value: each.name for each in signal.Signals}.get(number, f"signal {number}")


def fitted(text: str, size: int) -> str:
    """The text made printable, and cut to ``size`` bytes of JSON, where a character can take 12."""
    if len(text) <= size and _PLAIN.fullmatch(text):
        return text
    limit = size
    short = printable(text, limit)
    while len(json.dumps(short)) > size + 2:
        limit = limit * 3 // 4
        short = printable(text, limit)
    return short


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """The rows as a table with aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
