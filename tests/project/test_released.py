"""Hosts of the released commits and of the working tree, in one pod."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from children import PROGRAMS, command
from hosts import assert_connected, finish, ready, wait_for_roll_call
from jobs import Job, line_of
from platforms import gce, megascale

from tpucluster._exit.report import Report
from tpucluster.testing import Pod

pytestmark = pytest.mark.spawns

RELEASES = ["788cf7a", "468fd4a", "5996dfe"]  # The first has no watch, run ids or report.
ENDINGS = PROGRAMS / "endings.py"
WHICH = "import jax, tpucluster; print(tpucluster.__file__); jax.distributed.initialize()"


def only(*releases):
    return pytest.mark.parametrize("released", releases, indirect=True)


@pytest.fixture(scope="module", params=RELEASES)
def released(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    for words in (
        ["git", "archive", "--output", folder / "src.tar", request.param, "src"],
        ["tar", "-xf", folder / "src.tar", "-C", folder],
    ):
        subprocess.run(words, cwd=Path(__file__).parents[2], check=True, timeout=60)
    return str(folder / "src")


def run_mixed(pod, released, old):
    path = {"PYTHONPATH": released + os.pathsep + os.environ["PYTHONPATH"]}
    hosts = [pod.start(n, ["-c", WHICH], env=path if n == old else {}, hold=True) for n in (0, 1)]
    for step in ("wait_until_ready", "release", "wait"):
        results = [getattr(host, step)() for host in hosts]
    assert [released in result.output for result in results] == [old == 0, old == 1]
    return results


@pytest.mark.parametrize("old", [0, 1])
def test_they_form_one_pod_and_end_quietly(released, old):
    with Pod(2) as pod:
        results = run_mixed(pod, released, old)
    assert [(result.process_id, result.returncode) for result in results] == [(0, 0), (1, 0)]
    assert not any("tpucluster:" in result.output for result in results), results


@pytest.mark.parametrize("old", [0, 1])
def test_they_name_a_missing_host_to_each_other(released, old):
    with Pod(3, timeout=2) as pod:
        results = run_mixed(pod, released, old)
    for result in results:
        assert result.error_type == "HostsMissingError"
        assert "Missing: worker 2 (127.0.1.3)\n" in result.error


@pytest.mark.parametrize("env", [{}, {"TPU_PROCESS_BOUNDS": "1,1,1"}])
def test_variables_that_the_release_printed_give_its_cluster(released, server, env):
    server.attributes = gce(2) if env else gce(2, **megascale(1, 2))
    old = {**env, "PYTHONPATH": released + os.pathsep + os.environ["PYTHONPATH"]}
    stored, before = (
        json.loads(command(name, "--json", env=old).stdout) for name in ("env", "detect")
    )
    now = command("detect", "--json", env=stored)
    assert ({**json.loads(now.stdout), "sources": None}, now.stderr) == (
        {**before, "sources": None},
        "",
    )


@only(RELEASES[0])
def test_a_launch_with_an_id_comes_up_over_a_released_process_0(released):
    with Pod(2) as pod:
        old = pod.start(0, env={"PYTHONPATH": released + os.pathsep + os.environ["PYTHONPATH"]})
        wait_for_roll_call(pod)
        assert_connected(finish(*ready(pod, 0, 1, env={"TPUCLUSTER_RUN_ID": "new"})))
        assert old.wait().error_type == "HostConflictError"


def start_mixed(job, released, old, *words):
    paths = [f"{released}:{os.environ['PYTHONPATH']}", os.environ["PYTHONPATH"]]
    return [job.start(n, *words, PYTHONPATH=paths[n != old]) for n in range(job.pod.size)]


@only(RELEASES[1])
@pytest.mark.parametrize("old", [0, 2])
@pytest.mark.parametrize(
    ("ending", "said"),
    [
        ("exits", "raised SystemExit: 37, at endings.py:"),
        ("exits_with_text", "raised SystemExit: bad config, at endings.py:"),
        ("exits_in_a_handler", "raised ValueError: bad shard, at endings.py:"),
        ("raises_through_shutdown", "raised ValueError: bad shard, at endings.py:"),
    ],
)
def test_a_released_host_says_something_true_of_a_new_ending(released, old, ending, said):
    with Job(3, TPUCLUSTER_EXIT_AFTER="0") as job:
        hosts = start_mixed(job, released, old, ENDINGS, ending)
        assert hosts[old].wait() == 1
        assert f"worker 1 (127.0.1.2) {said}" in hosts[old].output


@only(RELEASES[1])
@pytest.mark.parametrize("old", [0, 1])
def test_a_released_host_and_status_share_the_watch(released, old):
    with Job(2, TPUCLUSTER_STALL_WARN="1", HEARTBEAT="2") as job:
        hosts = start_mixed(job, released, old, PROGRAMS / "stalls.py", "waits_for_ever")
        for host in hosts:
            host.wait_for("1 of 2 processes has not moved" if old else "started")
        for path in (released, ""):
            env = {"PYTHONPATH": f"{path}:{os.environ['PYTHONPATH']}"}
            jobs = json.loads(command("status", "--json", env=env).stdout)["jobs"]
            (ours,) = [j for j in jobs if j["coordinator_address"].endswith(f":{job.pod.port}")]
            assert {each["location"] for each in ours["processes"]} == {
                line_of("stalls.py", "# For ever.")
            }
        assert old or hosts[1].said == []  # It must not wait for answers that cannot come.


@only(RELEASES[2])
@pytest.mark.parametrize("old", [0, 1])
def test_a_pod_with_a_released_host_names_a_stall_and_ends(released, old):
    with Job(3, TPUCLUSTER_STALL_EXIT="2", TPUCLUSTER_RETRY_STATUS="42") as job:
        for host in start_mixed(job, released, old, PROGRAMS / "stalls.py", "loses_its_loader"):
            assert host.wait() == 42, host
            assert "3 of 3 processes have not moved" in host.output
            assert 'Its thread "prefetch" raised OSError: bad shard 3' in host.output


@only(*RELEASES[1:])
@pytest.mark.parametrize(
    ("program", "env", "said"),
    [
        ("endings.py all_raise_while_one_saves", {}, "processes have failed alike, with ValueE"),
        ("stalls.py one_host_polls", {"TPUCLUSTER_STALL_EXIT": "2"}, "is held off by worker 1"),
        ("endings.py cannot_start_its_backend", {}, "Fix, on worker 1 (127.0.1.2): "),
    ],
)
def test_a_released_host_shows_a_new_message(released, program, env, said):
    name, way = program.split()
    with Job(3, **env) as job:
        start_mixed(job, released, 2, PROGRAMS / name, way)[2].wait_for(said)


@only(*RELEASES[1:])
def test_a_released_host_ignores_a_held_picture_and_names_a_loss(released):
    with Job(3, TPUCLUSTER_STALL_WARN="2") as job:
        hosts = start_mixed(job, released, 2, PROGRAMS / "stalls.py", "waits_for_ever")
        hosts[2].wait_for("not moved")
        os.kill(hosts[1].pid, signal.SIGKILL)
        hosts[2].wait_for("lost contact with worker 1")
        assert "Traceback" not in hosts[2].output


@only(*RELEASES[1:])
def test_a_stored_report_keeps_its_fields(released):
    down = {"JAX_FORCE_TPU_INIT": "1", "TPU_SKIP_MDS_QUERY": "1"}
    old = {**down, "PYTHONPATH": f"{released}:{os.environ['PYTHONPATH']}"}
    stored, new = (json.loads(command("detect", "--json", env=env).stdout) for env in (old, down))
    added = {"run_id": None, "status": None, "picture": [], "last_computation": None}
    assert json.loads(Report(**stored).to_json()) == {**added, **stored}
    assert {**stored, "time": ""}.items() <= {**new, "time": ""}.items()
