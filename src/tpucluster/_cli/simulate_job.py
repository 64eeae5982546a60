"""tpucluster simulate, for the faults that come after the pod is up."""

import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from tpucluster._cli.status import as_text
from tpucluster._values.deadline import Deadline
from tpucluster._values.text import printable
from tpucluster._watch.status import ask_local_jobs
from tpucluster.testing import Host, Pod, _mishaps
from tpucluster.testing._host import has_ended

_STALL_WARN = 3
JOB_FAULTS = {
    "raise": "raises an exception",
    "exit": "calls sys.exit(37)",
    "kill": "is killed",
    "stall": f"never reaches the next collective (TPUCLUSTER_STALL_WARN is {_STALL_WARN} here)",
    "backend": "cannot start its TPU backend (a function stands in for libtpu)",
}
_POLL = 0.01
_STARTUP_SECONDS = 600.0  # The hosts' own time limit ends this wait sooner.


def show_job_fault(pod: Pod, fault: str, culprit: int, seconds: float) -> int:
    """Watch the other hosts for ``seconds`` after the fault, and print what they learn of it."""
    with tempfile.TemporaryDirectory() as folder, pod:
        script = shutil.copy(_mishaps.__file__, Path(folder, "train.py"))
        env = {"TPUCLUSTER_STALL_WARN": str(_STALL_WARN)} if fault == "stall" else {}
        hosts = [
            pod.start(number, [script, fault, str(culprit)], env=env) for number in range(pod.size)
        ]
        victim = hosts[culprit]
        _wait(lambda: _mishaps.GO in victim.output or has_ended(victim), _STARTUP_SECONDS)
        if _mishaps.GO not in victim.output:
            print(f"{printable(victim.output[-2000:], 2500)}\n\nFAILED: the pod did not come up.")
            return 1
        others = [host for host in hosts if host is not victim]
        waited = _wait(lambda: all(map(_said, others)), seconds + _STALL_WARN * (fault == "stall"))
        for number, host in enumerate(hosts):
            for line in _said(host) or ([] if host is victim else ["(nothing about it)"]):
                print(f"[host {number}] {printable(line, 1000)}")
        print(f"\n$ tpucluster status\n{_status(pod)}\n")
        print(_verdict(others, waited))
    return 1


def _wait(condition: Callable[[], bool], seconds: float) -> float:
    deadline = Deadline(seconds)
    while not condition() and not deadline.expired():
        deadline.sleep(_POLL)
    return deadline.elapsed()


def _said(host: Host) -> list[str]:
    """A remark on a stall goes on in indented lines."""
    return "".join(
        re.findall(
            r"^tpucluster: .*\n(?:(?:  \w.*: |    (?:Its|Their|On) ).*\n)*", host.output, re.M
        )
    ).splitlines()


def _status(pod: Pod) -> str:
    ours = [
        each
        for each in ask_local_jobs(is_brief=True)
        if each.job.coordinator_address.endswith(f":{pod.port}")
    ]
    return as_text(ours[0]).rstrip() if ours else "no job answers"


def _verdict(others: Sequence[Host], waited: float) -> str:
    if all(map(_said, others)):
        return f"Every other host had named the fault {waited:.2f} s after it came."
    running = sum(not has_ended(host) for host in others)
    return f"After {waited:.0f} s, {running} of {len(others)} other hosts still wait in silence."
