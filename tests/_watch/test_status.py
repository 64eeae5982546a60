import os

import pytest
from problems import plan_for

from tpucluster._cli import main
from tpucluster._net import local_names
from tpucluster._rollcall.meeting import Meeting
from tpucluster._settings import Settings
from tpucluster._watch import status
from tpucluster._watch.timing import Limits
from tpucluster._watch.watcher import Watcher


def test_with_no_job_it_says_so(monkeypatch, capsys):
    monkeypatch.setattr(local_names, "in_use", lambda _: {})
    monkeypatch.setattr("sys.argv", ["tpucluster", "status", "--json"])
    assert main() == 1
    output, errors = capsys.readouterr()
    assert (output, "no job" in errors) == ('{"jobs": []}\n', True)


@pytest.mark.parametrize(("caller", "is_answered"), [(0, True), (1000, True), (1001, False)])
def test_only_the_jobs_own_user_and_root_are_answered(monkeypatch, caller, is_answered):
    plan = plan_for(0, 1, token=os.urandom(4).hex())
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr(local_names, "other_end", lambda _: local_names.Caller(1, caller))
    watcher = Watcher(Meeting(plan), Settings({}), Limits())
    watcher.start()
    watcher.released()
    with local_names.connect(status.name_for(plan)) as connection:
        connection.settimeout(10)
        assert bool(connection.recv(1)) == is_answered
    watcher.stop()


def test_a_fault_in_the_watch_is_logged_once_and_goes_no_further(monkeypatch, caplog):
    watcher = Watcher(Meeting(plan_for(0, 1, token=os.urandom(4).hex())), Settings({}), Limits())
    watcher.start()
    for _ in range(2):
        watcher.post(lambda: 1 / 0)
    watcher.wait_for_first_failure()
    watcher.stop()
    assert caplog.text.count("the watch broke down") == 1
