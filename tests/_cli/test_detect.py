import json

import pytest
from children import command
from platforms import gce, gke

from tpucluster.testing import Fault

pytestmark = pytest.mark.spawns


def test_the_detect_command(server):
    server.attributes = gce(5, 8)
    report = json.loads(command("detect", "--json").stdout)
    assert (report["environment"], report["process_id"], report["num_processes"]) == ("gce", 5, 8)
    assert report["coordinator_address"].startswith("127.0.1.1:")
    assert report["sources"]["process_id"] == "metadata agent-worker-number"
    assert "127.0.1.1, ... 6 more, 127.0.1.8" in command("detect").stdout


@pytest.mark.parametrize("name", ["detect", "env"])
def test_commands_print_errors_without_a_traceback(server, name):
    result = command(name, env=gke("\x1b[2J"))
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith(r"tpucluster: TPU_WORKER_ID is '\x1b[2J'")


@pytest.mark.parametrize("name", ["detect", "env"])
def test_a_failure_as_json_and_as_a_status(server, name, tmp_path):
    server.set_fault(Fault(503))
    env = {"TPUCLUSTER_METADATA_DEADLINE": "0.1", "TPUCLUSTER_REPORT": str(tmp_path / "report")}
    assert command(name, env=env).returncode == 1
    env["TPUCLUSTER_RETRY_STATUS"] = "42"
    result = command(name, "--json", env=env)
    report = json.loads(result.stdout)
    assert (result.returncode, report["error"], report["retryable"]) == (42, "MetadataError", True)
    assert json.loads((tmp_path / "report").read_text()) == report
    assert command(name, env={**env, **gke(9)}).returncode == 1


def test_a_malformed_retry_status_does_not_hide_the_failure(server):
    server.set_fault(Fault(503))
    env = {"TPUCLUSTER_METADATA_DEADLINE": "0.1", "TPUCLUSTER_RETRY_STATUS": "soon"}
    result = command("detect", "--json", env=env)
    assert (result.returncode, json.loads(result.stdout)["error"]) == (1, "MetadataError")
    assert "HTTP 503" in result.stderr
    assert "TPUCLUSTER_RETRY_STATUS is 'soon'" in result.stderr
