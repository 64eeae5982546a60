"""What a check returns, and running one so that it cannot stop or stall the rest."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from tpucluster._base.deadline import Deadline
from tpucluster._base.threads import call_within
from tpucluster._errors import Problem, TpuClusterError

ONE_CHECK_SECONDS = 5.5
_SHORTEST_SECONDS = 0.05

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


def run_check(check: Callable[[], Finding], deadline: Deadline) -> Finding:
    try:
        return call_within(deadline.allow(ONE_CHECK_SECONDS, at_least=_SHORTEST_SECONDS), check)
    except TpuClusterError as error:
        return Finding.of(error)
    except TimeoutError:
        return Finding("unknown", "the check ran out of time", "Run the doctor again.")
    except Exception as error:
        message = f"the check crashed: {type(error).__name__}: {error}"
        return Finding("unknown", message, "Report this to tpucluster's maintainers.")
