"""The watch of scripts that never call initialize()."""

import json
import socket

import pytest
from children import PROGRAMS, line_of

from harness.jobs import FIRST, Job
from harness.waiting import wait_until
from tpucluster._watch.status import ask_local_jobs
from tpucluster.testing import Fault

pytestmark = [pytest.mark.spawns, pytest.mark.python]

SCRIPT = PROGRAMS / "unconnected.py"
ASKED = {"TPUCLUSTER_EXIT_AFTER": "0", "TPUCLUSTER_RETRY_STATUS": "42"}
STALL = {"TPUCLUSTER_STALL_EXIT": "2", **ASKED}
LABELS = ["worker 0 (127.0.0.1", "worker 1 (127.0.1.2"]


def go_once_they_have_met(job, jobs=1):
    def states():
        ours = (a for a in ask_local_jobs(is_brief=False) if f":{job.pod.port}" in str(a.job))
        return [row.state for answer in ours for row in answer.rows]

    wait_until(lambda: states() == ["running"] * job.pod.size * jobs)
    (job.folder / "go").touch()


def report_of(job):
    return json.loads((job.folder / "report").read_text())


@pytest.mark.parametrize(
    ("culprit", "real"), [(0, False), (1, False), pytest.param(1, True, marks=pytest.mark.jax)]
)
def test_a_failure_is_named_everywhere_and_ends_the_job(culprit, real):
    env = {"CULPRIT": str(culprit), "TPUCLUSTER_REPORT": "report", **ASKED}
    with Job(3, real=real, environment="gce", **env) as job:
        hosts = job.start_all(SCRIPT, "raises")
        go_once_they_have_met(job)
        for host in hosts:
            assert host.wait() == 1, host
            assert host.said[0].startswith(f"{LABELS[culprit]}) raised ValueError"), host
            assert (FIRST in host.said[0], "lost contact" in host.output) == (True, False)
        assert report_of(job)["ranks"] == [culprit]


def test_a_failure_that_comes_before_the_hosts_have_met_is_passed_on():
    with Job(2, **ASKED) as job:
        first = job.start(0, SCRIPT, "raises_at_once")
        first.wait_for("started")
        assert [job.start(1, SCRIPT, "raises_at_once").wait(), first.wait()] == [1, 1]
        assert first.said[0].startswith(f"{LABELS[1]}) raised ValueError")


def test_a_slow_backends_meeting_becomes_the_watch():
    with Job(2, **ASKED) as job:
        hosts = job.start_all(SCRIPT, "starts_slowly_and_raises")
        hosts[0].wait_for("the wait is inside libtpu")
        (job.folder / "go").touch()
        assert [host.wait() for host in hosts] == [1, 1]
        assert f"{LABELS[1]}) raised ValueError" in hosts[0].output


def test_a_stall_is_shown_and_ended():
    with Job(3, **STALL) as job:
        for host in job.start_all(SCRIPT, "stalls"):
            assert host.wait() == 42, host
            assert f"{LABELS[1]}) at {line_of('unconnected.py', 'sleep(100)')}." in host.output


@pytest.mark.parametrize("culprit", [0, 1])
@pytest.mark.parametrize("mishap", ["is_killed", "finishes_early"])
def test_the_rest_do_not_wait_for_ever_for_a_host_that_has_gone(mishap, culprit):
    with Job(2, CULPRIT=str(culprit), TPUCLUSTER_REPORT="report", **STALL) as job:
        hosts = job.start_all(SCRIPT, mishap)
        go_once_they_have_met(job)
        assert hosts[culprit].wait() == (-9 if mishap == "is_killed" else 0)
        assert (other := hosts[1 - culprit]).wait() == 42, other
        assert ("lost contact" in other.output) == (mishap == "is_killed")
        assert report_of(job)["ranks"] == [culprit]


@pytest.mark.parametrize("first", [0, 1])
def test_hosts_may_finish_at_different_times(first):
    with Job(3, CULPRIT=str(first), TPUCLUSTER_REPORT="report", **STALL) as job:
        hosts = job.start_all(SCRIPT, "finishes_first")
        go_once_they_have_met(job)
        assert [(host.wait(), host.said) for host in hosts] == [(0, [])] * 3, hosts
        assert not (job.folder / "report").exists()


@pytest.mark.parametrize("env", [{}, STALL], ids=["unasked", "asked"])
@pytest.mark.parametrize("trouble", ["a taken port", "no metadata", "a host without tpucluster"])
def test_trouble_with_the_meeting_does_not_reach_the_script(trouble, env):
    quick = {"TPUCLUSTER_TIMEOUT": "0.5", "STAND_IN_COUNT": "2", "TPUCLUSTER_REPORT": "report"}
    with Job(2, environment="gce", **quick, **env) as job, socket.socket() as taker:
        if trouble == "a taken port":
            taker.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            taker.bind(("127.0.0.1", job.pod.port))
            taker.listen()
        job.pod.servers[0].set_fault(Fault("refuse") if trouble == "no metadata" else None)
        host = job.start(0, SCRIPT, "works")
        assert (host.wait(), host.output.count("tpucluster: ")) == (0, 1 if env else 0), host
        assert not env or "TPUCLUSTER_STALL_EXIT do nothing across hosts, because" in host.said[0]
        assert not (job.folder / "report").exists()


def test_another_job_on_the_port_is_left_alone():
    with Job(2) as job:
        first = job.start(0, PROGRAMS / "advised.py", "trains")
        first.wait_for("still waiting")
        strays = job.start_all(SCRIPT, "works")
        assert [(host.wait(), host.said) for host in strays] == [(0, [])] * 2
        assert [job.start(1, PROGRAMS / "advised.py", "trains").wait(), first.wait()] == [0, 0]


@pytest.mark.parametrize(
    ("program", "env", "status"),
    [("works", {}, 0), ("stalls", STALL, 42), ("raises_at_once", {}, 1)],
)
def test_a_backend_of_one_process_asks_no_server_and_honours_the_variables(program, env, status):
    report = {"TPUCLUSTER_REPORT": "report"} if status else {}
    with Job(2, environment="gce", STAND_IN_COUNT="1", CULPRIT="0", **env, **report) as job:
        host = job.start(0, SCRIPT, program)
        assert (host.wait(), job.pod.servers[0].requests) == (status, []), host
        assert report_of(job)["status"] == status if status else "tpucluster" not in host.output


@pytest.mark.parametrize(
    ("env", "code", "reason"),
    [
        ({"TPUCLUSTER_ROLL_CALL": "0"}, "jax.distributed.initialize()", "without the roll call"),
        ({"TPUCLUSTER_WATCH": "0"}, "jax.distributed.initialize()", "without the watch"),
        ({"TPUCLUSTER_WATCH": "0"}, "stand_in_tpu.use(); jax.devices()", "without the watch"),
        ({}, "del os.environ['JAX_FORCE_TPU_INIT']; jax.distributed.initialize('a', 1, 0)", "here"),
        ({}, "pass", None),
    ],
)
def test_ending_variables_that_cannot_take_effect_get_one_line(env, code, reason):
    with Job(1, TPUCLUSTER_STALL_EXIT="2", TPUCLUSTER_EXIT_AFTER="0", **env) as job:
        host = job.start(0, "-c", f"import jax, os, stand_in_tpu; {code}")
        assert (host.wait(), len(host.said)) == (0, 1 if reason else 0), host
        both = "TPUCLUSTER_EXIT_AFTER and TPUCLUSTER_STALL_EXIT"
        assert not reason or host.said[0].startswith(f"{both} do nothing {reason}")


def test_a_notebook_is_never_ended():
    with Job(2, **STALL) as job:
        typed = "import jax, stand_in_tpu, time; stand_in_tpu.use(); jax.devices(); time.sleep(5)\n"
        notebook, other = job.start(0, "-i", typed=typed), job.start(1, SCRIPT, "raises_at_once")
        assert [other.wait(), notebook.wait()] == [1, 0], notebook


def test_the_peers_of_a_process_0_that_has_raised_are_ended_as_stalled():
    with Job(2, CULPRIT="0", TPUCLUSTER_STALL_EXIT="2", TPUCLUSTER_RETRY_STATUS="42") as job:
        hosts = job.start_all(SCRIPT, "raises")
        go_once_they_have_met(job)
        assert [host.wait() for host in hosts] == [1, 1], hosts


@pytest.mark.parametrize("variable", ["TPU_VISIBLE_CHIPS", "TPU_PROCESS_ADDRESSES"])
def test_two_jobs_that_share_the_hosts_never_hear_each_other(variable):
    values = {
        "TPU_VISIBLE_CHIPS": ["0,1", "2,3"],
        "TPU_PROCESS_ADDRESSES": [f"127.0.0.1:{port},127.0.1.2:{port}" for port in (8471, 8472)],
    }
    failing, healthy = ({variable: value} for value in values[variable])
    with Job(2, **ASKED) as job:
        # Each job's process 0 is started next to the other's peer.
        crossed = [
            job.start(0, SCRIPT, "works_until_go", **healthy),
            job.start(1, SCRIPT, "raises", **failing),
        ]
        for host in crossed:
            host.wait_for("started")
        rest = [
            job.start(0, SCRIPT, "raises", **failing),
            job.start(1, SCRIPT, "works_until_go", **healthy),
        ]
        go_once_they_have_met(job, jobs=2)
        assert [host.wait() for host in (crossed[1], rest[0])] == [1, 1]
        assert [(host.wait(), host.said) for host in (crossed[0], rest[1])] == [(0, [])] * 2
