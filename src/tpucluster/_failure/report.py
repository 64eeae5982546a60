"""The report: the job's first failure, in the form in which launchers read it."""

import dataclasses
import datetime
import json
from typing import Annotated

from tpucluster._errors import Problem, TpuClusterError

# The phases.
BRING_UP = "bring-up"
BACKEND = "backend"
RUNNING = "running"


def time_of(seconds_ago: float = 0) -> str:
    """That moment in UTC, as a report gives it."""
    moment = datetime.datetime.now(datetime.timezone.utc) - datetime.timedelta(seconds=seconds_ago)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


@dataclasses.dataclass(frozen=True, kw_only=True)
class FailureRecord:
    """The fields of one failure. This is a stored format: some may be added, and none change."""

    version: int = 1
    error: str
    message: Annotated[str, 4000]
    fix: Annotated[str, 4000]
    retryable: bool
    ranks: tuple[int, ...]
    hosts: tuple[Annotated[str, 255], ...]
    phase: str
    time: str = dataclasses.field(default_factory=time_of)
    run_id: Annotated[str, 255] | None = None
    status: int | None = None  # With which the failed process exits, if that is known.
    picture: tuple[Annotated[str, 1000], ...] = ()  # Where everyone was, if the job stood still.
    last_computation: str | None = None  # This process's.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Report(FailureRecord):
    """The first failure of the last attempt, and those of the attempts before it."""

    earlier: tuple[FailureRecord, ...] = ()  # Oldest first.

    @classmethod
    def of_error(cls, error: BaseException, phase: str) -> "Report":
        problem = Problem.of(error)
        facts = vars(error) if isinstance(error, TpuClusterError) else {}
        ranks = facts.get("missing_ranks") or facts.get("ranks") or ()
        hosts = facts.get("missing_hosts") or facts.get("hosts") or ()
        return cls(
            error=type(error).__name__,
            message=problem.message,
            fix=problem.fix,
            retryable=problem.retryable,
            ranks=tuple(dict.fromkeys(ranks)),
            hosts=tuple(dict.fromkeys(hosts)),
            phase=phase,
        )

    def of_launch(self, run_id: str) -> "Report":
        """The same, with the launch's TPUCLUSTER_RUN_ID."""
        earlier = tuple(dataclasses.replace(each, run_id=run_id or None) for each in self.earlier)
        return dataclasses.replace(self, run_id=run_id or None, earlier=earlier)

    def as_record(self) -> FailureRecord:
        fields = dataclasses.fields(FailureRecord)
        return FailureRecord(**{field.name: getattr(self, field.name) for field in fields})

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))


def of_preemption(message: str, status: int | None) -> Report:
    """The report of an exit that follows a SIGTERM."""
    return Report(
        error="Preempted",
        message=message,
        fix="Launch the job again, from its last checkpoint.",
        retryable=True,
        ranks=(),
        hosts=(),
        phase=RUNNING,
        status=status,
    )
