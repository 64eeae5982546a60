"""What earlier releases stored, and a pod that mixes releases."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from children import command
from hosts import assert_connected, finish, ready
from platforms import gce, megascale

from tpucluster._failure.report import Report
from tpucluster.testing import Pod

pytestmark = [pytest.mark.long, pytest.mark.spawns]

RELEASES = ["788cf7a", "468fd4a", "af5694f", "7979b7d"]  # The first has no report.


def only(*releases):
    return pytest.mark.parametrize("released", releases, indirect=True)


@pytest.fixture(scope="module", params=RELEASES)
def released(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    for words in (
        ["git", "archive", "--output", folder / "src.tar", request.param, "src"],
        ["tar", "-xf", folder / "src.tar", "-C", folder],
    ):
        subprocess.run(words, cwd=Path(__file__).parents[2], check=True, timeout=60)
    return str(folder / "src")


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


@only(*RELEASES[1:])
def test_a_stored_report_keeps_its_fields(released):
    down = {"JAX_FORCE_TPU_INIT": "1", "TPU_SKIP_MDS_QUERY": "1"}
    old = {**down, "PYTHONPATH": f"{released}:{os.environ['PYTHONPATH']}"}
    stored, new = (json.loads(command("detect", "--json", env=env).stdout) for env in (old, down))
    added = {"run_id": None, "status": None, "picture": [], "last_computation": None, "earlier": []}
    assert json.loads(Report(**stored).to_json()) == {**added, **stored}
    assert {**stored, "time": ""}.items() <= {**new, "time": ""}.items()


def start_mixed(pod, released, old, **env):
    path = {"PYTHONPATH": released + os.pathsep + os.environ["PYTHONPATH"]}
    return [ready(pod, n, env={**env, **(path if n == old else {})})[0] for n in (0, 1)]


@only(RELEASES[-1])
@pytest.mark.parametrize("old", [0, 1])
def test_a_mixed_pod_connects_through_jax_alone(released, old):
    with Pod(2) as pod:
        results = finish(*start_mixed(pod, released, old))
    assert_connected(results, warned=True)
    assert "another release" in results[1 - old].output


@only(RELEASES[-1])
@pytest.mark.parametrize("old", [0, 1])
def test_with_a_run_id_it_names_the_other_release(released, old):
    with Pod(2, timeout=3) as pod:
        results = finish(*start_mixed(pod, released, old, TPUCLUSTER_RUN_ID="one"))
    assert re.search("(runs|ran) another release of tpucluster", results[1 - old].error)
    assert "Install the same release on every host." in results[1 - old].error
