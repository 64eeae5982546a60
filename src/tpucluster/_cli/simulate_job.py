"""tpucluster simulate, for the faults that come after the pod is up."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from tpucluster._values.deadline import Deadline
from tpucluster._values.text import printable
from tpucluster._watch.status import ask_local_jobs
from tpucluster._watch.wording import describe_rows
from tpucluster.testing import Host, Pod, _mishaps
from tpucluster.testing._host import has_ended

JOB_FAULTS = {
    "raise": "raises an exception",
    "exit": "calls sys.exit(37)",
    "kill": "is killed",
    "stall": "never reaches the next collective",
    "backend": "cannot start its TPU backend (a function stands in for libtpu)",
}
_POLL = 0.01
_STALL_SECONDS = 1.0
_STARTUP_SECONDS = 600.0  # The hosts' own time limit ends this wait sooner.


def show_job_fault(pod: Pod, fault: str, culprit: int, seconds: float) -> int:
    """Watch the other hosts for ``seconds`` after the fault, and print what they learn of it."""
    with tempfile.TemporaryDirectory() as folder, pod:
        script = shutil.copy(_mishaps.__file__, Path(folder, "train.py"))
        hosts = [pod.start(number, [script, fault, str(culprit)]) for number in range(pod.size)]
        victim = hosts[culprit]
        _wait(lambda: _mishaps.GO in victim.output or has_ended(victim), _STARTUP_SECONDS)
        if _mishaps.GO not in victim.output:
            print(f"{printable(victim.output[-2000:], 2500)}\n\nFAILED: the pod did not come up.")
            return 1
        others = [host for host in hosts if host is not victim]
        waited = _wait(
            lambda: all(map(_said, others)), _STALL_SECONDS if fault == "stall" else seconds
        )
        for number, host in enumerate(hosts):
            for line in _said(host) or ([] if host is victim else ["(nothing about it)"]):
                print(f"[host {number}] {printable(line, 1000)}")
        print(f"\n$ tpucluster status\n{_status(pod)}\n")
        print(f"FAILED: {_verdict(others, waited)}")
    return 1


def _wait(condition: Callable[[], bool], seconds: float) -> float:
    deadline = Deadline(seconds)
    while not condition() and not deadline.expired():
        deadline.sleep(_POLL)
    return deadline.elapsed()


def _said(host: Host) -> list[str]:
    return [line for line in host.output.splitlines() if line.startswith("tpucluster: ")]


def _status(pod: Pod) -> str:
    ours = [
        each for each in ask_local_jobs() if each.job.coordinator_address.endswith(f":{pod.port}")
    ]
    return describe_rows(ours[0].rows) if ours else "no job answers"


def _verdict(others: Sequence[Host], waited: float) -> str:
    if all(map(_said, others)):
        return f"the other hosts had all named the cause after {waited:.2f} s."
    running = sum(not has_ended(host) for host in others)
    return f"after {waited:.0f} s, {running} of {len(others)} other hosts still wait in silence."
