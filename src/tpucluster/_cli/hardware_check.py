"""tpucluster hardware-check: running the steps, and writing the file that the user can send."""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tpucluster import __version__
from tpucluster._base.settings import Settings
from tpucluster._base.text import counted, quoted
from tpucluster._cli.hardware import script, steps
from tpucluster._cli.hardware.redaction import redacted
from tpucluster._detect.cluster import Cluster
from tpucluster._detect.libtpu_env import libtpu_variables
from tpucluster._detect.resolver import Resolver
from tpucluster._doctor.holders import SUPERVISION, find_holdings
from tpucluster._errors import ConfigurationError
from tpucluster._host.packages import LIBTPU_PACKAGES, installed_version

_UNEXPECTED = "NOT AS EXPECTED"
_DOCTOR_SECONDS = 120


def hardware_check(options: argparse.Namespace) -> int:
    with Resolver(Settings()) as resolver:
        resolver.require_tpu()
        cluster = resolver.cluster()
        variables = libtpu_variables(resolver)
    _require_idle_pod(cluster)
    path = Path(options.output).expanduser().absolute()
    try:
        file = path.open("w")
    except OSError as error:
        cause = f"--output {quoted(str(path))} cannot be written: {error.strerror}."
        raise ConfigurationError(cause, fix="Give another path.") from None
    is_all_well = True
    with file:
        for part in _parts(cluster, variables):
            is_all_well &= _UNEXPECTED not in part
            for stream in (file, sys.stdout):
                print(redacted(part, cluster.hosts, os.environ), file=stream, flush=True)
    print(f"This is in {path}. Please read worker 0's, and send it.")
    return int(not is_all_well)


def _require_idle_pod(cluster: Cluster) -> None:
    if cluster.num_processes < 2:
        raise ConfigurationError(
            "The check needs two hosts or more, and this is a job of one.", fix="Run it on a pod."
        )
    for holder in find_holdings().holders:
        if holder.held != [SUPERVISION]:  # That may be this command's own.
            raise ConfigurationError(
                f"The check needs an idle pod, and there is {holder}.",
                fix="Wait for that job, or end it with `tpucluster stop`.",
            )


def _parts(cluster: Cluster, variables: dict[str, str]) -> Iterator[str]:
    """The file's paragraphs, each as soon as it is known."""
    libtpu = installed_version(*LIBTPU_PACKAGES) or "(none)"
    yield (
        f"tpucluster {__version__}, JAX {installed_version('jax')}, libtpu {libtpu}, "
        f"Python {platform.python_version()}\n"
        f"{variables.get('TPU_ACCELERATOR_TYPE', 'Unknown type')} on {cluster.environment}, "
        f"{counted(cluster.num_slices or 1, 'slice')}, "
        f"process {cluster.process_id} of {cluster.num_processes}\n"
    )
    yield _paragraph("doctor", "detection and the network", _ask_doctor())
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(script.__file__, Path(folder, "check.py"))
        for step in steps.STEPS:
            if step.name != "missing" or cluster.process_id == 0:
                more = variables if step.name == "no-metadata" else {}
                yield _paragraph(step.name, step.purpose, steps.run_step(step, Path(folder), more))


def _ask_doctor() -> steps.StepResult:
    """Only each check's status is kept, since its message may quote a setting."""
    doctor = [sys.executable, "-m", "tpucluster", "doctor", "--pod", "--json"]
    result = subprocess.run(doctor, capture_output=True, timeout=_DOCTOR_SECONDS)
    checks = json.loads(result.stdout)["checks"]
    line = ", ".join(f"{check['id']}: {check['status']}" for check in checks)
    return steps.StepResult(result.returncode == 0, [line])


def _paragraph(name: str, purpose: str, result: steps.StepResult) -> str:
    verdict = "as expected" if result.is_as_expected else _UNEXPECTED
    return "\n  ".join([f"== {name} ({purpose}): {verdict}", *result.lines]) + "\n"
