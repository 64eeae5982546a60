"""What the hosts send each other about their programs. Digests come first, and few send more."""

from typing import Annotated

from tpucluster._failure.failure import MOST_RANKS, Text
from tpucluster._net.wire import Record

LONGEST_NAME = 48
LONGEST_SHAPES = 360
MOST_PROGRAMS = 80
MOST_NAMES = 100
MOST_LAUNCHES = 256


class Program(Record):
    """A function, as it was compiled for one set of shapes."""

    name: str
    signature: str
    shapes: Annotated[str, LONGEST_SHAPES] = ""  # With a semicolon between them.
    body: str = ""  # A digest; empty if it is not known.
    may_communicate: bool = True
    is_from_thread: bool = False

    @property
    def key(self) -> tuple[str, str]:
        return self.name, self.signature


class Ledger(Record):
    """What one process has launched. It answers SendLedger."""

    programs: Annotated[tuple[Program, ...], MOST_PROGRAMS] = ()  # By their first launches.
    counts: Annotated[tuple[tuple[str, int], ...], MOST_NAMES] = ()
    latest: Annotated[tuple[int, ...], MOST_LAUNCHES] = ()  # Places in ``counts``, oldest first.
    is_cut: bool = False  # Earlier programs or names are left out.
    is_idle: bool = False


class SendLedgerDigest(Record):
    """Make a ledger, and keep it. It is answered with LedgerDigest."""

    number: int


class LedgerDigest(Record):
    """Equal for equal ledgers."""

    number: int
    programs: str
    launches: str


class SendLedger(Record):
    """Send the ledger of your last digest."""


class ComparePrograms(Record):
    """The question of `tpucluster status`. It is answered with ProgramsCompared."""


class ProgramsCompared(Record):
    """The first difference. ``finding`` is empty if none was found."""

    finding: Text = ""
    advice: Text = ""  # Empty if some hosts are only behind.
    ranks: Annotated[tuple[int, ...], MOST_RANKS] = ()
    is_for_log: bool = False  # Else it is for `status`.
    is_after_halt: bool = False

    @property
    def text(self) -> str:
        return f"{self.finding} {self.advice}".strip()


Message = Ledger | SendLedgerDigest | LedgerDigest | SendLedger | ComparePrograms | ProgramsCompared
