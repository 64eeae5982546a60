"""From the watch's findings to the report."""

from tpucluster._base.settings import Settings
from tpucluster._bringup.rollcall.naming import RankNames
from tpucluster._failure import report
from tpucluster._failure.report import Report
from tpucluster._watch import messages
from tpucluster._watch.computations import seconds_since_computation
from tpucluster._watch.messages import Kind
from tpucluster._watch.process.failures import Findings
from tpucluster._watch.wording import failures as wording

_PHASES = {Kind.CONNECT: report.BRING_UP, Kind.BACKEND: report.BACKEND}


def report_of(findings: Findings, names: RankNames, settings: Settings) -> Report:
    failure = findings.failure
    alike = findings.alike
    culprit = () if failure.rank is None else (failure.rank,)
    ranks = dict.fromkeys([*findings.more_ranks, *culprit, *(alike.ranks if alike else ())])
    hosts = (names.host(rank) or (failure.host if rank == failure.rank else "") for rank in ranks)
    sentences = [wording.describe(failure, names), *findings.notes]
    if alike is not None:
        sentences.append(alike.text[0].upper() + alike.text[1:])
    is_stall = failure.kind in messages.STALLS
    idle = seconds_since_computation()
    return Report(
        error=wording.error_name(failure),
        message=" ".join(sentences),
        fix=failure.fix,
        retryable=failure.retryable,
        ranks=tuple(ranks),
        hosts=tuple(dict.fromkeys(filter(None, hosts))),
        phase=_PHASES.get(failure.kind, report.RUNNING),
        status=settings.failure_status(retryable=True) if is_stall else failure.status,
        picture=findings.picture.lines if findings.picture else (),
        last_computation=None if idle is None else report.time_of(idle),
    ).of_launch(settings.run_id)
