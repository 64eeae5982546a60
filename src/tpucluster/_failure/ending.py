"""How a program ends, as text and numbers."""

import enum
from dataclasses import dataclass
from typing import Annotated

from tpucluster._failure.report import Report


class Way(str, enum.Enum):
    """The ways in which a program ends."""

    EXCEPTION = "exception"  # Also an exit from inside the exception's handler, as under Hydra.
    EXIT_WITH_STATUS = "exit-with-status"
    EXIT_WITH_TEXT = "exit-with-text"
    FINISH = "finish"  # No error was seen. That includes a bare `raise SystemExit(3)`.


@dataclass(frozen=True)
class Ending:
    """What ends the program, or an exception that it is handling."""

    way: Way
    error: str = ""  # The name of the exception's class.
    message: Annotated[str, 2000] = ""
    location: str = ""
    fix: Annotated[str, 2000] = ""
    retryable: bool = False
    is_runtime_error: bool = False  # JAX's runtime raised it, as it does when a peer has gone.
    says_programs_differ: bool = False  # The TPU runtime does.
    was_caught: bool = False  # Python prints no traceback of it.
    status: int | None = None  # None if it is not known.
    bring_up: Report | None = None  # If an error of ours is among its causes.
