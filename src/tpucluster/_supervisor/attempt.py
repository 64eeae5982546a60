"""What is known of one attempt: how far its command has come, and why it has failed."""

from dataclasses import dataclass, field, replace

from tpucluster._bringup.rollcall.naming import RankNames
from tpucluster._failure import report
from tpucluster._failure.ending import Ending
from tpucluster._failure.report import Report
from tpucluster._supervisor import causes
from tpucluster._supervisor.causes import Death
from tpucluster._supervisor.messages import Cause, Stage

LOST_CONTACT = "LostContact"


@dataclass
class JobProcess:
    """The process that takes part in the job. Under a shell it is not the command itself."""

    pid: int = 0  # 0 until one has arrived.
    is_alive: bool = False
    stage: Stage = Stage.STARTED
    token: str = ""  # Of its job.
    port: int = 0  # The coordinator's, if it listens there.
    first_failure: Report | None = None  # As it has logged it.


@dataclass
class Attempt:
    """One start of the command."""

    number: int
    command_pid: int
    began: float
    process: JobProcess = field(default_factory=JobProcess)
    last_error: Ending | None = None  # Of any of the command's Python processes.
    told: list[Cause] = field(default_factory=list)  # By this supervisor, of its own command.
    heard: list[Cause] = field(default_factory=list)  # Of any job, in the hub's order.
    causes: list[Cause] = field(default_factory=list)  # Those that concern this command.
    absences: list[str] = field(default_factory=list)
    death: Death | None = None
    was_killed: bool = False  # By this supervisor.

    def concerns_us(self, cause: Cause) -> bool:
        """Whether it is of the job that the command is in, or like the command of none yet."""
        if self.process.stage is Stage.LEFT:
            return False
        # A process can die in our job before it has told its supervisor of joining it.
        return cause.job == self.process.token or (not cause.job and self._has_lost(cause.rank))

    @property
    def is_loss_unexplained(self) -> bool:
        """Whether the watch has seen a connection close, and no supervisor has said why."""
        first = self.process.first_failure
        errors = [first.error] if first else [cause.error for cause in self.causes[:1]]
        return errors == [LOST_CONTACT] and self._explanation() is None

    def failure(self, names: RankNames | None) -> Report | None:
        """The attempt's first failure, from all that the watch and the supervisors have said."""
        first = self.process.first_failure
        if first is None and self.causes:
            first = causes.as_report(self.causes[0], names)
        if first is None:
            return None
        explanation = self._explanation() if first.error == LOST_CONTACT else None
        if explanation is not None:
            better = causes.as_report(explanation, names)
            return replace(better, picture=first.picture, last_computation=first.last_computation)
        if first.phase == report.BRING_UP and self.absences:
            notes = (text[0].upper() + text[1:] for text in self.absences if text)
            return replace(first, message=" ".join([first.message, "Earlier:", *notes]))
        return first

    def _has_lost(self, rank: int) -> bool:
        first = self.process.first_failure
        return first is not None and first.error == LOST_CONTACT and rank in first.ranks

    def _explanation(self) -> Cause | None:
        """A supervisor's word on the process with which the watch has lost contact."""
        first = self.process.first_failure
        lost = first.ranks if first else next((cause.ranks for cause in self.causes), ())
        return next((each for each in self.causes if not each.is_whole and each.rank in lost), None)
