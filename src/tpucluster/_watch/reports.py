"""From this process's exception to a Failure for the wire, and from a Failure to the report."""

from dataclasses import replace

from tpucluster._errors import Problem
from tpucluster._exit import report
from tpucluster._exit.decide import Decision
from tpucluster._rollcall.messages import LONGEST_TEXT, Hello
from tpucluster._rollcall.naming import RankNames
from tpucluster._values.text import fitted
from tpucluster._watch import messages
from tpucluster._watch.messages import Failure
from tpucluster._watch.wording import problem_of

_PHASES = {messages.CONNECT: report.BRING_UP, messages.BACKEND: report.BACKEND}
_ERRORS = {messages.STALLED: "Stalled", messages.LEFT_EARLY: "FinishedEarly"}


def failure_of(
    own: Hello, kind: str, error: BaseException, problem: Problem, where: str
) -> Failure:
    return Failure(
        kind=kind,
        rank=own.rank,
        host=own.listed or own.host,
        pid=own.pid,
        error=fitted(type(error).__name__, 100),
        message=fitted(problem.message.rstrip("."), LONGEST_TEXT),
        location=where,
        fix=fitted(problem.fix, LONGEST_TEXT),
        retryable=problem.retryable,
    )


def ending_of(own: Hello, decision: Decision) -> Failure:
    failure = failure_of(own, messages.RAISED, decision.cause, decision.problem, decision.location)
    return replace(failure, status=decision.status)


def report_of(failure: Failure, names: RankNames) -> report.Report:
    problem = problem_of(failure, names)
    has_culprit = failure.kind != messages.STALLED or bool(failure.host)
    return report.Report(
        error=failure.error or _ERRORS.get(failure.kind, "LostContact"),
        message=problem.message,
        fix=problem.fix,
        retryable=problem.retryable,
        ranks=(failure.rank,) * has_culprit,
        hosts=tuple(filter(None, [names.host(failure.rank) or failure.host])) * has_culprit,
        phase=_PHASES.get(failure.kind, report.RUNNING),
        status=failure.status,
    )
