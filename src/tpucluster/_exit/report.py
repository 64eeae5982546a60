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
class Report:
    """One failure. This is a stored format: fields may be added, and none may change."""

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
        return dataclasses.replace(self, run_id=run_id or None)

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))
