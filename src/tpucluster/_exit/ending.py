"""How a program ends, as text and numbers."""

import enum
from dataclasses import dataclass

from tpucluster._exit.report import Report


class Way(enum.Enum):
    """The ways in which a program ends."""

    EXCEPTION = enum.auto()  # Also an exit from inside the exception's handler, as under Hydra.
    EXIT_WITH_STATUS = enum.auto()
    EXIT_WITH_TEXT = enum.auto()
    FINISH = enum.auto()  # No error was seen. That includes a bare `raise SystemExit(3)`.


@dataclass(frozen=True)
class Ending:
    """What ends the program, or an exception that it is handling."""

    way: Way
    error: str = ""  # The name of the exception's class.
    message: str = ""
    location: str = ""
    fix: str = ""
    retryable: bool = False
    is_runtime_error: bool = False  # JAX's runtime raised it, as it does when a peer has gone.
    status: int | None = None  # None if it is not known.
    bring_up: Report | None = None  # If an error of ours is among its causes.
