"""Reading a command line as names and values, without knowing the program's own options.

Names are shown and values never are, so whatever may be a value counts as one.
"""

import itertools
import re
from collections.abc import Iterable

_LONG_FLAG = re.compile(r"(--[A-Za-z_][\w.-]{0,78}|-c[npd])(?:=(.*))?", re.DOTALL)  # Or Hydra's.
_SHORT_FLAG = re.compile(r"(-[A-Za-z])(.*)", re.DOTALL)
# As in MaxText and Hydra. The padding of base64 is no such sign.
_SETTING = re.compile(r"([+~]{0,2}[A-Za-z_][\w./@-]{0,78})=([^=].*)", re.DOTALL)

POSITIONAL = "arg"  # And its number, from 1.


def named_values(words: Iterable[str]) -> dict[str, list[str]]:
    """Each name's values. ``--flag value`` and ``--flag=value`` give the same."""
    values: dict[str, list[str]] = {}
    numbers = itertools.count(1)
    open_flag = ""  # The last word, if that was a flag without a value.
    for word in words:
        long_flag = _LONG_FLAG.fullmatch(word)
        short_flag = _SHORT_FLAG.fullmatch(word)
        if open_flag and not long_flag and not (short_flag and not short_flag[2]):
            values[open_flag][-1] = word
            open_flag = ""
        elif match := long_flag or short_flag or _SETTING.fullmatch(word):
            values.setdefault(match[1], []).append(match[2] or "")
            open_flag = match[1] if word == match[1] else ""
        else:
            values[f"{POSITIONAL}{next(numbers)}"] = [word]
    return values
