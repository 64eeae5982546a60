"""Who is blamed, and with which fix."""

import builtins
import json
import os
import signal
import sysconfig
import time
from unittest import mock

import pytest
from children import PROGRAMS
from machines import Machine
from made_up_job import ERROR, GLOO_ERROR, MadeUpJob, at
from problems import plan_for

from harness.jobs import FIRST, Job
from harness.waiting import wait_until
from tpucluster._base import log
from tpucluster._base.settings import Settings
from tpucluster._bringup.backend_error import examine_tpu
from tpucluster._bringup.preflight import warnings_before
from tpucluster._bringup.rollcall import explain
from tpucluster._bringup.rollcall.messages import Absent, Note, NoteKind, TimedOut
from tpucluster._bringup.rollcall.peer import Symptom, Unreachable
from tpucluster._failure.failure import Failure, Kind, Order
from tpucluster._failure.wording import ORDERS
from tpucluster._host import own_code, package_checks, tpu_checks
from tpucluster._host.finding import Finding
from tpucluster._host.packages import installed_version, numbers
from tpucluster._watch import running_threads
from tpucluster._watch.exit.describe import describe
from tpucluster._watch.messages import Frame, Row, Snapshot, Stack, State
from tpucluster._watch.process import snapshots
from tpucluster._watch.wording import picture

STALLS = PROGRAMS / "stalls.py"


@pytest.mark.parametrize("phase", [0, 7, 14])
@pytest.mark.parametrize("seconds", [35, 60, 200])
def test_after_a_stall_process_0s_abort_is_only_the_first_to_go(phase, seconds):
    job = MadeUpJob(4, stall_warn=300, libtpu_logs="/tmp/tpu_logs")
    job.snapshots[2] = at("loader.py", 9)
    job.wait(phase)
    job.stop(0, 1, 2, 3)
    job.wait(seconds)
    assert job.lines(1) == []
    job.hosts[1].closed(job.now)
    loss, kept = job.lines(1)
    assert (ORDERS[Order.FIRST_TO_GO] in loss, FIRST in loss, "/tmp/tpu_logs" in loss) == (
        True,
        False,
        True,
    )
    assert "4 of 4 processes had not moved" in kept
    assert kept.endswith("3 processes: a.py:2 in f\n  process 2 (vm2): loader.py:9 in f")
    assert job.first(1).ranks == (2, 0)


def test_a_frozen_host_is_in_that_picture_and_comes_first():
    job = MadeUpJob(3, stall_warn=300)
    job.stop(0, 1)
    job.frozen.add(2)
    job.wait(60)
    job.hosts[1].closed(job.now)
    assert (job.first(1).rank, FIRST in str(job.lines(1))) == (2, False)
    assert "process 2 (vm2): not answering" in job.lines(1)[2]


@pytest.mark.parametrize("busy", ["moves again", "never stopped"])
def test_no_picture_is_held_of_a_job_that_computes(busy):
    job = MadeUpJob(3, stall_warn=300)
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
    job = MadeUpJob(8)
    for rank in range(7, -1, -1):
        job.fail(rank)
        job.wait(pause)
    job.wait(100)
    assert job.lines(0)[-1] == "all 8 processes have failed alike, with ValueError at a.py:1."
    assert "consequence" not in str(job.lines(0))
    assert sorted(job.first(0).ranks) == [*range(8)]


def test_only_a_kind_that_failures_cause_may_be_a_consequence():
    job = MadeUpJob(4)
    for rank, ending in enumerate(
        [ERROR, ERROR, Failure(Kind.RAISED, None, "KeyError"), GLOO_ERROR]
    ):
        job.fail(rank, ending=ending)
        job.wait(1)
    job.wait(100)
    _, alike, second_culprit, effect = job.lines(3)
    assert alike.startswith("at least 2 of 4")
    assert second_culprit.endswith("raised KeyError. It came after the first failure.")
    assert effect.endswith(ORDERS[Order.MAY_FOLLOW])


def test_a_host_that_finished_early_is_named_when_the_rest_stall():
    job = MadeUpJob(2, stall_exit=120)
    job.stop(0, 1)
    job.hosts[1].shutting_down(None, job.now, is_idle=True)
    job.wait(160)
    first = job.first(0)
    assert (first.kind, first.rank) == (Kind.JOB_STALLED, 1)
    assert first.fix.startswith("Read the log of process 1 (vm1), which finished")


def test_stall_exit_says_so_when_a_host_is_not_watched():
    job = MadeUpJob(3, stall_exit=120, not_watching=[2])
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
        ("JaxRuntimeError", "INTERNAL: E0200: RuntimeUnexpectedCoreHalt: Program or fatal", True),
        ("JaxRuntimeError", "INTERNAL: E0200: observed errors are: [Network]", True),
        ("JaxRuntimeError", "INTERNAL: E0200: observed errors are: [User]", False),
        ("JaxRuntimeError", "INTERNAL: Core halted unexpectedly: BoundsCheck 92", False),
        ("JaxRuntimeError", "INTERNAL: Core halted unexpectedly: scheckne failed", False),
        ("JaxRuntimeError", "INTERNAL: E0200: Semaphore (scratch 1) has a nonzero value", False),
        ("JaxRuntimeError", "INTERNAL: halted unexpectedly, with a different launch id", False),
        ("JaxRuntimeError", "ABORTED: TPU initialization failed: PRE_START_SESSION_BARRIER", True),
        ("JaxRuntimeError", "UNKNOWN: Failed to start the gRPC server", True),
        ("JaxRuntimeError", "UNKNOWN: cannot connect to /tmp/vbar.sock", True),
        ("JaxRuntimeError", "UNKNOWN: Failed to acquire a TPU device node", True),
        ("JaxRuntimeError", "UNKNOWN: Failed to establish SliceBuilder grpc channel", True),
        ("JaxRuntimeError", "UNKNOWN: open(/dev/vfio/2): Device or resource busy", True),
        ("JaxRuntimeError", "UNKNOWN: START_SESSION failed: Unknown flag in XLA_FLAGS", False),
        ("ValueError", "UNAVAILABLE: as a jit call raises it that has run before", True),
        ("ValueError", "INTERNAL: Core halted unexpectedly", True),
        ("ValueError", "the loader halted unexpectedly", False),
        ("KeyError", "UNAVAILABLE: the user's own", False),
    ],
)
def test_a_fault_of_the_tpu_runtime_is_retryable(name, words, is_retryable):
    wrapper = OSError("a framework's")
    wrapper.__cause__ = error = getattr(builtins, name, type(name, (RuntimeError,), {}))(words)
    assert [describe(each).retryable for each in (error, wrapper)] == [is_retryable] * 2


def stack_through(*packages):
    """Outermost first."""
    site = sysconfig.get_path("purelib")
    files = [f"{site}/{name}/x.py" if name else "/a/train.py" for name in reversed(packages)]
    codes = (compile("", file, "exec") for file in files)
    frames = (mock.Mock(f_globals={"__name__": "m"}, f_code=code) for code in codes)
    places = [own_code.place_of(frame, 1) for frame in frames]
    return snapshots._stack_of(running_threads.ThreadPlaces(0, "MainThread", True, places))


def test_the_library_that_own_code_called_is_named():
    assert stack_through("", "orbax", "etils", "jax").doing == "in orbax"
    assert stack_through("", "jax").doing == "waiting in JAX"


def picture_of(*seen, location=""):
    rows = [Row(n, f"worker {n}", State.RUNNING, "", 0, location, n + 1) for n in range(len(seen))]
    return picture.in_lines(rows, dict(enumerate(seen, 1)))


def test_the_picture_says_who_has_an_unfinished_computation():
    waiting = Snapshot("", at("a.py", 3).stacks, has_unfinished_computation=True)
    assert picture_of(at("a.py", 2, doing="in orbax"), waiting) == [
        "worker 0: a.py:2 in f, in orbax",
        "worker 1: a.py:3 in f, with an unfinished computation",
    ]


def test_the_users_frame_stays_among_a_frameworks():
    frames = (Frame("train.py", 5, "main"), *(Frame("keras/x.py", n, "f") for n in range(7)))
    (line,) = picture_of(Snapshot("", (Stack("MainThread", frames),)), location="train.py:5")
    assert line.startswith("worker 0: train.py:5 in main > ... > keras/x.py:4 in f > ")


def test_a_fix_that_travels_says_where_to_type_it():
    job = MadeUpJob(2)
    job.fail(1, Kind.BACKEND, Failure(Kind.RAISED, None, "OSError", "busy", fix="kill -9 18"))
    job.wait(1)
    assert job.lines(0)[0].endswith("Fix, on process 1 (vm1): kill -9 18")
    note = Note(NoteKind.FAILED, (1,), "vm1", 5, "busy.", "kill -9 18")
    assert explain.describe_note(plan_for(0), note).endswith("on process 1 (vm1): kill -9 18")


def test_a_holder_that_cannot_be_seen_has_a_fix_too(tmp_path, monkeypatch):
    machine = Machine(tmp_path)
    machine.enter(monkeypatch.setattr)
    machine.add_chips()
    for name in ("jax", "jaxlib", "libtpu"):
        monkeypatch.setattr(package_checks, f"check_{name}", lambda _: Finding("ok", ""))
    monkeypatch.setattr("tpucluster._host.processes.why_some_are_unlisted", lambda: "hidden")
    (found,) = examine_tpu(Settings({}), "open(/dev/accel0): Device or resource busy")
    assert ("sudo lsof" in found.fix, found.retryable) == (True, True)
    assert examine_tpu(Settings({}), "bind: Address already in use") == []


@pytest.mark.parametrize("rank", [0, 1])
def test_every_host_hears_of_a_clash_of_ports(rank):
    plan = plan_for(rank, port=8471)
    (clash,) = warnings_before(plan, Settings({}), True)
    assert "libtpu needs the coordinator's port" in clash.cause
    outcome = Unreachable(Symptom.REFUSED) if rank else TimedOut(Absent(((1, 1),), 1))
    advice = "compare the coordinator's address: here it is 127.0.0.1:8471"
    assert advice in str(explain.failure(plan, outcome, 1))


def test_each_line_has_the_prefix_and_the_record_its_facts(caplog):
    job = MadeUpJob(2, stall_warn=60)
    job.stop(0, 1)
    job.wait(100)
    job.fail(1)
    job.wait(1)
    for line in job.hosts[0].lines.unlogged:
        log.warn(line.text, rank=0, **line.fields)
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
    with Job(2, real=True, TPUCLUSTER_STALL_WARN="2") as job:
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
    with Job(2, real=True, TPUCLUSTER_STALL_EXIT="2", TPUCLUSTER_REPORT="report") as job:
        job.start_all(STALLS, "waits_for_an_array")
        wait_until((job.folder / "report").exists)
        report = json.loads((job.folder / "report").read_text())
    (line,) = report["picture"]
    assert line.endswith(" in waits_for_an_array, with an unfinished computation")
    assert "20" < report["last_computation"] < report["time"]


@pytest.mark.parametrize(
    ("names", "error", "is_retryable"),
    [
        ("TimeoutError,ConnectionError", ConnectionResetError(), True),
        ("TimeoutError,ConnectionError", OSError(), False),
        ("IOError", FileNotFoundError(), True),
        ("json.JSONDecodeError", json.JSONDecodeError("", "", 0), True),
        ("other.JSONDecodeError", json.JSONDecodeError("", "", 0), False),
        ("BaseException", KeyboardInterrupt(), False),
    ],
)
def test_the_user_can_name_retryable_exceptions(names, error, is_retryable):
    retry_on = Settings({"TPUCLUSTER_RETRY_ON": names}).retry_on
    assert describe(error, retry_on).retryable == is_retryable


def test_a_version_is_a_cause_only_of_an_error_that_points_at_one(monkeypatch):
    for name in ("machine", "lock", "chip_holders"):
        monkeypatch.setattr(tpu_checks, f"check_{name}", lambda _: Finding("ok", ""))
    for name in ("jax", "jaxlib"):
        monkeypatch.setattr(package_checks, f"check_{name}", lambda _: Finding("ok", ""))
    too_new = Finding("warn", "libtpu 1, but jax pins 0")
    monkeypatch.setattr(package_checks, "check_libtpu", lambda _: too_new)
    assert examine_tpu(Settings({}), "INTERNAL: START_SESSION failed") == []
    assert len(examine_tpu(Settings({}), "Mismatched PJRT plugin PJRT API version")) == 1


def test_a_caller_at_module_level_stays_in_the_picture():
    frames = (Frame("train.py", 9, "<module>"), Frame("train.py", 5, "load"))
    (line,) = picture_of(Snapshot("", (Stack("MainThread", frames),)))
    assert line == "worker 0: train.py:9 in <module> > train.py:5 in load"


@pytest.mark.spawns
def test_libtpus_log_is_where_the_lost_host_has_it():
    with Job(2) as job:
        first = job.start(0, STALLS, "waits_for_ever")
        victim = job.start(1, STALLS, "waits_for_ever", TPU_LOG_DIR="/logs/tpu")
        victim.wait_for("started")
        os.kill(victim.pid, signal.SIGKILL)
        first.wait_for("libtpu keeps its own log in /logs/tpu.")
