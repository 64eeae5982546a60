"""The faults of `tpucluster simulate` that come once the job runs."""

import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tpucluster._base.deadline import Deadline
from tpucluster._base.text import printable
from tpucluster._cli.status import as_text
from tpucluster._watch.status import ask_local_jobs, compare_programs
from tpucluster.testing import Host, Pod, _mishaps
from tpucluster.testing._host import has_ended

_STALL_WARN = 3
JOB_FAULTS = {
    "raise": "raises an exception",
    "exit": "calls sys.exit(37)",
    "kill": "is killed",
    "stall": f"never reaches the next collective (TPUCLUSTER_STALL_WARN is {_STALL_WARN} here)",
    "restart": "is killed, under `tpucluster run --max-restarts 1` and TPUCLUSTER_EXIT_AFTER=0",
    "program": "compiles a program for other shapes, and the script raises the chips' halt itself",
    "stale": "has an older train.py",
    "backend": "cannot start its TPU backend (a function stands in for libtpu)",
}
_RUN_PYTHON = "import subprocess, sys; sys.exit(subprocess.call([sys.executable, *sys.argv[1:]]))"
_STARTUP = 600.0  # seconds; the hosts' own time limit ends this wait sooner.


def show_job_fault(pod: Pod, fault: str, culprit: int, seconds: float) -> int:
    """Watch the other hosts for ``seconds`` after the fault, and print what they learn of it."""
    with tempfile.TemporaryDirectory() as folder, pod:
        script = str(shutil.copy(_mishaps.__file__, Path(folder, "train.py")))
        if fault == "restart":
            return _show_restart(pod, [script, fault, str(culprit)])
        env = {"TPUCLUSTER_WATCH": "1"}
        if fault == "stall":
            env["TPUCLUSTER_STALL_WARN"] = str(_STALL_WARN)
        scripts = [script] * pod.size
        if fault == "stale":
            scripts[culprit] = _older_copy(script)
        hosts = [
            pod.start(n, [each, fault, str(culprit)], env=env) for n, each in enumerate(scripts)
        ]
        victim = hosts[culprit]
        Deadline(_STARTUP).wait_until(lambda: _mishaps.GO in victim.output or has_ended(victim))
        if _mishaps.GO not in victim.output:
            print(f"{printable(victim.output[-2000:], 2500)}\n\nFAILED: the pod did not come up.")
            return 1
        others = [host for host in hosts if host is not victim]
        patience = Deadline(seconds + _STALL_WARN if fault == "stall" else seconds)
        verdict = _wait_for_news(others, patience, " launched " * (fault == "program"))
        for number, host in enumerate(hosts):
            for line in _said(host) or ([] if host is victim else ["(nothing about it)"]):
                print(f"[host {number}] {printable(line, 1000)}")
        print(f"\n$ tpucluster status\n{_status(pod)}\n")
        print(verdict)
    return 1


def _older_copy(script: str) -> str:
    copy = Path(script).parent / "older" / Path(script).name
    copy.parent.mkdir()
    copy.write_text(f"{Path(script).read_text()}LEARNING_RATE = 0.1\n")
    return str(copy)


def _show_restart(pod: Pod, script: list[str]) -> int:
    supervised = ["-u", "-m", "tpucluster", "run", "--max-restarts", "1", *script]
    env = {"TPUCLUSTER_EXIT_AFTER": "0"}
    hosts = [pod.start(n, ["-c", _RUN_PYTHON, *supervised], env=env) for n in range(pod.size)]
    recovered = sum(host.wait().returncode == 0 for host in hosts)
    for number, host in enumerate(hosts):
        for line in _said(host):
            print(f"[host {number}] {printable(line, 1000)}")
    verdict = "OK" if recovered == pod.size else "FAILED"
    print(f"\n{verdict}: {recovered} of {pod.size} hosts started again and finished.")
    return int(recovered < pod.size)


def _said(host: Host) -> list[str]:
    return re.findall(r"^(tpucluster: .*)\n", host.output, re.MULTILINE)


def _status(pod: Pod) -> str:
    answers = ask_local_jobs(is_brief=True)
    ours = [each for each in answers if each.job.coordinator_address.endswith(f":{pod.port}")]
    if not ours:
        return "no job answers"
    ours[0].programs = compare_programs(ours[0])
    return as_text(ours[0]).rstrip()


def _wait_for_news(others: Sequence[Host], patience: Deadline, words: str) -> str:
    def has_news(host: Host) -> bool:
        return any(words in line for line in _said(host))

    if patience.wait_until(lambda: all(map(has_news, others))):
        return f"Every other host had named the fault {patience.elapsed():.2f} s after it came."
    waited = patience.elapsed()
    running = sum(not has_ended(host) for host in others)
    return f"After {waited:.0f} s, {running} of {len(others)} other hosts still wait in silence."
