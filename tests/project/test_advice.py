"""Each test provokes a fault, takes the fix from what was printed, and sees it work."""

import os
import re
import shlex
import signal
import subprocess
import sys

import pytest
from children import PROGRAMS, background
from hosts import wait_for_roll_call
from machines import Machine, checks_in
from platforms import SLURM, gce

from harness.jobs import Job
from tpucluster import ConfigurationError
from tpucluster._base.settings import Settings
from tpucluster._detect.resolver import Resolver
from tpucluster.testing import Fault

pytestmark = [pytest.mark.long, pytest.mark.spawns]

ADVISED = PROGRAMS / "advised.py"


def command_in(text, start):
    return re.search(rf"`({start}[^`]*)`", text)[1]


def variables_in(text):
    return dict(word.split("=", 1) for word in shlex.split(command_in(text, "TPU_")))


def variable_in(text, verb):
    return re.search(rf"{verb} ([A-Z_]+)", text)[1]


def type_in(job, command):
    subprocess.run(["sh", "-ec", command], env=job.environ(0), check=True, timeout=60)


def assert_comes_up(job, program="trains", **options):
    hosts = job.start_all(ADVISED, program, **options)
    for rank, host in enumerate(hosts):
        assert (host.wait(), f"connected as {rank} of" in host.output) == (0, True), host


def error_of(host):
    assert host.wait() == 1, host
    return host.output.rpartition("\ntpucluster.")[2]


@pytest.mark.isolated
@pytest.mark.parametrize("start", ["tpucluster stop", "kill"])
def test_a_relaunch_meets_a_running_job(start):
    with Job(2, real=True) as job:
        old = job.start_all(ADVISED, "runs_on")
        for host in old:
            host.wait_for("connected")
        first, peer = map(error_of, job.start_all(ADVISED, "trains", TPUCLUSTER_RUN_ID="new"))
        assert f"by pid {old[1].pid} " in peer
        type_in(job, command_in(peer, start))
        if start == "kill":
            type_in(job, command_in(first, start))
        assert [host.wait() < 0 for host in old] == [True, True]
        assert_comes_up(job)


@pytest.mark.isolated
def test_a_holder_in_another_pid_namespace_has_no_pid():
    inside = ["unshare", "--pid", "--fork", "--mount-proc", sys.executable]
    with Job(2, TPUCLUSTER_TIMEOUT="1") as job:
        old = job.start(1, ADVISED, "trains", TPUCLUSTER_TIMEOUT="100")
        old.wait_for("still waiting")
        os.kill(old.pid, signal.SIGSTOP)
        first = job.start(0, ADVISED, "trains", TPUCLUSTER_TIMEOUT="100")
        job.start(1, ADVISED, "trains", before=inside, TPUCLUSTER_TIMEOUT="100")
        first.wait_for("not visible from here")
        assert "kill" not in first.output
        type_in(job, command_in(first.output, "tpucluster stop"))
        assert_comes_up(job, TPUCLUSTER_TIMEOUT="60")


@pytest.mark.parametrize("way", ["command", "variable"])
def test_another_program_holds_the_port(way):
    with Job(1) as job, Job(1) as spare:
        serve = f"import socket, time; s = socket.create_server(('127.0.0.1', {job.pod.port}))"
        with background("-c", f"{serve}; time.sleep(100)"):
            wait_for_roll_call(job.pod)
            error, env = error_of(job.start(0, ADVISED, "trains")), {}
            if way == "command":
                type_in(job, command_in(error, "kill"))
            else:
                env = {variable_in(error, "or set"): str(spare.pod.port)}
            assert_comes_up(job, **env)


def test_another_process_holds_the_lock_and_the_chips(tmp_path):
    machine = Machine(tmp_path)
    machine.add_chips()
    for check in ("lock", "chips"):
        with machine.holder(tmp_path / "dev/accel0") as holder:
            fix = checks_in(machine.command("doctor", "--json").stdout)[check]["fix"]
            subprocess.run(["sh", "-ec", fix], check=True, timeout=60)
            assert holder.wait(60) == -signal.SIGKILL
        assert checks_in(machine.command("doctor", "--json").stdout)[check]["status"] != "fail"


@pytest.mark.parametrize(
    ("environment", "size", "host", "env"),
    [
        ("gce", 2, 0, {}),
        ("gce-multislice", 2, 0, {}),
        ("gke", 2, 0, {}),
        ("gke", 2, 0, {"TPU_WORKER_HOSTNAMES": "localhost"}),
    ],
)
def test_a_script_that_runs_on_one_host(environment, size, host, env):
    with Job(size, environment=environment, **env) as job:
        alone = job.start(host, ADVISED, "trains")
        alone.wait_for("alone instead")
        (message, *_) = [line for line in alone.output.splitlines() if "tpucluster: " in line]
        assert "--worker=all" in message or "kubectl" in message
        os.kill(alone.pid, signal.SIGKILL)
        alone.wait()
        again = job.start(host, ADVISED, "trains", **variables_in(message))
        assert (again.wait(), again.output) == (0, "connected as 0 of 1\n")


def test_a_slow_host():
    with Job(2, TPUCLUSTER_TIMEOUT="0.5") as job:
        error, _ = map(error_of, job.start_all(ADVISED, "is_late"))
        assert "Read the missing hosts' logs first" in error
        assert_comes_up(job, "is_late", **{variable_in(error, "only slow, raise"): "60"})
        hosts = job.run_all(re.search(r"or the (--\S+) of", error)[1], "1m", ADVISED, "is_late")
        assert [host.wait() for host in hosts] == [0, 0], hosts


def test_the_metadata_server_is_down():
    with Job(1, environment="gce", TPUCLUSTER_METADATA_DEADLINE="1") as job:
        (server,) = job.pod.servers
        server.set_fault(Fault(503, count=8))
        error = error_of(job.start(0, ADVISED, "trains"))
        server.set_fault(Fault(503, count=6))
        assert_comes_up(job, **{variable_in(error, "longer, raise"): "60"})
        type_in(job, f"{command_in(error, 'tpucluster env')} > {job.folder}/variables")
        server.set_fault(Fault("refuse"))
        assert_comes_up(job, before=["sh", "-c", '. ./variables; "$@"', "-", sys.executable])


def test_the_file_limit_is_too_low():
    def under(limit):
        return {"before": ["sh", "-c", f'{limit}; "$@"', "-", sys.executable]}

    with Job(2) as job:
        error = error_of(job.start(0, ADVISED, "trains", **under("ulimit -n 20")))
        assert_comes_up(job, **under(re.search(r"ulimit -n \d+", error)[0]))


@pytest.mark.jax
def test_a_proxy_is_in_the_way():
    with Job(1, real=True, https_proxy="http://127.0.0.1:1", TPUCLUSTER_ROLL_CALL="0") as job:
        doctor = job.start(0, "-m", "tpucluster", "doctor", "--json")
        doctor.wait()
        fix = checks_in(doctor.output)["proxy"]["fix"]
        assert_comes_up(job, before=["sh", "-c", f'{fix}; "$@"', "-", sys.executable])


@pytest.mark.parametrize("size", [1, 2])
def test_a_loaders_child_runs_initialize_again(size):
    with Job(size, TPUCLUSTER_REPORT="report") as job:
        for host in job.start_all(ADVISED, "starts_a_loader"):
            assert (host.wait(), "kill" in host.output) == (0, False)
        assert not (job.folder / "report").exists()
        *rest, last = ADVISED.read_text().splitlines()
        guarded = [*rest, command_in(host.output, "if __name__"), f"    {last}"]
        (job.folder / "guarded.py").write_text("\n".join(guarded))
        for host in job.start_all("guarded.py", "starts_a_loader"):
            host.wait_for("the loader ended with 0")


def test_a_rank_that_is_claimed_twice_names_its_source():
    with Job(3) as job:
        for error in map(error_of, job.start_all(ADVISED, "claims_rank_1")):
            assert "a rank of its own, by argument process_id" in error
            assert "TPU_WORKER_ID" not in error


@pytest.mark.python
def test_a_traceback_shows_the_users_call_and_none_of_ours():
    with Job(2, TPUCLUSTER_TIMEOUT="0.1") as job:
        error_of(host := job.start(0, ADVISED, "trains"))
        files = re.findall(r'File ".*?([^/"]+)"', host.output)
    assert files == ["advised.py"] * 2 + ["tracebacks.py"] * (sys.version_info < (3, 11))


@pytest.mark.jax
def test_a_swallowed_error_is_recalled_as_the_backend_starts():
    with Job(2, real=True, TPUCLUSTER_TIMEOUT="0.1") as job:
        host = job.start(0, ADVISED, "swallows_the_error")
        host.wait_for("although initialize() has failed")
        host.wait_for("HostsMissingError: 1 of 2 processes did not reach initialize()")


@pytest.mark.jax
def test_a_backend_with_fewer_processes_than_the_job():
    with Job(2, real=True) as job:
        for host in job.start_all(ADVISED, "joins_only_its_slice"):
            host.wait_for("the job has 2 processes, but the TPU backend has joined only 1")
            assert "MEGASCALE_NUM_SLICES" in host.output


@pytest.mark.parametrize(
    ("env", "keys", "words"),
    [
        ({}, {}, "tpu-vm ssh"),
        ({}, {"TPU_WORKER_ID": 0}, "instance-groups managed"),
        (SLURM, {}, "srun"),
        ({"RAY_JOB_ID": "01"}, {}, "ray status"),
    ],
)
def test_the_advice_is_the_launchers(server, env, keys, words):
    server.attributes = gce(0, **keys)
    with Resolver(Settings({**os.environ, **env})) as resolver:
        resolver.cluster()
    assert words in resolver.advice.run_everywhere


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("JAX_COORDINATOR_ADDRESS", "$(JOB_NAME)-0.svc:1", "JOB_NAME comes earlier"),
        ("TPU_WORKER_HOSTNAMES", "a,${OTHER}", "a shell that knows OTHER"),
    ],
)
def test_a_reference_that_was_not_expanded(server, name, value, words):
    server.attributes = gce(0)
    with Resolver(Settings({**os.environ, name: value})) as resolver:
        error = pytest.raises(ConfigurationError, resolver.cluster).value
    assert ("was not expanded" in str(error), words in str(error)) == (True, True)
