"""How a process ends when its bring-up has failed."""

import json

import pytest
from children import PROGRAMS, python
from hosts import finish, ready

from tpucluster.testing import Pod

pytestmark = pytest.mark.spawns

END = PROGRAMS / "end.py"


@pytest.mark.parametrize(
    ("ending", "env", "status"),
    [
        pytest.param("plain", {}, 42, marks=pytest.mark.jax),
        ("replaced_hook", {}, 42),
        ("own_error", {}, 1),
        ("second_try", {}, 0),
        ("plain", {"TPUCLUSTER_RETRY_STATUS": ""}, 1),
        ("plain", {"TPUCLUSTER_WATCH": "maybe", "TPUCLUSTER_ROLL_CALL": "0"}, 1),
    ],
)
def test_the_status_and_the_report(ending, env, status, tmp_path):
    report = tmp_path / "report.json"
    asked = {"TPUCLUSTER_RETRY_STATUS": "42", "TPUCLUSTER_REPORT": str(report), **env}
    with Pod(2, environment="gke", env={"TPUCLUSTER_TIMEOUT": "1", **asked}) as pod:
        result = python(END, ending, env=pod.environ(0))
    assert result.returncode == status, result.stderr
    assert "exit handler ran" in result.stdout
    assert report.exists() == bool(status)
    if status == 42:
        written = json.loads(report.read_text())
        assert written["status"] == 42
        assert (written["ranks"], written["hosts"], written["phase"]) == (
            [1],
            ["127.0.1.2"],
            "bring-up",
        )


@pytest.mark.parametrize(
    ("ending", "env", "status", "is_reported"),
    [
        ("uncaught", {}, 42, True),
        ("uncaught", {"TPUCLUSTER_RETRY_STATUS": ""}, 1, True),
        ("uncaught", {"TPUCLUSTER_RETRY_STATUS": "soon"}, 1, True),
        ("uncaught", {"TPUCLUSTER_DISABLE": "1"}, 1, False),
        ("caught", {}, 0, False),
        ("own_error", {}, 1, False),
    ],
)
def test_an_error_from_detect_counts_if_it_ends_the_process(
    ending, env, status, is_reported, tmp_path
):
    report = tmp_path / "report.json"
    down = {"JAX_FORCE_TPU_INIT": "1", "TPUCLUSTER_METADATA_DEADLINE": "0.05"}
    asked = {"TPUCLUSTER_RETRY_STATUS": "42", "TPUCLUSTER_REPORT": str(report), **env}
    result = python(PROGRAMS / "detect_and_end.py", ending, env={**down, **asked})
    assert (result.returncode, report.exists()) == (status, is_reported), result.stderr
    assert ("tpucluster.MetadataError" in result.stderr) == (ending == "uncaught")
    if is_reported:
        assert json.loads(report.read_text())["error"] == "MetadataError"


def test_another_hosts_bad_setting_makes_the_wait_for_it_final():
    with Pod(2, timeout=2, env={"TPUCLUSTER_RETRY_STATUS": "42"}) as pod:
        hosts = ready(pod, 0) + ready(pod, 1, env={"TPUCLUSTER_EXIT_AFTER": "soon"})
        results = finish(*hosts)
    outcomes = [(result.error_type, result.returncode) for result in results]
    assert outcomes == [("HostsMissingError", 1), ("ConfigurationError", 1)]
