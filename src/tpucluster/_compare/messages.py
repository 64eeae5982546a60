"""The comparison's messages, which go over the roll call's and the watch's connections."""

import enum
from typing import Annotated

from tpucluster._compare.fingerprint import MOST_READINGS
from tpucluster._net.wire import Record

MOST_CODE_ITEMS = 1500
MOST_OPTION_ITEMS = 500
MOST_LINES = 5
MOST_NAMES = 16
LONGEST_LINE = 700


class Subject(str, enum.Enum):
    """What an item is, in the order in which a message names them."""

    FILE = "file"
    VERSION = "version"
    ARGUMENT = "argument"
    VARIABLE = "variable"

    @property
    def is_code(self) -> bool:
        """Code is compared only among the hosts that have imported it. The rest are options."""
        return self in (Subject.FILE, Subject.VERSION)


class Item(Record):
    """One thing that hosts compare."""

    subject: Subject
    name: str
    digests: Annotated[tuple[str, ...], MOST_READINGS]  # For a version, that version itself.


class Digests(Record):
    """All of a process's items in brief. Equal digests need no second look."""

    code: str
    options: str  # The arguments and the variables.
    masked_options: str
    is_strict: bool = False


class SendDigests(Record):
    """It is answered with Digests."""


class SendItems(Record):
    """It is answered with Items."""


class Items(Record):
    """A part of a process's items."""

    items: tuple[Item, ...]
    is_last: bool


class Compared(Record):
    """The result. Without ``lines``, no difference was found."""

    lines: Annotated[tuple[Annotated[str, LONGEST_LINE], ...], MOST_LINES] = ()
    names: Annotated[tuple[str, ...], MOST_NAMES] = ()  # Of the items that differ.
    ranks: tuple[int, ...] = ()  # Of the odd hosts, where there is a majority.
    is_fatal: bool = False


Message = Digests | SendDigests | SendItems | Items | Compared
