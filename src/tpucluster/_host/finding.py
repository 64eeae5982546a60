"""What a check returns."""

from dataclasses import dataclass
from typing import Literal

from tpucluster._errors import Problem, TpuClusterError

Status = Literal["ok", "warn", "fail", "unknown", "skip"]


@dataclass(frozen=True)
class Finding:
    """The result of one check."""

    status: Status
    message: str
    fix: str | None = None
    retryable: bool = False  # For a failure: whether it may pass by itself.

    @classmethod
    def of(cls, found: Problem | TpuClusterError, status: Status = "fail") -> "Finding":
        problem = found if isinstance(found, Problem) else Problem.of(found)
        return cls(status, problem.message, problem.fix or None, problem.retryable)


NO_TPU = Finding("skip", "no TPU here")
NO_CLUSTER = Finding("skip", "no cluster was detected")
ONLY_FOR_GRPC = Finding("skip", "only gRPC understands the coordinator's address")
