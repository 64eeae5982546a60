"""A certain end, and --max-restarts. With REAL_JAX=1 these run on JAX itself."""

import json
import os
import re
import signal

import pytest
from supervised_jobs import (
    SCRIPT,
    go,
    is_alive,
    launch,
    launch_in_shell,
    pid_in,
    report_of,
    wait_until_met,
)

from harness.jobs import Job
from harness.waiting import wait_until

pytestmark = [pytest.mark.spawns, pytest.mark.barrier]

TWICE = ("--max-restarts", "2")


def assert_not_restarted(hosts, *reasons):
    for host in hosts:
        host.wait()
        (line,) = [line for line in host.said if "is not started again" in line] or [host.output]
        assert any(reason in line for reason in reasons), host
        assert "attempt 1" not in host.output


def test_a_process_0_that_holds_the_gil_is_killed():
    with Job(2, TPUCLUSTER_EXIT_AFTER="0", THE_REST="holds_the_gil") as job:
        hosts = launch(job, "is_killed", 1)
        go(job, hosts)
        assert [host.wait(40) for host in hosts] == [1, 137]
        assert "was killed by SIGKILL" in report_of(job, 0)["message"]


def test_unasked_it_ends_nothing():
    with Job(2) as job:
        if job.is_real:
            pytest.skip("JAX ends such a job itself")
        hosts = launch(job, "leaves_a_child_and_is_killed", 1)
        go(job, hosts)
        assert hosts[1].wait() == 137
        left = pid_in(hosts[1], "left pid")
        assert is_alive(left)
        os.kill(left, signal.SIGKILL)
        hosts[0].wait_for("was killed by SIGKILL")
        with pytest.raises(AssertionError, match="still running"):
            hosts[0].wait(7)


@pytest.mark.parametrize("culprit", [0, 1])
@pytest.mark.parametrize("mishap", ["leaves_a_child_and_is_killed", "crashes"])
def test_a_job_recovers_and_does_not_look_failed(mishap, culprit):
    with Job(3, TPUCLUSTER_EXIT_AFTER="0") as job:
        hosts = launch(job, mishap, culprit, *TWICE)
        go(job, hosts)
        assert [host.wait() for host in hosts] == [0, 0, 0], hosts
        for host in hosts:
            assert host.output.count("has joined") == 2
            assert "attempt 1 has joined" in host.output
            assert host.said[-1].startswith("starting the command again, as restart 1 of at most 2")
        assert not list(job.folder.glob("*.json"))
        assert mishap == "crashes" or not is_alive(pid_in(hosts[culprit], "left pid"))


@pytest.mark.jax
def test_a_stall_is_restarted():
    with Job(2, real=True, TPUCLUSTER_STALL_EXIT="5", TPUCLUSTER_EXIT_AFTER="0") as job:
        hosts = launch(job, "work", 1, *TWICE)
        go(job, hosts)
        assert [host.wait() for host in hosts] == [0, 0], hosts
        assert all("attempt 1 has joined" in host.output for host in hosts)


def test_the_last_report_lists_the_earlier_failures():
    with Job(2, TPUCLUSTER_EXIT_AFTER="0", TPUCLUSTER_RETRY_STATUS="42") as job:
        hosts = launch(job, "is_killed", 1, *TWICE, FAILING_ATTEMPTS="9")
        go(job, hosts)
        assert hosts[1].wait() == 137
        assert hosts[0].wait() in (42, 134)  # JAX may be first, with its abort.
        for number, host in enumerate(hosts):
            assert host.said[-1].endswith("because --max-restarts is 2."), host
            report = report_of(job, number)
            attempts = [*report["earlier"], report]
            assert [each["error"] for each in attempts] == ["Killed"] * 3
            assert [each["time"] for each in attempts] == sorted(each["time"] for each in attempts)
            assert report["version"] == 1


@pytest.mark.parametrize("mishap", ["raises", "fails_to_import", "has_a_bug_in_a_pool_worker"])
def test_a_failure_that_is_not_retryable_is_final(mishap):
    with Job(2, TPUCLUSTER_EXIT_AFTER="0") as job:
        (job.folder / "go").touch()
        hosts = launch(job, mishap, 1, *TWICE)
        assert_not_restarted(hosts, "the failure is not retryable")


@pytest.mark.parametrize("culprit", [0, 1])
@pytest.mark.parametrize(
    ("number", "reason"), [(signal.SIGTERM, "SIGTERM"), (signal.SIGKILL, "is lost")]
)
def test_a_signal_to_one_supervisor_rules_a_restart_out(culprit, number, reason):
    with Job(3, TPUCLUSTER_EXIT_AFTER="0") as job:
        hosts = launch(job, "ignores_sigterm", culprit, *TWICE)
        go(job, hosts)
        hosts[culprit].wait_for("ignores SIGTERM")
        os.kill(hosts[culprit].pid, number)
        if number == signal.SIGTERM:
            hosts[culprit].wait_for("has got SIGTERM")
            os.kill(pid_in(hosts[culprit]), signal.SIGKILL)
        else:
            del hosts[culprit]
        assert_not_restarted(hosts, reason)


def test_an_exit_after_sigterm_has_the_retry_status_on_every_host():
    with Job(2, TPUCLUSTER_RETRY_STATUS="42") as job:
        hosts = launch(job, "saves_on_sigterm", 1, *TWICE, THE_REST="finishes")
        go(job, hosts)
        hosts[1].wait_for("awaits SIGTERM")
        os.kill(hosts[1].pid, signal.SIGTERM)
        assert [host.wait() for host in hosts] == [42, 42], hosts
        assert report_of(job, 0)["error"] == "Preempted"


@pytest.mark.parametrize(("options", "status"), [((), 0), (TWICE, 143)])
def test_without_a_retry_status_every_host_says_once_that_a_sigterm_came(options, status):
    with Job(2) as job:
        hosts = launch(job, "saves_on_sigterm", 1, *options, THE_REST="finishes")
        go(job, hosts)
        hosts[1].wait_for("awaits SIGTERM")
        os.kill(hosts[1].pid, signal.SIGTERM)
        assert [host.wait() for host in hosts] == [status] * 2, hosts
        assert [["may be unfinished" in line for line in host.said] for host in hosts] == [
            [True]
        ] * 2
        assert report_of(job, 0)["status"] == status


@pytest.mark.jax
@pytest.mark.parametrize("options", [None, TWICE])
def test_so_it_does_when_only_jax_has_seen_the_signal(options):
    saves = (
        "import jax, os; from jax.experimental import multihost_utils as hosts; "
        "jax.distributed.initialize(); jax.process_index() and os.kill(os.getpid(), 15); "
        "any(hosts.reached_preemption_sync_point(n) or hosts.sync_global_devices('') "
        "for n in range(10**5))"
    )
    with Job(2, real=True, TPUCLUSTER_WATCH="1") as job:
        hosts = job.run_all(*options, "-c", saves) if options else job.start_all("-c", saves)
        assert [host.wait() for host in hosts] == [143 if options else 0] * 2, hosts
        assert [["may be unfinished" in line for line in host.said] for host in hosts] == [
            [True]
        ] * 2


def test_an_older_launch_gives_way_and_is_not_restarted():
    with Job(2, TPUCLUSTER_EXIT_AFTER="0") as job:
        (old,) = launch(job, "none", 0, *TWICE, hosts=[0])
        wait_until_met([old])
        old.wait_for("waiting for", 30)
        hosts = launch(job, "none", 0, *TWICE)
        assert_not_restarted([old], "given way to a newer launch")
        go(job, hosts)
        assert [host.wait() for host in hosts] == [0, 0], hosts


def test_a_shell_script_is_restarted_whole():
    with Job(2, TPUCLUSTER_EXIT_AFTER="0") as job:
        line = f"echo prepared; python {SCRIPT} is_killed 1; exit $?"
        hosts = job.run_all(*TWICE, "sh", "-c", line)
        go(job, hosts)
        assert [host.wait() for host in hosts] == [0, 0], hosts
        assert [host.output.count("prepared") for host in hosts] == [2, 2]
        wait_until(lambda: "SIGKILL" in hosts[0].output)


@pytest.mark.parametrize("mishap", ["loses_a_pool_worker", "loses_its_own_loader"])
def test_the_kill_of_a_worker_process_is_retried(mishap):
    with Job(2, TPUCLUSTER_EXIT_AFTER="0") as job:
        hosts = launch(job, mishap, 1, *TWICE)
        go(job, hosts)
        assert [host.wait() for host in hosts] == [0, 0], hosts
        assert all("attempt 1 has joined" in host.output for host in hosts)


def test_the_advised_retry_on_retries():
    with Job(2, TPUCLUSTER_EXIT_AFTER="0") as job:
        hosts = launch(job, "cannot_connect", 1, *TWICE, "--retry-on=KeyError")
        go(job, hosts)
        assert_not_restarted(
            hosts, "not retryable. To have it retried, give --retry-on KeyError,Co"
        )
        advice = hosts[0].said[-1].rstrip(".").split()[-2:]
        hosts = launch(job, "cannot_connect", 1, *TWICE, *advice)
        assert [host.wait() for host in hosts] == [0, 0], hosts


def test_the_same_crash_at_every_start_is_given_up():
    with Job(2, TPUCLUSTER_EXIT_AFTER="0", FAILING_ATTEMPTS="99") as job:
        hosts = launch(job, "crashes", 1, "--max-restarts=50")
        go(job, hosts)
        for host in hosts:
            assert host.wait() != 0
            assert host.output.count("has joined") == 3
            assert "3 attempts in a row have failed alike, before they made any" in host.said[-1]


@pytest.mark.jax
def test_the_same_kill_of_a_job_that_trains_is_not():
    with Job(2, real=True, TPUCLUSTER_EXIT_AFTER="0", FAILING_ATTEMPTS="3") as job:
        hosts = launch(job, "trains_and_is_killed", 1, "--max-restarts=50", THE_REST="trains")
        go(job, hosts)
        assert [host.wait() for host in hosts] == [0, 0], hosts
        assert all("attempt 3 has joined" in host.output for host in hosts)


def test_status_shows_the_policy_and_the_earlier_attempts():
    with Job(1) as job:
        (job.folder / "go").touch()
        line = f"python {SCRIPT} is_killed 0 || exit; sleep 60"
        host = job.run(0, *TWICE, "--stall-exit=0.5h", "--run-id", "a b", "sh", "-c", line)
        host.wait_for("finished")
        text, as_json = (job.start(0, "-m", "tpucluster", "status", *o) for o in ([], ["--json"]))
        text.wait()
        as_json.wait()
        _, policy, attempt, *_ = text.output.partition(f"pid {host.pid}:")[2].splitlines()
        assert policy == (
            "  In force: --max-restarts 2 --exit-after 30s --stall-warn 5m --stall-exit 30m "
            "--run-id 'a b' --compare warn."
        )
        assert re.match("  Attempt 1 failed at 20.*Z: worker 0 .* was killed by SIGKILL", attempt)
        (ours,) = [s for s in json.loads(as_json.output)["supervisors"] if s["pid"] == host.pid]
        assert (ours["policy"]["stall_exit"], ours["earlier"][0]["error"]) == (1800, "Killed")


def test_a_script_that_outlives_its_supervisor_leaves_the_report_alone():
    with Job(2, TIMEOUT="1") as job:
        (job.folder / "late.py").write_text(
            "import os, runpy, time; print('waits', flush=True)\n"
            "while not os.path.exists('go'): time.sleep(0.1)\n"
            f"runpy.run_path('{SCRIPT}')"
        )
        line = "(python late.py none 0; echo over) & wait"
        (host,) = launch_in_shell(job, line, hosts=[1])
        host.wait_for("waits")
        os.kill(host.pid, signal.SIGTERM)
        host.wait()
        (job.folder / "go").touch()
        host.wait_for("over")
        assert "CoordinatorUnreachableError" in host.output
        assert report_of(job, 1)["error"] == "Killed"
