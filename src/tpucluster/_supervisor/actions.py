"""What a supervisor's machine asks its loop to do."""

from dataclasses import dataclass, field
from typing import Any

from tpucluster._failure.report import Report


@dataclass(frozen=True)
class Say:
    """Log a line."""

    text: str
    kind: str
    fields: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class WriteReport:
    """Write the report in place of the command's, or with None remove it."""

    report: Report | None
    path: str  # Where the command has it, if it has said.


@dataclass(frozen=True)
class AskWhere:
    """Ask the command's Python process where it is."""


@dataclass(frozen=True)
class Kill:
    """Kill that process and its descendants; or with 0, the whole command."""

    pid: int


@dataclass(frozen=True)
class CleanUp:
    """Kill what the command has left behind, and then call ``cleaned_up``."""

    port: int | None  # Unless None, wait too until the chips and this port are free.
    seconds: float  # The most that the supervisor may then still take.


@dataclass(frozen=True)
class StartAgain:
    """Start the command."""

    restart_count: int


@dataclass(frozen=True)
class LeavePod:
    """Close the link to the hub, and on worker 0 the hub too."""

    is_superseded: bool = False


@dataclass(frozen=True)
class DialAgain:
    """Look for another hub."""


@dataclass(frozen=True)
class Exit:
    """End the supervisor."""

    status: int


Action = Say | WriteReport | AskWhere | Kill | CleanUp | StartAgain | LeavePod | DialAgain | Exit
