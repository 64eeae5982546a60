"""The roll call of a job that is about to start JAX."""

import contextlib
import logging
from collections.abc import Callable, Iterator

from tpucluster._deadline import Progress
from tpucluster._rollcall.explain import describe_wait, failure
from tpucluster._rollcall.meeting import Meeting, Plan
from tpucluster._rollcall.messages import Busy, Release
from tpucluster._rollcall.naming import RankNames, as_absent
from tpucluster._rollcall.peer import Status

_log = logging.getLogger("tpucluster")

_LARGE_POD = 64  # Above this, only process 0 reports a short wait.
# After shutdown() and a second initialize(), process 0's last service may outlive its peers'.
_SHUTDOWN_SECONDS = 3.0


@contextlib.contextmanager
def roll_call(
    plan: Plan, service_is_up: Callable[[], bool], *, is_repeat: bool = False
) -> Iterator[None]:
    """Enter when every process is present; start JAX inside the block."""
    is_quiet = plan.hello.rank != 0 and plan.hello.count > _LARGE_POD
    progress = Progress(first=30.0) if is_quiet else Progress()

    def report(status: Status) -> None:
        progress.report(lambda: describe_wait(plan, status))

    with Meeting(plan, service_is_up, report) as meeting:
        outcome = meeting.wait(doubt_jax=_SHUTDOWN_SECONDS if is_repeat else 0.0)
        assert not isinstance(outcome, Busy)  # A job dials again instead.
        if not isinstance(outcome, Release):
            raise failure(plan, outcome)
        if outcome.plain:
            _log.warning(
                "tpucluster: going on without the roll call, because JAX itself is using %s: some "
                "process runs without tpucluster, or that is an earlier run's coordinator. A "
                "missing host will not be named.",
                plan.coordinator,
            )
        _warn_about_libtpu(plan, meeting)
        yield


def _warn_about_libtpu(plan: Plan, meeting: Meeting) -> None:
    own = plan.hello.libtpu
    others = {rank: hello.libtpu for rank, hello in meeting.attendance.items()}
    if meeting.coordinator_libtpu is not None:
        others.setdefault(0, meeting.coordinator_libtpu)
    if different := {rank: version for rank, version in others.items() if version != own}:
        _log.warning(
            "tpucluster: this host has libtpu %s, but there is libtpu %s on %s. Install the same "
            "one on every host.",
            own or "(none)",
            " or ".join(sorted({version or "(none)" for version in different.values()})[:3]),
            RankNames(plan.cluster).list(as_absent(different)),
        )
