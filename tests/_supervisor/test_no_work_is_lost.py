"""Whatever saves, uploads or cleans up gets to finish, whichever ending is asked for."""

import json
import os
import re
import signal
import time
from pathlib import Path

import pytest
from children import PROGRAMS, python
from machines import Machine
from supervised_jobs import go, is_alive, launch, launch_in_shell, pid_in, report_of

from harness.jobs import Job
from harness.waiting import wait_until
from tpucluster._host.packages import installed_version, numbers

pytestmark = [pytest.mark.spawns, pytest.mark.barrier]

TWICE = ("--max-restarts", "2")
ENDINGS = pytest.mark.parametrize(
    ("options", "variables"),
    [(TWICE, {}), ((), {"TPUCLUSTER_EXIT_AFTER": "0"}), ((), {"TPUCLUSTER_STALL_EXIT": "60"})],
    ids=["restarts", "exit-after", "stall-exit"],
)


@ENDINGS
@pytest.mark.parametrize("send", [os.killpg, os.kill])
def test_a_script_saves_after_its_shell_has_died_of_the_sigterm(options, variables, send):
    with Job(1, SAVE_SECONDS="3", **variables) as job:
        (host,) = launch_in_shell(job, "$TRAIN saves_slowly 0\necho next", *options)
        (job.folder / "go").touch()
        host.wait_for("awaits SIGTERM")
        send(host.pid, signal.SIGTERM)
        assert host.wait() == 143
        assert (job.folder / "checkpoint").exists()
        assert report_of(job, 0)["error"] == "Preempted"


def test_a_preempted_host_has_all_its_time_although_another_has_died():
    with Job(2, SAVE_SECONDS="13", TPUCLUSTER_EXIT_AFTER="0") as job:
        hosts = launch_in_shell(job, "$TRAIN saves_slowly 0\necho next", *TWICE)
        go(job, hosts)
        hosts[0].wait_for("awaits SIGTERM")
        os.killpg(hosts[0].pid, signal.SIGTERM)
        time.sleep(0.5)
        os.killpg(hosts[1].pid, signal.SIGKILL)
        hosts[0].wait()
        assert (job.folder / "checkpoint").exists()
        assert report_of(job, 0)["error"] == "HostLost"


@ENDINGS
def test_a_detached_uploader_finishes_when_no_restart_follows(options, variables):
    with Job(1, **variables) as job:
        (job.folder / "go").touch()
        (host,) = launch(job, "starts_an_uploader_and_raises", 0, *options)
        assert host.wait() == 1
        wait_until((job.folder / "uploaded").exists)


def test_an_uploader_finishes_when_another_host_rules_the_restart_out():
    with Job(2, TPUCLUSTER_EXIT_AFTER="3") as job:
        hosts = launch(job, "leaves_a_child_and_is_killed", 1, *TWICE)
        go(job, hosts)
        hosts[1].wait_for("was killed by SIGKILL")
        os.kill(hosts[0].pid, signal.SIGHUP)
        hosts[1].wait()
        left = pid_in(hosts[1], "left pid")
        assert is_alive(left)
        os.kill(left, signal.SIGKILL)


def test_of_what_a_failed_command_leaves_only_a_holder_of_the_chips_is_ended(tmp_path):
    Machine(tmp_path).add_chips()
    line = f"""
        sleep 60 <{tmp_path}/dev/accel0 >/dev/null 2>&1 & echo $!
        sleep 60 >/dev/null 2>&1 & echo $!
        sleep 1; exit 3
    """
    os.environ["TPUCLUSTER_EXIT_AFTER"] = "0"
    result = python(PROGRAMS / "on_a_machine.py", tmp_path, "run", "sh", "-c", line)
    holder, other = map(int, result.stdout.split())
    assert (result.returncode, is_alive(holder), is_alive(other)) == (3, False, True)
    os.kill(other, signal.SIGKILL)


@pytest.mark.parametrize("options", [(), TWICE])
def test_a_job_that_has_finished_cannot_fail(options):
    line = "$TRAIN none 0\ntest $TPU_WORKER_ID = 0 && sleep 7 && touch uploaded"
    with Job(2, TPUCLUSTER_EXIT_AFTER="0") as job:
        hosts = launch_in_shell(job, line, *options)
        go(job, hosts)
        assert [(host.wait(), host.said) for host in hosts] == [(0, []), (1, [])]
        assert (job.folder / "uploaded").exists()
        assert not list(job.folder.glob("*.json"))


def test_abrupt_exits_with_status_0_are_no_failure():
    with Job(3, TPUCLUSTER_EXIT_AFTER="0", THE_REST="exits_abruptly_in_turn") as job:
        hosts = launch(job, "exits_abruptly_in_turn", 0, *TWICE)
        go(job, hosts)
        assert [(host.wait(), host.said) for host in hosts] == [(0, [])] * 3
        assert [host.output.count("finished") for host in hosts] == [1] * 3
        assert not list(job.folder.glob("*.json"))


def test_nor_are_they_under_a_shell_which_hides_whose_status_it_is():
    with Job(3, THE_REST="exits_abruptly_in_turn") as job:
        hosts = launch_in_shell(job, "$TRAIN exits_abruptly_in_turn 0\necho done", *TWICE)
        go(job, hosts)
        assert [host.wait() for host in hosts] == [0] * 3
        assert [host.output.count("has joined") for host in hosts] == [1] * 3
        assert not list(job.folder.glob("*.json"))


def test_a_kill_that_a_shell_hides_is_still_restarted():
    with Job(2, TPUCLUSTER_EXIT_AFTER="0") as job:
        hosts = launch_in_shell(job, "$TRAIN is_killed 1\necho done", *TWICE)
        go(job, hosts)
        assert [host.wait() for host in hosts] == [0, 0]
        assert all("attempt 1 has joined" in host.output for host in hosts)


@pytest.mark.jax
@pytest.mark.skipif(numbers(installed_version("jax")) < (0, 8), reason="no recoverability")
def test_the_survivors_of_a_recoverable_job_live():
    options = json.dumps({"jax_enable_recoverability": True})
    with Job(2, real=True, OPTIONS=options, TPUCLUSTER_EXIT_AFTER="0") as job:
        hosts = launch(job, "is_killed", 1, *TWICE)
        go(job, hosts)
        assert hosts[1].wait() == 137
        assert "jax_enable_recoverability" in hosts[1].said[-1]
        hosts[0].wait_for("was killed by SIGKILL")
        with pytest.raises(AssertionError, match="still running"):
            hosts[0].wait(12)


def test_a_restart_asks_what_is_left_to_end_and_frees_its_shared_memory():
    with Job(1) as job:
        (job.folder / "go").touch()
        (host,) = launch(job, "shares_memory_and_is_killed", 0, *TWICE)
        assert host.wait() == 0
        assert (job.folder / "asked to end").exists()
        assert not Path(re.search(r"shares (\S+)", host.output)[1]).exists()
