"""The comparison's messages, which go over the roll call's and the watch's connections."""

import enum
from typing import Annotated

from tpucluster._compare.fingerprint import MOST_READINGS
from tpucluster._net.wire import Record

MOST_CODE_ITEMS = 5000
MOST_OPTION_ITEMS = 500
MOST_LINES = 5
MOST_NAMES = 16
LONGEST_LINE = 700


class Subject(str, enum.Enum):
    """What an item is, in the order in which a message names them."""

    FILE = "file"
    CONFIGURATION = "configuration"
    VERSION = "version"
    ARGUMENT = "argument"
    VARIABLE = "variable"

    @property
    def is_code(self) -> bool:
        """These are compared only among the hosts that have loaded them. The rest are options."""
        return self in (Subject.FILE, Subject.CONFIGURATION, Subject.VERSION)


class Item(Record):
    """One thing that hosts compare."""

    subject: Subject
    name: str
    digests: Annotated[tuple[str, ...], MOST_READINGS]  # For a version, that version itself.


class Source(Record):
    """Where an item is on this host's disk, so that a supervisor can look at it again."""

    subject: Subject
    name: str
    path: Annotated[str, 4096]
    digest: str  # Empty if it only has to be there.
    is_generated: bool = False  # It was written after the process began, and may well be removed.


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


class Extent(Record):
    """How much one process compares, for `tpucluster status`. The fields are public there."""

    files: int = 0
    configuration_files: Annotated[tuple[str, ...], 100] = ()
    versions: int = 0
    arguments: int = 0
    variables: int = 0
    left_out: tuple[Annotated[str, 300], ...] = ()


Message = Digests | SendDigests | SendItems | Items | Compared
