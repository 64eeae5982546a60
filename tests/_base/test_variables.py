"""Malformed and misspelt variables of tpucluster's own."""

import pytest
from children import PROGRAMS

from harness.jobs import Job
from tpucluster import ConfigurationError
from tpucluster._base import variables
from tpucluster._base.settings import Settings, parse_seconds


@pytest.mark.parametrize(
    ("name", "nearest"),
    [
        ("TPUCLUSTER_STAL_EXIT", "TPUCLUSTER_STALL_EXIT"),
        ("TPUCLUSTER_EXITAFTER", "TPUCLUSTER_EXIT_AFTER"),
        ("tpucluster_run_id", "TPUCLUSTER_RUN_ID"),
        ("TPU_CLUSTER_REPORT", "TPUCLUSTER_REPORT"),
        ("TPUCLUSTER_NUM_PROCESS", "TPUCLUSTER_NUM_PROCESSES"),
    ],
)
def test_a_misspelt_name_gets_the_nearest(name, nearest):
    ((found, problem),) = variables.misspelt(Settings({name: "1"}))
    assert (found, problem.fix) == (name, f"The nearest name is {nearest}.")


def test_other_peoples_variables_are_left_alone():
    theirs = ["TPU_CLUSTER_NAME", "TPUCLUSTER_SERVICE_HOST", "TPUCLUSTER_HEAD_PORT_80_TCP_ADDR"]
    assert not list(variables.misspelt(Settings(dict.fromkeys([*theirs, *variables.NAMES], "1"))))


def test_one_error_names_every_malformed_variable():
    settings = Settings({"TPUCLUSTER_EXIT_AFTER": "soon", "TPUCLUSTER_RETRY_ON": "Time-out"})
    error = str(pytest.raises(ConfigurationError, variables.require_well_formed, settings).value)
    assert "TPUCLUSTER_EXIT_AFTER is 'soon'" in error
    assert "TPUCLUSTER_RETRY_ON is 'Time-out'" in error


@pytest.mark.parametrize("text", ["A,b.C", " A, b.C, ", "A b.C", "(A, b.C)", '["A", "b.C"]'])
def test_class_names_as_people_type_them(text):
    assert Settings({"TPUCLUSTER_RETRY_ON": text}).retry_on == ("A", "b.C")


@pytest.mark.spawns
def test_without_initialize_each_is_named_and_the_others_stay_in_effect():
    wrong = {"TPUCLUSTER_STALL_WARN": "x", "TPUCLUSTER_TIMEOUT": "y", "TPUCLUSTER_REPROT": "z"}
    with Job(2, TPUCLUSTER_EXIT_AFTER="0", **wrong) as job:
        for host in job.start_all(PROGRAMS / "unconnected.py", "raises_at_once"):
            assert host.wait() == 1, host
            assert [host.output.count(name) for name in wrong] == [1, 1, 1]
            assert "The nearest name is TPUCLUSTER_REPORT." in host.output


@pytest.mark.spawns
def test_a_bring_up_goes_on_beside_a_misspelt_name():
    with Job(1, TPUCLUSTER_STALL_EXITS="5") as job:
        host = job.start(0, PROGRAMS / "advised.py", "trains")
        assert host.wait() == 0
        assert "The nearest name is TPUCLUSTER_STALL_EXIT." in host.output


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        *[("90", 90), ("90s", 90), ("1.5m", 90), ("30min", 1800), ("2h", 7200), ("1e3s", 1000)],
        *[("1h30m", 5400), (" 2 Hours ", 7200), ("'.5 min'", 30), ("1h 5s", 3605)],
    ],
)
def test_times(text, seconds):
    settings = Settings({"TPUCLUSTER_STALL_EXIT": text, "TPUCLUSTER_TIMEOUT": text})
    assert (settings.stall_exit, settings.timeout) == (seconds, seconds)


@pytest.mark.parametrize(
    "text", ["500ms", "-1m", "1h30", "m", "2d", "1,5m", "0m", "9" * 1000 + "x"]
)
def test_what_is_no_time(text):
    with pytest.raises(ValueError, match="not a positive time"):
        parse_seconds(text)
