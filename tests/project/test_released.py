"""Hosts of the released commit and of the working tree, in one pod."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from children import command
from hosts import assert_connected, finish, ready, wait_for_roll_call
from platforms import gce, megascale

from tpucluster.testing import Pod

pytestmark = pytest.mark.spawns

RELEASED = "788cf7a"
WHICH = "import jax, tpucluster; print(tpucluster.__file__); jax.distributed.initialize()"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    for words in (
        ["git", "archive", "--output", folder / "src.tar", RELEASED, "src"],
        ["tar", "-xf", folder / "src.tar", "-C", folder],
    ):
        subprocess.run(words, cwd=Path(__file__).parents[2], check=True, timeout=60)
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


@pytest.mark.parametrize("env", [{}, {"TPU_PROCESS_BOUNDS": "1,1,1"}])
def test_variables_that_the_release_printed_give_its_cluster(released, server, env):
    server.attributes = gce(2) if env else gce(2, **megascale(1, 2))
    old = {**env, "PYTHONPATH": released + os.pathsep + os.environ["PYTHONPATH"]}
    stored, before = (
        json.loads(command(name, "--json", env=old).stdout) for name in ("env", "detect")
    )
    now = command("detect", "--json", env=stored)
    assert ({**json.loads(now.stdout), "sources": None}, now.stderr) == (
        {**before, "sources": None},
        "",
    )


def test_a_launch_with_an_id_comes_up_over_a_released_process_0(released):
    with Pod(2) as pod:
        old = pod.start(0, env={"PYTHONPATH": released + os.pathsep + os.environ["PYTHONPATH"]})
        wait_for_roll_call(pod)
        assert_connected(finish(*ready(pod, 0, 1, env={"TPUCLUSTER_RUN_ID": "new"})))
        assert old.wait().error_type == "HostConflictError"
