import json
import os
import subprocess
import sys

import pytest
from children import command
from platforms import gce, gke, megascale

pytestmark = pytest.mark.spawns

HOSTILE = "it's $(touch {0}) `touch {0}`; touch {0} \\"


def without_sources(output):
    return {**json.loads(output), "sources": None}


def shell(script):
    script = f'tpucluster() {{ "$0" -m tpucluster "$@"; }}; eval "$(tpucluster env)"; {script}'
    result = subprocess.run(["sh", "-ec", script, sys.executable], capture_output=True, timeout=60)
    assert result.returncode == 0, result.stderr
    return result.stdout.decode()


@pytest.mark.parametrize(
    ("attributes", "env"),
    [
        (gce(2), {"TPU_WORKER_ID": "0", "TPU_WORKER_HOSTNAMES": "could not be found"}),
        (gce(3, **megascale(1, 2)), {"JAX_COORDINATOR_PORT": "9000"}),
        (gce(3, **megascale(1, 2)), megascale("", "", "")),
        (gce(1, 2, endpoints="a:b:fd00::1,a:b:fd00::2"), {"TPUCLUSTER_NUM_PROCESSES": "3"}),
        (gce(2), {"TPU_PROCESS_BOUNDS": "1,1,1"}),
        (gce(0, 1), {"TPU_PROCESS_ADDRESSES": "a:1,a:2", "CLOUD_TPU_TASK_ID": "1"}),
        ({}, gke(1, **megascale(1, 2))),
    ],
)
@pytest.mark.long
def test_detection_gives_the_same_cluster_with_the_server_down(server, attributes, env):
    server.attributes = attributes
    expected = without_sources(command("detect", "--json", env=env).stdout)
    lines = command("env", "--format", "docker", env=env).stdout.splitlines()
    container = dict(line.split("=", 1) for line in lines)
    container["KUBERNETES_SERVICE_HOST"] = env.get("KUBERNETES_SERVICE_HOST", "")
    down = {"GCE_METADATA_IP": "127.0.0.1:1", "TPUCLUSTER_METADATA_DEADLINE": "0.1"}
    assert (
        without_sources(command("detect", "--json", env={**container, **down}).stdout) == expected
    )
    os.environ.update(env)
    assert (
        without_sources(shell("GCE_METADATA_IP=127.0.0.1:1 tpucluster detect --json")) == expected
    )


def test_libtpus_variables(server):
    shape = {"CHIPS_PER_HOST_BOUNDS": "2,2,1", "TOPOLOGY": "2x2x2", "WRAP": "no", "ALT": "false"}
    server.attributes = gce(1, 2, **shape, **megascale(1, 2), MEGASCALE_PORT="8081")
    assert json.loads(command("env", "--json", env={"TPU_TOPOLOGY": "mine"}).stdout) == {
        "TPU_SKIP_MDS_QUERY": "1",
        "TPU_WORKER_HOSTNAMES": "127.0.1.1,127.0.1.2",
        "TPU_WORKER_ID": "1",
        "TPU_ACCELERATOR_TYPE": "v4-16",
        "TPU_HOST_BOUNDS": "1,1,2",
        "TPU_CHIPS_PER_HOST_BOUNDS": "2,2,1",
        "TPU_TOPOLOGY": "mine",
        "TPU_TOPOLOGY_WRAP": "no",
        "TPU_TOPOLOGY_ALT": "false",
        "MEGASCALE_PORT": "8081",
        **megascale(1, 2),
    }


def test_a_process_keeps_its_own_port_and_chips(server):
    own = {"TPU_PROCESS_PORT": "8477", "TPU_VISIBLE_CHIPS": "1"}
    printed = json.loads(command("env", "--json", env={**gke(1), **own}).stdout)
    assert own.items() <= printed.items()


def test_hostile_text_stays_text(server, tmp_path):
    hostile = HOSTILE.format(tmp_path / "ran")
    server.attributes = gce(0, TOPOLOGY=hostile, **{"MEGASCALE_A.b": "x"})
    assert shell('printf %s "$TPU_TOPOLOGY"') == hostile
    assert not (tmp_path / "ran").exists()


def test_a_variable_that_is_not_text_passes_through(server):
    server.attributes = gce(0)
    os.environ.update(TPU_TOPOLOGY="\udcff", PYTHONIOENCODING="utf-8:strict")
    assert shell('printf %s "$TPU_TOPOLOGY" | od -An -tx1').strip() == "ff"


def test_a_line_break_cannot_add_a_variable_to_an_env_file(server):
    server.attributes = {**gce(0, ACCELERATOR_TYPE=""), "accelerator-type": "v4\nLD_PRELOAD=x"}
    result = command("env", "--format", "docker")
    assert (result.returncode, result.stdout) == (1, "")
    assert "TPU_ACCELERATOR_TYPE" in result.stderr
    assert shell('printf %s "$TPU_ACCELERATOR_TYPE"') == "v4\nLD_PRELOAD=x"
