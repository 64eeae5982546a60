import os
import threading
from unittest import mock

import pytest
from problems import plan_for

from tpucluster._cli import main
from tpucluster._net import local_names
from tpucluster._rollcall.meeting import Meeting
from tpucluster._settings import Settings
from tpucluster._watch import messages, status, timing
from tpucluster._watch.status_server import StatusServer
from tpucluster._watch.surveys import Result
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


def test_the_command_waits_longer_for_a_large_job(monkeypatch):
    plan = plan_for(0, 20_000, token=os.urandom(4).hex(), port=2)
    name, row = status.name_for(plan), messages.Row(0, "process 0", messages.RUNNING)
    monkeypatch.setattr(local_names, "in_use", lambda _: {1: name})
    monkeypatch.setattr(Watcher, "_ask_for_rows", lambda *_: None)
    watcher = Watcher(Meeting(plan), Settings({}), Limits())
    watcher.start()
    watcher.released()
    answer = [lambda: watcher._status.answer(Result([row], {}))]
    late = threading.Timer(timing.status(1) + 0.5, watcher.post, answer)
    late.start()
    answers = status.ask_local_jobs(is_brief=False)
    late.join()
    watcher.stop()
    assert [each.rows for each in answers] == [[row]]


@pytest.mark.parametrize(("count", "waits"), [(4, [2, 3]), (12_500, [5, 6]), (10**9, [9, 10])])
def test_process_0_is_given_up_later_in_a_large_job(monkeypatch, count, waits):
    monkeypatch.setattr("time.monotonic", lambda: 0)
    without_hub = mock.Mock(return_value=Result([], {}))
    server = StatusServer(mock.Mock(), count, mock.Mock(), without_hub)
    server.greeted("link")
    server.requested("link", is_brief=False)
    for calls, now in enumerate(waits):
        server.advance(now)
        assert without_hub.call_count == calls


def test_a_fault_in_the_watch_is_logged_once_and_goes_no_further(monkeypatch, caplog):
    watcher = Watcher(Meeting(plan_for(0, 1, token=os.urandom(4).hex())), Settings({}), Limits())
    watcher.start()
    for _ in range(2):
        watcher.post(lambda: 1 / 0)
    watcher.wait_for_first_failure()
    watcher.stop()
    assert caplog.text.count("the watch broke down") == 1
