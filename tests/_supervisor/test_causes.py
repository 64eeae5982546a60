"""Every host learns why a process has died. With REAL_JAX=1 these run on JAX itself."""

import json
import os
import signal
import time

import pytest
from children import line_of
from supervised_jobs import SCRIPT, go, launch, launch_in_shell, pid_in, report_of, wait_until_met

from harness.jobs import FIRST, Job
from harness.waiting import wait_until
from tpucluster._host.packages import installed_version, numbers

pytestmark = [pytest.mark.spawns, pytest.mark.barrier]

CULPRITS = pytest.mark.parametrize("culprit", [0, 1])
OF_ENDING = ("ending this process", "the job has failed and this process has not ended")
DEATHS = {
    "is_killed": ("Killed", "was killed by SIGKILL.", 137),
    "crashes": ("Crashed", f"crashed with SIGSEGV, at {line_of(SCRIPT.name, '# Crash.')}", 139),
    "aborts": ("Crashed", f"aborted with SIGABRT, at {line_of(SCRIPT.name, '# Abort.')}", 134),
    "exits_abruptly": ("SystemExit", "exited with status 3", 3),
    "raises_status": ("SystemExit", "exited with status 3", 3),
    "raises_text": ("SystemExit", "exited with the message 'no such dataset'", 1),
}


def assert_all_name(job, hosts, culprit, error, words):
    for number, host in enumerate(hosts):
        host.wait()
        (line,) = [line for line in host.said if not line.startswith(OF_ENDING)] or [host.output]
        assert words in line, host
        assert line.startswith(f"worker {culprit} ("), host
        report = report_of(job, number)
        assert (report["error"], report["ranks"]) == (error, [culprit]), (report, host)
        assert words in report["message"]


@CULPRITS
@pytest.mark.parametrize("mishap", DEATHS)
def test_a_death_is_named_once_on_every_host(mishap, culprit):
    error, words, status = DEATHS[mishap]
    with Job(2, TPUCLUSTER_EXIT_AFTER="1") as job:
        hosts = launch(job, mishap, culprit)
        go(job, hosts)
        assert_all_name(job, hosts, culprit, error, words)
        assert hosts[culprit].wait() == status


@CULPRITS
def test_a_script_without_initialize(culprit):
    with Job(2, TPUCLUSTER_EXIT_AFTER="1", WITHOUT_INITIALIZE="1") as job:
        if job.is_real:
            pytest.skip("a real JAX wants more of a backend than the stand-in has")
        hosts = launch(job, "is_killed", culprit)
        go(job, hosts)
        assert_all_name(job, hosts, culprit, "Killed", "was killed by SIGKILL.")


@pytest.mark.python
def test_a_crash_has_its_line_on_every_build_of_python():
    error, words, _ = DEATHS["crashes"]
    with Job(2, TPUCLUSTER_EXIT_AFTER="1") as job:
        hosts = launch(job, "crashes", 1)
        go(job, hosts)
        assert_all_name(job, hosts, 1, error, words)


def test_what_the_watch_has_said_is_not_repeated():
    with Job(2, TPUCLUSTER_EXIT_AFTER="1") as job:
        hosts = launch(job, "raises", 1)
        go(job, hosts)
        assert_all_name(job, hosts, 1, "ValueError", "raised ValueError: bad shard 3")
        assert [host.wait() for host in hosts] == [1, 1]


@CULPRITS
def test_a_failure_before_initialize_spares_the_rest_their_time_out(culprit):
    with Job(3, TPUCLUSTER_EXIT_AFTER="0", TPUCLUSTER_RETRY_STATUS="42", TIMEOUT="600") as job:
        hosts = launch(job, "fails_to_import", culprit)
        where = line_of(SCRIPT.name, "import no_such_package")
        words = f"No module named 'no_such_package', at {where}"
        assert_all_name(job, hosts, culprit, "ModuleNotFoundError", words)
        assert [host.wait() for host in hosts] == [1, 1, 1]
        report = report_of(job, 2)
        assert (report["retryable"], report["phase"]) == (False, "bring-up")


@CULPRITS
def test_a_host_that_runs_is_told_from_one_where_nothing_was_started(culprit):
    with Job(4, TIMEOUT="16") as job:
        (late,) = launch(job, "dawdles", culprit, hosts=[culprit])
        waiting, _ = launch(job, "dawdles", culprit, hosts=[1 - culprit, 2])
        for host in (late, waiting):
            host.wait_for(f"It is at {line_of(SCRIPT.name, '# Dawdle.')}")
            (line,) = [line for line in host.said if "has been running for" in line]
            assert line.startswith(f"worker {culprit} (")
            host.wait_for("no supervisor of this launch has been heard from on worker 3")


@CULPRITS
@pytest.mark.parametrize("sigterm", ["told of no SIGTERM", "got SIGTERM, as in a preemption"])
def test_a_host_that_is_lost_with_its_supervisor(culprit, sigterm):
    with Job(2, TPUCLUSTER_EXIT_AFTER="1") as job:
        hosts = launch(job, "ignores_sigterm", culprit)
        go(job, hosts)
        hosts[culprit].wait_for("ignores SIGTERM")
        if sigterm.startswith("got"):
            os.kill(hosts[culprit].pid, signal.SIGTERM)
            hosts[culprit].wait_for("has got SIGTERM")
            time.sleep(3)  # A preemption's notice. The command hears of it before the other hosts.
        os.killpg(hosts[culprit].pid, signal.SIGKILL)
        other = hosts[1 - culprit]
        other.wait()
        (line,) = [line for line in other.said if "was lost with its supervisor" in line]
        assert f"It had {sigterm}" in line
        assert report_of(job, 1 - culprit)["error"] == "HostLost"


def test_a_healthy_job_hears_nothing():
    with Job(3) as job:
        hosts = launch(job, "none", 0, "--max-restarts", "2")
        go(job, hosts)
        assert [(host.wait(), host.said) for host in hosts] == [(0, [])] * 3
        assert not list(job.folder.glob("*.json"))


def test_a_supervisor_works_alone_beside_a_host_without_one():
    with Job(2, TPUCLUSTER_EXIT_AFTER="1") as job:
        plain = job.start(0, SCRIPT, "is_killed", 1, TPUCLUSTER_RESTART_COUNT="0")
        (supervised,) = launch(job, "is_killed", 1, hosts=[1])
        (job.folder / "go").touch()
        assert supervised.wait() == 137
        assert "was killed by SIGKILL" in report_of(job, 1)["message"]
        assert plain.wait() == 1
        assert "SIGKILL" not in plain.output


def test_two_jobs_on_the_same_hosts_do_not_hear_each_other():
    with Job(2) as job, Job(2) as other_job:
        # Both ports lead to the same ones for the hub.
        port = job.pod.port + (10_000 if job.pod.port < 50_000 else -10_000)
        healthy = launch(other_job, "is_killed", 1, JAX_COORDINATOR_PORT=str(port))
        hosts = launch(job, "is_killed", 1, TPUCLUSTER_EXIT_AFTER="0")
        wait_until_met(healthy)
        go(job, hosts)
        wait_until(lambda: not any(host.is_running for host in hosts))
        assert [(host.is_running, host.said) for host in healthy] == [(True, [])] * 2


@pytest.mark.jax
@pytest.mark.skipif(numbers(installed_version("jax")) < (0, 7), reason="no short heartbeat")
@pytest.mark.parametrize(("culprit", "freeze"), [(2, "host"), (2, "process"), (0, "host")])
def test_a_frozen_host_is_named_and_not_those_that_jax_aborts(culprit, freeze):
    arguments = json.dumps({"heartbeat_timeout_seconds": 10})
    with Job(3, real=True, ARGUMENTS=arguments, TPUCLUSTER_STALL_WARN="off") as job:
        hosts = launch(job, "work", culprit)
        go(job, hosts)
        frozen = -hosts[culprit].pid if freeze == "host" else pid_in(hosts[culprit])
        os.kill(frozen, signal.SIGSTOP)
        assert [host.wait() for host in hosts if host is not hosts[culprit]] == [134, 134]
        os.kill(frozen, signal.SIGCONT)
        for number, host in enumerate(hosts):
            host.wait()
            report = report_of(job, number)
            assert (report["error"], report["ranks"]) == ("LostContact", [culprit]), (report, host)
            (line,) = [line for line in host.said if "no answer" not in line]
            assert line.startswith(f"lost contact with worker {culprit} ("), host
            assert "likely cause" in line


def test_a_pause_of_worker_0_while_another_host_starts_is_no_loss():
    with Job(2, TPUCLUSTER_EXIT_AFTER="0") as job:
        (first,) = launch(job, "none", 0, hosts=[0])
        wait_until_met([first])
        os.killpg(first.pid, signal.SIGSTOP)
        (second,) = launch(job, "none", 0, hosts=[1])
        time.sleep(8)
        os.killpg(first.pid, signal.SIGCONT)
        go(job, [first, second])
        assert [first.wait(), second.wait()] == [0, 0]
        assert "lost" not in first.output + second.output
        assert not list(job.folder.glob("*.json"))


@pytest.mark.parametrize("script", ["$TRAIN is_killed 1", "python -c 'import os; os.abort()'"])
def test_a_probe_that_has_failed_is_not_the_cause_of_a_later_death(script):
    with Job(2, TPUCLUSTER_EXIT_AFTER="0") as job:
        (job.folder / "go").touch()
        line = f"python -c 'import absent_package' || echo without\n{script}\nexit $?"
        for number, host in enumerate(launch_in_shell(job, line)):
            host.wait()
            assert report_of(job, number)["error"] in ("Killed", "Crashed"), host
            assert "absent_package" not in str(host.said)


def test_an_error_before_initialize_under_a_shell_is_the_cause():
    with Job(2, TPUCLUSTER_EXIT_AFTER="0") as job:
        for number, host in enumerate(launch_in_shell(job, "$TRAIN fails_to_import 1\nexit $?")):
            assert host.wait() == 1
            assert report_of(job, number)["error"] == "ModuleNotFoundError"


@pytest.mark.parametrize("mishap", ["is_killed", "raises"])
def test_a_host_has_one_name_when_a_framework_gives_out_the_ranks(mishap):
    with Job(3, TPUCLUSTER_EXIT_AFTER="0") as job:
        hosts = []
        for worker, rank in enumerate([0, 2, 1]):
            arguments = json.dumps({"num_processes": 3, "process_id": rank})
            hosts += launch(job, mishap, 1, hosts=[worker], ARGUMENTS=arguments)
        go(job, hosts)
        for number, host in enumerate(hosts):
            host.wait()
            (line,) = [line for line in host.said if not line.startswith(OF_ENDING)]
            assert line.startswith("process 2 (127.0.1.2) "), host
            assert FIRST in line
            report = report_of(job, number)
            assert (report["ranks"], report["hosts"]) == ([2], ["127.0.1.2"])


def test_the_scripts_log_handlers_get_the_supervisors_account():
    script = f"""
import logging, runpy, sys
handler = logging.FileHandler("records")
handler.setFormatter(logging.Formatter("%(json_fields)s", defaults=dict(json_fields="")))
logging.getLogger().addHandler(handler)
sys.argv = ["", "is_killed", "1"]
runpy.run_path({str(SCRIPT)!r})
"""
    with Job(2, TPUCLUSTER_EXIT_AFTER="1") as job:
        hosts = job.run_all("-c", script)
        go(job, hosts)
        hosts[0].wait()
        records = (job.folder / "records").read_text()
    assert records.count("'kind': 'failure'") == 1
    assert "'error': 'Killed'" in records


@pytest.mark.jax
@pytest.mark.skipif(numbers(installed_version("jax")) < (0, 7), reason="no short heartbeat")
def test_an_abrupt_exit_with_0_is_the_cause_once_jax_aborts_the_rest():
    with Job(2, real=True, ARGUMENTS=json.dumps({"heartbeat_timeout_seconds": 10})) as job:
        hosts = launch(job, "vanishes", 1)
        go(job, hosts)
        assert [host.wait() for host in hosts] == [134, 0]
        assert "worker 1 (127.0.1.2) ended with status 0" in report_of(job, 0)["message"]
