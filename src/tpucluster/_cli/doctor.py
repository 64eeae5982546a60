"""tpucluster doctor: running the checks and printing them."""

import argparse
import json
import os
import socket
import sys
from collections.abc import Mapping

from tpucluster._base.settings import Settings
from tpucluster._base.text import printable
from tpucluster._doctor.checks import examine
from tpucluster._doctor.host import HostFacts
from tpucluster._failure.policy_variables import policy_of
from tpucluster._host.finding import Finding

_COLOURS = {"ok": 32, "warn": 33, "fail": 31, "unknown": 35, "skip": 2}
_LONGEST_TEXT = 1500


def doctor(options: argparse.Namespace) -> int:
    host = HostFacts(Settings())
    findings = examine(host)
    # A check that ran out of time may still be detecting.
    cluster = host.cluster if findings["cluster"].status == "ok" else None
    if options.pod:
        from tpucluster._doctor.pod import examine_pod  # The roll call is slow to import.

        findings.update(examine_pod(host, findings, options.timeout))
    if options.json:
        checks = [
            {"id": name, "status": found.status, "message": found.message, "fix": found.fix}
            for name, found in findings.items()
        ]
        print(json.dumps({"checks": checks}))
    else:
        label = printable(socket.gethostname().partition(".")[0], 40)
        if cluster is not None:
            label += f" #{cluster.process_id:<{len(str(cluster.num_processes - 1))}}"
        is_brief = options.pod and cluster is not None and cluster.process_id != 0
        own = {n: f for n, f in findings.items() if n == "pod" or f.status in ("warn", "fail")}
        shown = own if is_brief else findings
        sys.stdout.write(_report(label, shown))  # One write, so that other hosts' do not cut in.
    failed = [found for found in findings.values() if found.status == "fail"]
    is_retryable = all(found.retryable for found in failed)
    return policy_of(host.settings).exit_status(1, retryable=is_retryable) if failed else 0


def _report(label: str, findings: Mapping[str, Finding]) -> str:
    """The findings as lines. Each names its host, because a pod's output arrives interleaved."""
    has_colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    width = max(map(len, findings))
    lines = []
    for name, found in findings.items():
        status = found.status.ljust(max(map(len, _COLOURS)))
        padding = " " * len(status)
        if has_colour and os.environ.get("TERM") != "dumb":
            status = f"\033[{_COLOURS[found.status]}m{status}\033[0m"
        message = printable(found.message, _LONGEST_TEXT)
        lines.append(f"[{label}] {status} {name:{width}}  {message}")
        if found.fix:
            fix = printable(found.fix, _LONGEST_TEXT)
            lines.append(f"[{label}] {padding} {name:{width}}  fix: {fix}")
    return "".join(f"{line}\n" for line in lines)
