"""Launching again while processes of an earlier launch are still there."""

import contextlib
import os
import signal
import socket
from pathlib import Path

import pytest
from children import PROGRAMS, background
from hosts import (
    assert_connected,
    assert_raised,
    finish,
    ready,
    wait_for_roll_call,
)

from harness import LIGHT_JAX
from harness.waiting import wait_until
from tpucluster._host.processes import open_files
from tpucluster._host.tcp import listening_sockets
from tpucluster._net import local_names
from tpucluster.testing import Pod

pytestmark = pytest.mark.spawns

LAUNCH = PROGRAMS / "launch.py"
NEW_RUN_ID = "A new TPUCLUSTER_RUN_ID for each launch keeps launches apart."


@pytest.fixture
def launch(request, tmp_path):
    """Starts processes as a user does, so that their command lines are their own.

    A stand-in takes JAX's place, unless the test is marked jax.
    """
    path = f"{LIGHT_JAX}:{os.environ['PYTHONPATH']}"
    light = {"PYTHONPATH": path, "LIGHT_JAX_FOLDER": str(tmp_path)}
    jax = {} if request.node.get_closest_marker("jax") else light
    with Pod(3, environment="gke") as pod, contextlib.ExitStack() as running:

        def start(tag, *ranks, script=LAUNCH, **env):
            return [
                running.enter_context(
                    background(
                        "-m",
                        "tpucluster",
                        "run",
                        script,
                        env={**pod.environ(rank), **jax, "TAG": tag, **env},
                    )
                )
                for rank in ranks
            ]

        start.port = pod.port
        yield start


def waiting_child(supervisor):
    """The pid of its command, once that holds a rank."""
    ranks = local_names.in_use("rank/").keys()
    children = Path(f"/proc/{supervisor.pid}/task/{supervisor.pid}/children").read_text().split()
    return next((pid for pid in map(int, children) if not ranks.isdisjoint(open_files(pid))), None)


def wait_until_waiting(supervisors):
    wait_until(lambda: all(map(waiting_child, supervisors)))


def outcomes(processes):
    """One at a time, so that the first wrong outcome shows, and not the wait that it causes."""
    return ((*process.communicate(timeout=90), process.returncode) for process in processes)


def assert_new_launch_won(old, new):
    for output, errors, status in outcomes(new):
        assert (output, status) == ("job: new new new\n", 0), errors
    for _, errors, status in outcomes(old):
        assert status == 1
        assert "HostConflictError: This process is left over from an earlier launch" in errors


@pytest.mark.parametrize(
    ("left_over", "slow"), [((1,), None), ((1,), 1), ((0,), 0), ((0, 1), 0), ((1, 2), 2)]
)
def test_without_an_id_the_new_launch_comes_up_however_slow_a_process_is(launch, left_over, slow):
    old = launch("old", *left_over)
    wait_until_waiting(old)
    new = [launch("new", n, PREPARE_SECONDS=str(2 * (n == slow)))[0] for n in range(3)]
    assert_new_launch_won(old, new)


@pytest.mark.jax
@pytest.mark.parametrize(("left_over", "old_id"), [((0, 1), "1"), ((2,), "")])
def test_with_an_id_the_newer_launch_comes_up(launch, left_over, old_id):
    old = launch("old", *left_over, TPUCLUSTER_RUN_ID=old_id)
    wait_until_waiting(old)
    assert_new_launch_won(old, launch("new", 0, 1, 2, TPUCLUSTER_RUN_ID="2"))


def test_a_leftover_gives_way_while_it_searches_a_busy_host(launch):
    """Found by the chaos run: the new process 0 gave up before its claim was read."""
    old = launch("old", 0, IS_HOST_BUSY="1")
    wait_until_waiting(old)
    assert_new_launch_won(old, launch("new", 0, PREPARE_SECONDS="4") + launch("new", 1, 2))


def test_a_launcher_that_probes_the_port_does_not_hide_its_children(launch):
    """Found by the chaos run: their parent's connection made them look checked in."""
    old = launch("old", 0, 1)
    wait_until_waiting(old)
    wait_until(lambda: listening_sockets(launch.port))
    with socket.create_connection(("127.0.0.1", launch.port)):
        assert_new_launch_won(old, launch("new", 0, 1, PREPARE_SECONDS="2") + launch("new", 2))


def test_a_frozen_leftover_is_named_on_every_host(launch):
    (old,) = launch("old", 1)
    wait_until_waiting([old])
    os.kill(pid := waiting_child(old), signal.SIGSTOP)
    for _, errors, status in outcomes(launch("new", 0, 1, 2, TPUCLUSTER_TIMEOUT="8")):
        assert status == 1
        assert f"`kill -9 {pid}`" in errors.partition("HostsMissingError")[2], errors


def test_an_unrelated_script_is_no_copy(launch, tmp_path):
    (tmp_path / LAUNCH.name).write_text("import time; time.sleep(100)")
    early = launch("new", 1)
    wait_until_waiting(early)
    launch("other", 1, script=tmp_path / LAUNCH.name)
    for output, errors, _ in outcomes(early + launch("new", 0, 2)):
        assert output == "job: new new new\n"
        assert "earlier launch" not in errors


def test_with_an_id_nobody_joins_jax_alone():
    with Pod(2, timeout=2) as pod:
        first = pod.start(0, stock=True, env={"TPUCLUSTER_DISABLE": "1"}, hold=True)
        (peer,) = ready(pod, 1, env={"TPUCLUSTER_RUN_ID": "new"})
        first.release()
        wait_for_roll_call(pod)
        assert_raised(finish(peer), "CoordinatorUnreachableError", "JAX answers", within=5)


def test_nobody_joins_a_running_job_in_which_its_rank_is_held():
    with Pod(2) as pod:
        *running, late = ready(pod, 0, 1, 1)
        assert_connected(finish(*running))
        assert_raised(finish(late), "HostConflictError", f"kill -9 {running[1].pid}", within=10)


@pytest.mark.jax
@pytest.mark.connects
def test_without_an_id_whoever_meets_jax_alone_is_told_of_one():
    with Pod(2) as pod:
        first = pod.start(0, stock=True, env={"TPUCLUSTER_DISABLE": "1"}, hold=True)
        (peer,) = ready(pod, 1)
        first.release()
        wait_for_roll_call(pod)
        (result,) = finish(peer)
    assert f"the last launch's process 0. {NEW_RUN_ID}" in result.output


@pytest.mark.parametrize("run_id", ["", "1"])
def test_whoever_has_lost_its_process_0_is_told_of_an_id_unless_it_has_one(launch, run_id):
    (old,) = launch("old", 0, TPUCLUSTER_RUN_ID=run_id)
    wait_until_waiting([old])
    (peer,) = launch("new", 1, TPUCLUSTER_RUN_ID=run_id, TPUCLUSTER_TIMEOUT="15")
    assert any("still waiting for 1 of 3" in line for line in peer.stderr)
    os.kill(waiting_child(old), signal.SIGKILL)
    errors = peer.stderr.read()
    assert "It was there earlier, and has stopped since" in errors
    assert (f"It may have been the last launch's. {NEW_RUN_ID}" in errors) == (not run_id)


@pytest.mark.parametrize("run_id", ["", "1"])
def test_a_rank_that_is_claimed_twice_tells_of_an_id_unless_there_is_one(run_id):
    with Pod(3, duplicate={2: 1}, env={"TPUCLUSTER_RUN_ID": run_id}) as pod:
        results = finish(*ready(pod, 0, 1, 2))
    assert_raised(results, "HostConflictError", "Rank 1 is claimed twice", within=30)
    assert [NEW_RUN_ID in result.error for result in results] == [not run_id] * 3


@pytest.mark.jax
@pytest.mark.connects
def test_two_launches_that_meet_at_process_0_are_told_of_an_id():
    """They start together, so that nothing shows which is the newer."""
    with Pod(2) as pod:
        first, second = ready(pod, 0, 0)
        first.release()
        wait_for_roll_call(pod)
        results = finish(second, first)
    assert_raised(results, "HostConflictError", "An earlier run's process 0", NEW_RUN_ID, within=60)
