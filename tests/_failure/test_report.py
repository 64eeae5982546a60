import json
import os
import threading
from pathlib import Path
from unittest import mock

import pytest

from tpucluster import HostConflictError, HostsMissingError
from tpucluster._base.settings import Settings
from tpucluster._failure import publishing
from tpucluster._failure.failure import Failure
from tpucluster._failure.policy import Policy
from tpucluster._failure.policy_variables import policy_of
from tpucluster._failure.report import Report
from tpucluster._host import paths

ERROR = HostsMissingError("cause", "detail", fix="fix", missing_ranks=(3,), missing_hosts=("vm",))
REPORT = Report.of(Failure.of_bring_up(ERROR), Policy())
IN_KUBERNETES = Settings({"KUBERNETES_SERVICE_HOST": "127.0.0.1"})


def publish(settings, error=ERROR):
    policy = policy_of(settings)
    with mock.patch.dict(os.environ, settings.environ):
        publishing.publish(Report.of(Failure.of_bring_up(error), policy), policy)


def test_the_stored_format(tmp_path):
    (tmp_path / "report").write_text("an earlier launch's")
    publish(Settings({"TPUCLUSTER_REPORT": f' "{tmp_path}/report"'}))
    written = json.loads((tmp_path / "report").read_text())
    assert written.pop("time").endswith("Z")
    assert written == {
        "earlier": [],
        "version": 1,
        "error": "HostsMissingError",
        "message": "cause detail",
        "fix": "fix",
        "retryable": True,
        "ranks": [3],
        "hosts": ["vm"],
        "phase": "bring-up",
        "run_id": None,
        "status": None,
        "picture": [],
        "last_computation": None,
    }
    assert os.listdir(tmp_path) == ["report"]


def test_a_relative_path_does_not_follow_the_script_into_another_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = Settings({"TPUCLUSTER_REPORT": "report.json"})
    os.mkdir("run")
    os.chdir("run")
    publish(settings)
    assert list(tmp_path.rglob("*.json")) == [tmp_path / "report.json"]


@pytest.mark.parametrize("name", ["no/folder", ".", "pipe"])
def test_a_report_that_cannot_be_written_only_warns(tmp_path, name, caplog):
    os.mkfifo(tmp_path / "pipe")
    publish(Settings({"TPUCLUSTER_REPORT": str(tmp_path / name)}))
    assert "cannot write the report" in caplog.text
    assert os.listdir(tmp_path) == ["pipe"]


def test_the_termination_log_is_written_only_if_it_is_there_and_empty():
    log = paths.TERMINATION_LOG
    publish(IN_KUBERNETES)
    assert not log.exists()
    log.write_text("the user's own")
    publish(IN_KUBERNETES)
    assert log.read_text() == "the user's own"
    log.write_text("")
    publish(Settings({}))
    assert log.read_text() == ""
    publish(IN_KUBERNETES, HostsMissingError("\u00e9" * 5000))
    assert log.read_text().startswith("HostsMissingError: \u00e9")
    assert log.stat().st_size <= 4096
    publishing.retract()
    assert log.read_text() == ""


def test_a_rank_that_is_claimed_twice_is_listed_once():
    error = HostConflictError("cause", ranks=(1, 1), hosts=("a", "b"))
    found = Failure.of_bring_up(error)
    assert (found.ranks, found.hosts) == ((1,), ("a", "b"))


@pytest.mark.parametrize(
    ("step", "hanging"),
    [
        (lambda policy: publishing.publish(REPORT, policy), "write_bytes"),
        (publishing.was_written_by_another, "stat"),
        (lambda _: publishing.retract(), "read_bytes"),
    ],
    ids=["publish", "look", "retract"],
)
def test_a_file_system_that_hangs_holds_nobody_up(tmp_path, monkeypatch, step, hanging):
    policy = Policy(report_path=str(tmp_path / "report"))
    publishing.publish(REPORT, policy)
    is_over, has_given_up = threading.Event(), threading.Event()

    def hang(*_, **__):
        if not is_over.wait(30):
            has_given_up.set()
        raise OSError

    with monkeypatch.context() as patch:
        patch.setattr(publishing, "_FILE_SECONDS", 0.1)
        patch.setattr(publishing, "warn", print)
        patch.setattr(Path, hanging, hang)
        step(policy)
    is_over.set()
    assert not has_given_up.is_set()
