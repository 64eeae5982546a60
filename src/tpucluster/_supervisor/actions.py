"""What a supervisor's machine asks its loop to do."""

from dataclasses import dataclass
from typing import Any

from tpucluster._failure.policy import Policy
from tpucluster._failure.report import Report
from tpucluster._watch.exit.channel import Verdict


@dataclass(frozen=True)
class Say:
    """Log a line, with those json_fields."""

    text: str
    fields: dict[str, Any]


@dataclass(frozen=True)
class WriteReport:
    """Write the report where the policy says, or with None remove it."""

    report: Report | None
    policy: Policy


@dataclass(frozen=True)
class TellWatch:
    """Give the job's process the verdict."""

    verdict: Verdict


@dataclass(frozen=True)
class AskWhere:
    """Ask the command's Python process where it is."""


@dataclass(frozen=True)
class AnswerProbe:
    """Tell the hub that this supervisor is there, and whether that process is stopped."""

    pid: int


@dataclass(frozen=True)
class End:
    """Send those processes SIGTERM, and after a grace SIGKILL."""

    pids: list[int]


@dataclass(frozen=True)
class AwaitProcess:
    """Send it that signal, if any. Stay until it has gone, and then call ``process_has_gone``."""

    pid: int
    signal: int = 0


@dataclass(frozen=True)
class Stay:
    """The command has ended, and the supervisor may need that long to decide what follows."""

    seconds: float


@dataclass(frozen=True)
class CleanUp:
    """End what the command has left, wait for the chips and the port, and call ``cleaned_up``."""

    port: int


@dataclass(frozen=True)
class StartAgain:
    """Start the command."""

    restart_count: int


@dataclass(frozen=True)
class KeepClearOf:
    """Have the hub listen elsewhere, if it has the port that the job wants."""

    port: int


@dataclass(frozen=True)
class LeavePod:
    """Close the link to the hub, and on worker 0 the hub too."""

    is_superseded: bool = False


@dataclass(frozen=True)
class DialAgain:
    """Look for another hub."""


@dataclass(frozen=True)
class Exit:
    """End the supervisor, and before it perhaps any process of the command that holds the chips."""

    status: int
    frees_chips: bool = False


ForProcesses = TellWatch | AskWhere | End | AwaitProcess | CleanUp | StartAgain
ForPod = AnswerProbe | KeepClearOf | LeavePod | DialAgain
Action = Say | WriteReport | Stay | Exit | ForProcesses | ForPod
