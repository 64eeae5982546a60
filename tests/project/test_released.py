"""Hosts of the released commit and of the working tree, in one pod."""

import os
import subprocess
from pathlib import Path

import pytest

from tpucluster.testing import Pod

pytestmark = pytest.mark.spawns

RELEASED = "788cf7a"
WHICH = "import jax, tpucluster; print(tpucluster.__file__); jax.distributed.initialize()"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    for command in (
        ["git", "archive", "--output", folder / "src.tar", RELEASED, "src"],
        ["tar", "-xf", folder / "src.tar", "-C", folder],
    ):
        subprocess.run(command, cwd=Path(__file__).parents[2], check=True, timeout=60)
    return str(folder / "src")


def run_mixed(pod, released, old):
    path = {"PYTHONPATH": released + os.pathsep + os.environ["PYTHONPATH"]}
    hosts = [pod.start(n, ["-c", WHICH], env=path if n == old else {}, hold=True) for n in (0, 1)]
    for step in ("wait_until_ready", "release", "wait"):
        results = [getattr(host, step)() for host in hosts]
    assert [released in result.output for result in results] == [old == 0, old == 1]
    return results


@pytest.mark.parametrize("old", [0, 1])
def test_they_form_one_pod_and_end_quietly(released, old):
    with Pod(2) as pod:
        results = run_mixed(pod, released, old)
    assert [(result.process_id, result.returncode) for result in results] == [(0, 0), (1, 0)]
    assert not any("tpucluster:" in result.output for result in results), results


@pytest.mark.parametrize("old", [0, 1])
def test_they_name_a_missing_host_to_each_other(released, old):
    with Pod(3, timeout=2) as pod:
        results = run_mixed(pod, released, old)
    for result in results:
        assert result.error_type == "HostsMissingError"
        assert "Missing: worker 2 (127.0.1.3)\n" in result.error
