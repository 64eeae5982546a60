"""The failures that the watch sees of other processes and of the job, each with its fix."""

from tpucluster._base.text import fitted
from tpucluster._bringup.rollcall.messages import Hello
from tpucluster._bringup.rollcall.naming import RankNames
from tpucluster._compare import wording as comparison
from tpucluster._compare.messages import Compared
from tpucluster._failure.failure import Failure, Kind, Who
from tpucluster._failure.wording import SILENCE_FIX
from tpucluster._watch.messages import Row, State
from tpucluster._watch.overview import Overview
from tpucluster._watch.wording import picture
from tpucluster._watch.wording.next_step import next_step
from tpucluster._watch.wording.rows import named

_LONGEST_TEXT = 600
_STALL_FIX = (
    "The log has the stacks. If it was only slow, put tpucluster.may_take() around the wait, or "
    "raise TPUCLUSTER_STALL_EXIT, or the --stall-exit of `tpucluster run`."
)


def who_is(process: Hello, names: RankNames) -> Who:
    host = names.host(process.rank) or process.listed or process.host
    return Who(process.rank, names.title(process.rank), host, process.pid)


def closed(process: Hello, names: RankNames) -> Failure:
    """The connection to that process has closed without a goodbye."""
    fix = "Read that host's log, and look in `sudo dmesg` there for a crash or a lack of memory."
    fix += _libtpus_log(process)
    return Failure(Kind.CLOSED, who_is(process, names), fix=fix, retryable=True)


def silent(process: Hello, names: RankNames, seconds: float) -> Failure:
    """That process has not answered for ``seconds``."""
    fix = SILENCE_FIX + _libtpus_log(process)
    lasted = max(1, int(seconds))
    return Failure(Kind.SILENT, who_is(process, names), fix=fix, retryable=True, lasted=lasted)


def finished_early(process: Row, seconds: float) -> Failure:
    """That process has waited at JAX's exit barrier for ``seconds``."""
    fix = "Read that host's log for why it finished. If it was meant to, raise "
    fix += "shutdown_timeout_seconds."
    return Failure(Kind.FINISHED_EARLY, _who_in(process), fix=fix, lasted=int(seconds))


def stalled(kind: Kind, seconds: float, overview: Overview) -> Failure:
    """Nothing has moved for ``seconds``. It names the process that stands out, if one does."""
    odd = picture.odd_one(overview)
    fix = _STALL_FIX
    if odd is not None and odd.state is State.FINISHED:
        fix = f"Read the log of {named([odd])}, which finished while the rest still waited."
    step = next_step(overview.rows, overview.snapshots)
    return Failure(
        kind,
        _who_in(odd) if odd else None,
        message=fitted(picture.in_a_line(overview.rows), _LONGEST_TEXT),
        fix=f"{step} {fix}".lstrip(),
        retryable=True,
        lasted=max(1, round(seconds)),
        ranks=(odd.rank,) if odd else (),
        hosts=(odd.host,) if odd and odd.host else (),
    )


def hosts_differ(result: Compared, names: RankNames) -> Failure:
    """It names the odd process, if there is just one."""
    odd = [Who(rank, names.title(rank), names.host(rank)) for rank in result.ranks]
    return Failure(
        Kind.HOSTS_DIFFER,
        odd[0] if len(odd) == 1 else None,
        message=fitted(" ".join(result.lines), _LONGEST_TEXT),
        fix=fitted(comparison.fix_for(result), _LONGEST_TEXT),
    )


def as_note(line: str) -> str:
    return line[0].upper() + line[1:]


def sigterm_note(time: str) -> str:
    return f"A process had got SIGTERM at {time}, as in a preemption."


def finish_note(rank: int, names: RankNames) -> str:
    return f"By then {names.label(rank)} had finished."


def _who_in(row: Row) -> Who:
    return Who(row.rank, row.name, row.host, row.pid)


def _libtpus_log(process: Hello) -> str:
    if not process.libtpu_logs:
        return ""
    return f" On that host, libtpu keeps its own log in {process.libtpu_logs}."
