"""doctor --pod: a roll call without JAX, in which each host brings its findings to worker 0."""

import collections
import contextlib
from collections.abc import Mapping

from tpucluster._base.text import counted, printable
from tpucluster._bringup.rollcall.meeting import Meeting
from tpucluster._bringup.rollcall.messages import MAX_PROBLEMS, Busy, Hello, Purpose, Release
from tpucluster._bringup.rollcall.naming import RankNames, as_absent
from tpucluster._bringup.rollcall.plan import make_plan
from tpucluster._bringup.rollcall.roster import Roster
from tpucluster._bringup.rollcall.troubles import tell_of_early_failure
from tpucluster._doctor.host import HostFacts
from tpucluster._errors import PortInUseError, TpuClusterError
from tpucluster._host.finding import NO_CLUSTER, ONLY_FOR_GRPC, Finding
from tpucluster._host.packages import installed_version

_BUSY_CHECKS = ("lock", "chips")
_MOST_GROUPS = 4
_TRY_LATER = "Run this again when it has ended, or with another JAX_COORDINATOR_PORT on every host."


def examine_pod(host: HostFacts, local: dict[str, Finding], seconds: float) -> dict[str, Finding]:
    """Meet the other hosts' doctors, and return the findings on the whole pod."""
    if local["cluster"].status != "ok":
        if "detection" in vars(host) and isinstance(host.detection, TpuClusterError):
            tell_of_early_failure(host.resolver, host.detection, Purpose.DOCTOR)
        return {"pod": NO_CLUSTER}
    failed = [f"{name}: {found.message}" for name, found in local.items() if found.status == "fail"]
    # In ASCII, so that JSON's escapes cannot take the message over its size limit.
    problems = tuple(printable(ascii(text)[1:-1], 160) for text in failed[:MAX_PROBLEMS])
    details = {name: installed_version(name) for name in ("jax", "jaxlib")}
    try:
        plan = make_plan(
            host.resolver, seconds, purpose=Purpose.DOCTOR, problems=problems, **details
        )
        if not plan.is_direct:
            return {"pod": ONLY_FOR_GRPC}
        with contextlib.closing(Meeting(plan)) as meeting:
            outcome = meeting.wait()
            meeting.tell_roster(Roster.service_started)
    except PortInUseError:
        outcome = Busy()
    except TpuClusterError as error:
        return {"pod": Finding.of(error)}
    if outcome == Release():
        presence = Finding("ok", f"all {counted(plan.hello.count, 'process')} checked in")
    elif isinstance(outcome, Release | Busy):
        user = f"a job or another program is using {host.coordinator}"
        return {"pod": Finding("unknown", f"no roll call: {user}, and was left alone", _TRY_LATER)}
    else:
        presence = Finding.of(meeting.error_for(outcome))
    attendance = meeting.decision[1]
    return {"pod": presence, **(_summary(attendance, plan.names) if attendance else {})}


def _summary(attendance: Mapping[int, Hello], names: RankNames) -> dict[str, Finding]:
    busy, other, versions = (collections.defaultdict[str, set[int]](set) for _ in range(3))
    for rank, hello in sorted(attendance.items()):
        packages = {"jax": hello.jax, "jaxlib": hello.jaxlib, "libtpu": hello.libtpu}
        versions[", ".join(f"{name} {v or 'none'}" for name, v in packages.items())].add(rank)
        for problem in hello.problems:
            check, _, message = problem.partition(": ")
            (busy[message] if check in _BUSY_CHECKS else other[check]).add(rank)

    def describe(groups: Mapping[str, set[int]]) -> str:
        rarest = sorted(groups.items(), key=lambda group: len(group[1]))[:_MOST_GROUPS]
        return "; ".join(f"{names.list(as_absent(ranks))}: {text}" for text, ranks in rarest)

    findings = {
        "pod-tpu": Finding("ok", "no host reports a busy TPU"),
        "pod-versions": Finding("ok", f"every host has {next(iter(versions))}"),
        "pod-checks": Finding("ok", "no host fails any other check"),
    }
    see_own_report = "Each of those hosts' own report has its fix."
    if busy:
        ranks = set().union(*busy.values())
        everyone = f"busy on {names.list(as_absent(ranks))}. " if len(busy) > _MOST_GROUPS else ""
        message = everyone + describe(busy)
        findings["pod-tpu"] = Finding("fail", message, see_own_report, retryable=True)
    if len(versions) > 1:
        only_libtpu = len({(hello.jax, hello.jaxlib) for hello in attendance.values()}) == 1
        findings["pod-versions"] = Finding(
            "warn" if only_libtpu else "fail",
            f"versions differ. {describe(versions)}",
            "Install the same jax[tpu] on every host.",
        )
    if other:
        findings["pod-checks"] = Finding("fail", f"failed on {describe(other)}", see_own_report)
    return findings
