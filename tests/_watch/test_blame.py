"""Who is blamed, and with which fix."""

import json
import os
import signal
import sysconfig
import time
from unittest import mock

import pytest
from children import PROGRAMS, wait_until
from jobs import FIRST
from jobs import Job as RealJob
from machines import Machine
from made_up_job import ERROR, Job, at
from problems import plan_for

from tpucluster import _log, _stacks
from tpucluster._doctor.checks import CHECKS, examine_tpu
from tpucluster._doctor.finding import Finding
from tpucluster._errors import Problem
from tpucluster._exit.hooks import describe
from tpucluster._exit.machine import Ending
from tpucluster._jax.preflight import warnings_before
from tpucluster._machine.packages import installed_version, numbers
from tpucluster._rollcall import explain
from tpucluster._rollcall.messages import Absent, Note, TimedOut
from tpucluster._rollcall.peer import Unreachable
from tpucluster._settings import Settings
from tpucluster._watch import messages, snapshots, text
from tpucluster._watch.messages import Frame, Row, Snapshot, Stack

STALLS = PROGRAMS / "stalls.py"


@pytest.mark.parametrize("phase", [0, 7, 14])
@pytest.mark.parametrize("seconds", [35, 60, 200])
def test_after_a_stall_process_0s_abort_is_only_the_first_to_go(phase, seconds):
    job = Job(4, stall_warn=300, on_tpu=True)
    job.snapshots[2] = at("loader.py", 9)
    job.wait(phase)
    job.stop(0, 1, 2, 3)
    job.wait(seconds)
    assert job.lines(1) == []
    job.hosts[1].closed(job.now)
    loss, picture = job.lines(1)
    assert (text.FIRST_TO_GO in loss, FIRST in loss, "/tmp/tpu_logs" in loss) == (True, False, True)
    assert "4 of 4 processes had not moved" in picture
    assert picture.endswith("3 processes: a.py:2 in f\n  process 2 (vm2): loader.py:9 in f")
    assert job.hosts[1].findings.ranks == (2,)


def test_a_frozen_host_is_in_that_picture_and_comes_first():
    job = Job(3, stall_warn=300)
    job.stop(0, 1)
    job.frozen.add(2)
    job.wait(60)
    job.hosts[1].closed(job.now)
    assert (job.hosts[1].first.rank, FIRST in str(job.lines(1))) == (2, False)
    assert "process 2 (vm2): not answering" in job.lines(1)[2]


@pytest.mark.parametrize("busy", ["moves again", "never stopped"])
def test_no_picture_is_held_of_a_job_that_computes(busy):
    job = Job(3, stall_warn=300)
    job.stop(1, 2, *([0] if busy == "moves again" else []))
    job.wait(100)
    job.stopped.pop(0, None)
    job.wait(2)
    job.kill(2)
    job.wait(1)
    (line,) = job.lines(1)
    assert (FIRST in line, "tpu_logs" in line) == (True, False)


@pytest.mark.parametrize("pause", [0, 0.3])
def test_hosts_that_fail_alike_are_counted(pause):
    job = Job(8)
    for rank in range(7, -1, -1):
        job.fail(rank)
        job.wait(pause)
    job.wait(100)
    assert job.lines(0)[-1] == "8 of 8 processes have failed alike, with ValueError at a.py:1."
    assert "consequence" not in str(job.lines(0))
    assert sorted(job.hosts[0].findings.ranks) == [*range(8)]


def test_another_error_is_still_a_consequence():
    job = Job(4)
    for rank, ending in enumerate([ERROR, ERROR, Ending("ValueError", Problem(), "b.py:5")]):
        job.fail(rank, ending=ending)
        job.wait(1)
    job.wait(100)
    _, alike, other = job.lines(3)
    assert (alike.startswith("2 of 4"), other.endswith(text.CONSEQUENCE)) == (True, True)


def test_a_host_that_finished_early_is_named_when_the_rest_stall():
    job = Job(2, stall_exit=120)
    job.stop(0, 1)
    job.hosts[1].shutting_down(None, job.now, is_idle=True)
    job.wait(160)
    first = job.hosts[0].first
    assert (first.kind, first.rank) == (messages.STALLED, 1)
    assert first.fix.startswith("Read the log of process 1 (vm1), which finished")


def test_stall_exit_says_so_when_a_host_is_not_watched():
    job = Job(3, stall_exit=120, not_watching=[2])
    job.wait(1)
    assert job.lines(1) == [
        "TPUCLUSTER_STALL_EXIT does nothing, because there is no watch on process 2 (vm2)."
    ]


@pytest.mark.parametrize(
    ("name", "words", "is_retryable"),
    [
        ("JaxRuntimeError", "UNAVAILABLE: a worker has gone", True),
        ("XlaRuntimeError", "DEADLINE_EXCEEDED: Megascale hang detected", True),
        ("JaxRuntimeError", "INTERNAL: Core halted unexpectedly", True),
        ("JaxRuntimeError", "FAILED_PRECONDITION: The continuator has halted unexpectedly", True),
        ("JaxRuntimeError", "INTERNAL: TPU initialization failed: START_SESSION failed", True),
        ("JaxRuntimeError", "RESOURCE_EXHAUSTED: out of memory; a core halted unexpectedly", False),
        ("JaxRuntimeError", "INVALID_ARGUMENT: UNAVAILABLE is no shape", False),
        ("ValueError", "UNAVAILABLE: the user's own", False),
    ],
)
def test_a_fault_of_the_tpu_runtime_is_retryable(name, words, is_retryable):
    wrapper = OSError("a framework's")
    wrapper.__cause__ = error = type(name, (RuntimeError,), {})(words)
    assert [describe(each).problem.retryable for each in (error, wrapper)] == [is_retryable] * 2


def stack_through(*packages):
    """Outermost first."""
    site = sysconfig.get_path("purelib")
    files = [f"{site}/{name}/x.py" if name else "/a/train.py" for name in reversed(packages)]
    codes = (compile("", file, "exec") for file in files)
    frames = (mock.Mock(f_globals={"__name__": "m"}, f_code=code) for code in codes)
    places = [_stacks.place_of(frame, 1) for frame in frames]
    return snapshots._stack_of(_stacks.ThreadPlaces(0, "MainThread", True, places))


def test_the_library_that_own_code_called_is_named():
    assert stack_through("", "orbax", "etils", "jax").doing == "in orbax"
    assert stack_through("", "jax").doing == "waiting in JAX"


def picture_of(*seen, location=""):
    rows = [Row(n, f"worker {n}", "running", "", 0, location, n + 1) for n in range(len(seen))]
    return text.in_lines(rows, dict(enumerate(seen, 1)))


def test_the_picture_says_who_has_an_unfinished_computation():
    waiting = Snapshot(at("a.py", 3).stacks, has_unfinished_computation=True)
    assert picture_of(at("a.py", 2, doing="in orbax"), waiting) == [
        "worker 0: a.py:2 in f, in orbax",
        "worker 1: a.py:3 in f, with an unfinished computation",
    ]


def test_the_users_frame_stays_among_a_frameworks():
    frames = (Frame("train.py", 5, "main"), *(Frame("keras/x.py", n, "f") for n in range(7)))
    (line,) = picture_of(Snapshot((Stack("MainThread", frames),)), location="train.py:5")
    assert line.startswith("worker 0: train.py:5 in main > ... > keras/x.py:4 in f > ")


def test_a_fix_that_travels_says_where_to_type_it():
    job = Job(2)
    job.fail(1, messages.BACKEND, Ending("OSError", Problem("busy", fix="kill -9 18"), ""))
    job.wait(1)
    assert job.lines(0)[0].endswith("Fix, on process 1 (vm1): kill -9 18")
    note = Note("failed", (1,), "vm1", 5, "busy.", "kill -9 18")
    assert explain.describe_note(plan_for(0), note).endswith("on process 1 (vm1): kill -9 18")


def test_a_holder_that_cannot_be_seen_has_a_fix_too(tmp_path, monkeypatch):
    machine = Machine(tmp_path)
    machine.enter(monkeypatch.setattr)
    machine.add_chips()
    for name in ("jax", "jaxlib", "libtpu"):
        monkeypatch.setitem(CHECKS, name, lambda _: Finding("ok", ""))
    monkeypatch.setattr("tpucluster._machine.processes.why_some_are_unlisted", lambda: "hidden")
    (found,) = examine_tpu(Settings({}), is_busy=True)
    assert ("sudo lsof" in found.fix, found.retryable) == (True, True)
    assert examine_tpu(Settings({}), is_busy=False) == []


@pytest.mark.parametrize("rank", [0, 1])
def test_every_host_hears_of_a_clash_of_ports(rank):
    plan = plan_for(rank, port=8471)
    (clash,) = warnings_before(plan, Settings({}), True)
    assert "libtpu needs the coordinator's port" in clash.cause
    outcome = Unreachable("refused") if rank else TimedOut(Absent(((1, 1),), 1))
    advice = "compare the coordinator's address: here it is 127.0.0.1:8471"
    assert advice in str(explain.failure(plan, outcome, 1))


def test_each_line_has_the_prefix_and_the_record_its_facts(caplog):
    job = Job(2, stall_warn=60)
    job.stop(0, 1)
    job.wait(100)
    job.fail(1)
    job.wait(1)
    for line in job.hosts[0].lines:
        _log.warn(line.text, **line.facts)
    assert all(line.startswith("tpucluster: ") for line in "\n".join(caplog.messages).split("\n"))
    stall, failure, _ = (record.json_fields for record in caplog.records)
    assert (stall["kind"], stall["picture"]) == ("stall", ["2 processes: a.py:2 in f"])
    assert json.loads(json.dumps(failure)) == {
        "kind": "failure",
        "rank": 0,
        "ranks": [1],
        "seconds": None,
        "picture": [],
        "error": "ValueError",
        "location": "a.py:1",
        "retryable": False,
        "is_first": True,
    }


@pytest.mark.jax
@pytest.mark.parametrize("victim", [0, 1])
def test_a_kill_after_sigterm_is_said_to_be_one(victim):
    if victim == 0 and numbers(installed_version("jax")) < (0, 10):
        pytest.skip("this JAX aborts the peers of a killed process 0 at once")
    with RealJob(2, real=True, TPUCLUSTER_STALL_WARN="2") as job:
        hosts = job.start_all(STALLS, "waits_for_sigterm")
        for host in hosts:
            host.wait_for("started")
        os.kill(hosts[victim].pid, signal.SIGTERM)
        hosts[victim].wait_for("noticed")
        time.sleep(0 if victim else 2)
        os.kill(hosts[victim].pid, signal.SIGKILL)
        hosts[1 - victim].wait_for("A process had got SIGTERM at 20")


@pytest.mark.jax
def test_the_report_has_the_picture_and_the_last_computation():
    with RealJob(2, real=True, TPUCLUSTER_STALL_EXIT="2", TPUCLUSTER_REPORT="report") as job:
        job.start_all(STALLS, "waits_for_an_array")
        wait_until((job.folder / "report").exists)
        report = json.loads((job.folder / "report").read_text())
    (line,) = report["picture"]
    assert line.endswith(" in waits_for_an_array, with an unfinished computation")
    assert "20" < report["last_computation"] < report["time"]
