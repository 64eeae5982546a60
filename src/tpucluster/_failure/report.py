"""The report: the job's first failure, in the form in which launchers read it."""

import dataclasses
import datetime
import json
from typing import Annotated

from tpucluster._failure import wording
from tpucluster._failure.failure import STALLS, Failure, Kind
from tpucluster._failure.policy import Policy


def time_of(seconds_ago: float = 0) -> str:
    """That moment in UTC, as a report gives it."""
    moment = datetime.datetime.now(datetime.timezone.utc) - datetime.timedelta(seconds=seconds_ago)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


@dataclasses.dataclass(frozen=True, kw_only=True)
class AttemptReport:
    """One attempt's first failure. This is a stored format: some may be added, and none change."""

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
class Report(AttemptReport):
    """The first failure of the last attempt, and those of the attempts before it."""

    earlier: tuple[AttemptReport, ...] = ()  # Oldest first.

    @classmethod
    def of(
        cls,
        failure: Failure,
        policy: Policy,
        picture: tuple[str, ...] = (),
        last_computation: str | None = None,
    ) -> "Report":
        who = failure.who if failure.kind is not Kind.BRING_UP else None
        is_stall = failure.kind in STALLS
        return cls(
            error=wording.error_name(failure),
            message=wording.message(failure),
            fix=wording.fix(failure),
            retryable=failure.retryable,
            ranks=failure.ranks or ((who.rank,) if who else ()),
            hosts=failure.hosts or ((who.host,) if who and who.host else ()),
            phase=failure.phase.value,
            run_id=policy.run_id or None,
            status=policy.exit_status(1, retryable=True) if is_stall else failure.status,
            picture=picture,
            last_computation=last_computation,
        )

    def as_earlier(self) -> AttemptReport:
        fields = dataclasses.fields(AttemptReport)
        return AttemptReport(**{field.name: getattr(self, field.name) for field in fields})

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))
