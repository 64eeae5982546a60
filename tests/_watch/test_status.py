import os
import threading

import pytest
from made_up_job import MadeUpJob, at
from problems import plan_for

from tpucluster._base.settings import Settings
from tpucluster._bringup.rollcall.meeting import Meeting
from tpucluster._cli import main
from tpucluster._net import local_names
from tpucluster._watch import status, timing
from tpucluster._watch.computations import Runtime
from tpucluster._watch.process.callers import Callers
from tpucluster._watch.process.driver import ProcessLoop
from tpucluster._watch.timing import Limits


@pytest.fixture
def start(monkeypatch):
    # Out of sight of the commands that other tests run meanwhile.
    monkeypatch.setattr(local_names, "_PREFIX", f"test-{os.getpid()}/")
    loops = []

    def start(count=1):
        plan = plan_for(0, count, token=os.urandom(4).hex(), port=2)
        loops.append(loop := ProcessLoop(plan, Settings({}), Limits(), Runtime()))
        loop.attend(meeting := Meeting(plan))
        loop.start()
        loop.released(meeting)
        loop.post_and_wait(int)
        return loop, status.name_for(plan)

    yield start
    for loop in loops:
        loop.stop()


def test_with_no_job_it_says_so(monkeypatch, capsys):
    monkeypatch.setattr(local_names, "in_use", lambda _: {})
    monkeypatch.setattr("sys.argv", ["tpucluster", "status", "--json"])
    assert main() == 1
    output, errors = capsys.readouterr()
    assert (output, "no job" in errors) == ('{"jobs": []}\n', True)


@pytest.mark.parametrize(("caller", "is_answered"), [(0, True), (1000, True), (1001, False)])
def test_only_the_jobs_own_user_and_root_are_answered(start, monkeypatch, caller, is_answered):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr(local_names, "other_end", lambda _: local_names.Caller(1, caller))
    with local_names.connect(start()[1]) as connection:
        connection.settimeout(10)
        assert bool(connection.recv(1)) == is_answered


def test_the_command_waits_longer_for_a_large_job(start, monkeypatch):
    may_answer, saw = threading.Event(), Callers.saw
    monkeypatch.setattr(Callers, "saw", lambda *args: may_answer.wait(60) and saw(*args))
    monkeypatch.setattr(timing, "survey_result", lambda count: 60 if count > 1 else 2.3)
    start(20_000)
    (late := threading.Timer(timing.status(1) + 0.5, may_answer.set)).start()
    (answer,) = status.ask_local_jobs(is_brief=False)
    late.join()
    assert len(answer.rows) == 20_000


@pytest.mark.parametrize(("count", "waits"), [(4, [2, 3]), (12_500, [5, 6]), (10**9, [9, 10])])
def test_process_0_is_given_up_later_in_a_large_job(count, waits):
    assert waits[0] < timing.survey_result(count) < waits[1]


def test_without_process_0s_answer_a_process_speaks_of_itself():
    callers = Callers(MadeUpJob(3).hosts[1], start_sample=None)
    callers.asked("link", 0, is_brief=False)
    callers.advance(2)
    assert not callers.needs_own_view
    callers.advance(3)
    assert callers.needs_own_view
    callers.saw(at("a.py", 2))
    assert [row.state for row in callers.outbox[-1][1].rows] == ["no-answer", "running", "unknown"]


def test_a_fault_in_the_watch_is_logged_once_and_goes_no_further(start, caplog):
    loop, _ = start()
    for _ in range(2):
        loop.post(lambda: 1 / 0)
    loop.stop()
    assert caplog.text.count("the watch broke down") == 1
