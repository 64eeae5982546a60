"""install() is the bring-up alone, and the watch is asked for."""

import json
import os
import signal

import pytest
from children import PROGRAMS, command

from harness.jobs import FIRST, Job
from tpucluster._base.switches import is_watch_asked

LEAVES = PROGRAMS / "leaves.py"
JOB = PROGRAMS / "job.py"
ADVISED = PROGRAMS / "advised.py"
INSTALL = {"TPUCLUSTER_ENABLE": "", "HOW": "{}"}
NEEDS = {
    "TPUCLUSTER_EXIT_AFTER": "0",
    "TPUCLUSTER_STALL_WARN": "60",
    "TPUCLUSTER_STALL_EXIT": "600",
    "TPUCLUSTER_REPORT": "0",
    "TPUCLUSTER_RETRY_STATUS": "42",
    "TPUCLUSTER_RETRY_ON": "OSError",
}


def left_on(hosts):
    assert [host.wait() for host in hosts] == [0] * len(hosts), hosts
    return {host.output.partition("left: ")[2].splitlines()[0] for host in hosts}


@pytest.mark.jax
@pytest.mark.connects
@pytest.mark.parametrize(
    ("size", "environment", "env"),
    [
        (2, "gce", INSTALL),
        (2, "gke", {"BACKEND": "tpu"}),
        (2, "gce", {"BACKEND": "only tpu"}),
        (1, "gke", INSTALL),
    ],
)
def test_by_default_nothing_is_left(size, environment, env):
    with Job(size, real=True, environment=environment, **env) as job:
        hosts = job.start_all(LEAVES)
        assert left_on(hosts) == {"[]"}, hosts
        assert [host.said for host in hosts] == [[]] * size


@pytest.mark.jax
def test_the_variable_wins_over_all_that_ask_and_they_are_said_to_do_nothing():
    env = {**NEEDS, **INSTALL, "HOW": '{"watch": true}', "TPUCLUSTER_WATCH": "0"}
    with Job(2, real=True, **env) as job:
        hosts = job.start_all(LEAVES)
        assert left_on(hosts) == {"[]"}, hosts
        assert [name for name in NEEDS if name not in hosts[1].output] == []


@pytest.mark.jax
def test_that_check_sees_everything_that_the_watch_brings():
    with Job(2, real=True, **{**INSTALL, "HOW": '{"watch": true}'}) as job:
        hooks = ["excepthook", "thread's excepthook", "post hook", "executable", "compiles"]
        rest = ["sys.exit", "exit handler", "thread", "socket", "module"]
        assert left_on(job.start_all(LEAVES)) == {str(hooks + rest)}


@pytest.mark.spawns
@pytest.mark.parametrize("way", [*NEEDS, "TPUCLUSTER_WATCH", "run", "run --no-supervisor"])
def test_each_way_of_asking_gets_the_watch(way):
    words = (PROGRAMS / "endings.py", "raises")
    with Job(2) as job:
        if way.startswith("run"):
            hosts = job.run_all(*way.split()[1:], *words)
        else:
            hosts = job.start_all(*words, **{way: NEEDS.get(way, "1")})
        hosts[0].wait_for(FIRST)


@pytest.mark.parametrize("value", ["off", " 0", "'False'", ""])
def test_a_limit_that_is_off_asks_for_nothing(value):
    assert not is_watch_asked({"TPUCLUSTER_STALL_EXIT": value, "TPUCLUSTER_STALL_WARN": value})


@pytest.mark.spawns
@pytest.mark.parametrize(
    ("unwatched", "words"),
    [(0, "worker 0 (127.0.0.1), so each host reports only"), (2, "worker 2 (127.0.1.3), so a")],
)
def test_hosts_that_disagree_about_the_watch_connect_and_say_so(unwatched, words):
    with Job(3) as job:
        for number in range(3):
            job.start(number, ADVISED, "trains", TPUCLUSTER_WATCH="1" * (number != unwatched))
        for host in job.processes:
            assert (host.wait(), len(host.said)) == (0, 1), host
            assert f"the hosts disagree about the watch. It is off on {words}" in host.said[0]


@pytest.mark.isolated
def test_status_says_how_to_get_a_watch_and_stop_needs_none():
    with Job(2) as job:
        hosts = job.start_all(ADVISED, "runs_on")
        for host in hosts:
            host.wait_for("connected")
        status = command("status")
        assert (status.returncode, f"pid {hosts[0].pid} " in status.stderr) == (1, True)
        assert "It runs without the watch" in status.stderr
        assert command("stop").returncode == 0
        assert [host.wait() for host in hosts] == [-signal.SIGTERM] * 2
        name = "TPUCLUSTER_WATCH"
        assert f"{name}=1" in status.stderr
        for host in job.start_all(ADVISED, "runs_on", TPUCLUSTER_RUN_ID="2", **{name: "1"}):
            host.wait_for("connected")
        assert len(json.loads(command("status", "--json").stdout)["jobs"][0]["processes"]) == 2


@pytest.mark.isolated
def test_a_relaunch_in_another_container_does_not_join_a_running_job():
    inside = ["unshare", "--pid", "--fork", "--mount-proc", "python"]
    with Job(2, real=True) as job:
        running = job.start_all(ADVISED, "runs_on")
        for host in running:
            host.wait_for("connected")
        late = job.start(1, ADVISED, "trains", before=inside)
        assert late.wait() == 1
        assert "is not visible from here is already connected to JAX" in late.output
        assert [host.is_running for host in running] == [True, True]


@pytest.mark.jax
@pytest.mark.connects
@pytest.mark.parametrize(
    ("mishap", "words"),
    [
        ("backend_raises", "worker 1 (127.0.1.2) failed to start its TPU backend: ValueError: bad"),
        ("never_reaches_the_backend", "Not seen there: worker 1 (127.0.1.2)."),
    ],
)
def test_without_the_watch_the_hosts_at_the_backend_say_for_whom_they_wait(mishap, words):
    with Job(3, real=True, WATCH_SECONDS="8") as job:
        first, _, last = job.start_all(JOB, mishap, 1)
        for host in (first, last):
            host.wait_for(words)


@pytest.mark.jax
@pytest.mark.parametrize(
    ("size", "words"), [(3, "waiting for 1 of 3 processes: worker 2"), (2, "is inside libtpu")]
)
def test_and_so_do_those_of_a_script_without_initialize(size, words):
    with Job(size, real=True, WATCH_SECONDS="1") as job:
        for host in [job.start(number, JOB, "never_calls_initialize") for number in range(2)]:
            host.wait_for(words)


@pytest.mark.spawns
def test_a_failed_bring_up_still_leaves_kubernetes_its_message():
    redirect = (
        "import pathlib, tpucluster._host.paths as p; p.TERMINATION_LOG = pathlib.Path('log')"
    )
    with Job(2, TPUCLUSTER_TIMEOUT="0.2") as job:
        (job.folder / "log").touch()
        assert job.start(0, "-c", f"{redirect}; import jax; jax.distributed.initialize()").wait()
        assert (job.folder / "log").read_text().startswith("HostsMissingError: 1 of 2")


@pytest.mark.spawns
def test_with_the_watch_off_a_failed_bring_up_still_has_its_status_and_report():
    asked = {"TPUCLUSTER_RETRY_STATUS": "42", "TPUCLUSTER_REPORT": "report"}
    with Job(2, TPUCLUSTER_TIMEOUT="0.2", TPUCLUSTER_WATCH="0", **asked) as job:
        assert job.start(0, ADVISED, "trains").wait() == 42
        assert os.path.exists(job.folder / "report")
