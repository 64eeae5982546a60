import http.client
import os
import signal
import threading

import pytest
from children import PROGRAMS, background

from harness.waiting import wait_until
from tpucluster import ConfigurationError
from tpucluster.testing import Fault, MetadataServer, Pod


def ask(server, key="k", flavor="Google"):
    connection = http.client.HTTPConnection(server.address, timeout=0.5)
    try:
        path = f"/computeMetadata/v1/instance/attributes/{key}"
        connection.request("GET", path, headers={"Metadata-Flavor": flavor})
        response = connection.getresponse()
        return response.read().decode() if response.status == 200 else response.status
    except (OSError, http.client.HTTPException) as error:
        return type(error)
    finally:
        connection.close()


@pytest.mark.parametrize(
    ("fault", "answers"),
    [
        (Fault("refuse"), [ConnectionRefusedError] * 2),
        (Fault("refuse", after=1), ["value", ConnectionRefusedError]),
        (Fault("reset", count=1), [ConnectionResetError, "value"]),
        (Fault("silent"), [TimeoutError]),
        (Fault("drip"), [TimeoutError]),
        (Fault("slow", delay=5), [TimeoutError]),
        (Fault("truncate"), [http.client.IncompleteRead]),
        (Fault(503, rate=0.5, seed=1), [503, "value", "value", 503]),
        (Fault("503", key="other"), ["value"]),
    ],
)
def test_faults_leave_nothing_behind(fault, answers):
    threads, descriptors = set(threading.enumerate()), os.listdir("/proc/self/fd")
    with MetadataServer({"k": "value"}, fault=fault) as server:
        assert [ask(server) for _ in answers] == answers
    assert set(threading.enumerate()) <= threads
    assert os.listdir("/proc/self/fd") == descriptors


def test_the_request_log():
    with MetadataServer({"k": "value"}) as server:
        assert [ask(server), ask(server, "x"), ask(server, flavor="")] == ["value", 404, 403]
    log = [(request.key, request.connection, request.outcome) for request in server.requests]
    assert log == [("k", 1, "200"), ("x", 2, "404"), ("k", 3, "403")]


@pytest.mark.parametrize(
    "make",
    [
        lambda: Fault("flaky"),
        lambda: Fault("reset", rate=2),
        lambda: Pod(0),
        lambda: Pod(2.5),
        lambda: Pod(environment="aws"),
        lambda: Pod(2, missing=[2]),
        lambda: Pod().run(),
        lambda: Pod(devices_per_host=0),
    ],
)
def test_bad_arguments(make):
    with pytest.raises(ConfigurationError):
        make()


def test_a_real_clusters_variables_do_not_reach_the_pod():
    os.environ.update(TPU_WORKER_ID="5", SLURM_JOB_ID="1", https_proxy="http://127.0.0.1:1")
    with Pod(1) as pod:
        assert not {"TPU_WORKER_ID", "SLURM_JOB_ID", "https_proxy"} & pod.environ(0).keys()


def is_running(pid):
    try:
        with open(f"/proc/{pid}/stat") as file:
            return file.read().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.spawns
def test_hosts_end_with_whoever_started_them(ending):
    with background(PROGRAMS / "own_a_pod.py") as parent:
        pid = int(parent.stdout.readline())
        assert is_running(pid)
        parent.send_signal(ending)
        wait_until(lambda: not is_running(pid), 20)


@pytest.mark.parametrize("words", ["train.py --steps 1", ["-c", 1], b"train.py", None])
def test_a_command_that_is_not_a_list_of_strings(words):
    with Pod(1) as pod, pytest.raises(ConfigurationError, match="not a list of strings"):
        pod.run(words)


@pytest.mark.spawns
@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        (
            "raises",
            r"(?s)^Host 1 \(127.0.1.2\) raised an exception.\nTraceback.*in load_shard.*bad shard",
        ),
        ("is_killed_in_a_collective", r"^Host 1 \(127.0.1.2\) died of signal 9"),
    ],
)
def test_a_run_ends_soon_after_a_failure_and_check_shows_the_first(mishap, message):
    with Pod(2, timeout=1000) as pod:
        result = pod.run([PROGRAMS / "job.py", mishap, "1"])
    with pytest.raises(AssertionError, match=message):
        result.check()


@pytest.mark.spawns
def test_check_says_when_a_script_never_connected():
    with Pod(1) as pod, pytest.raises(AssertionError, match=r"never called jax\.distributed"):
        pod.run(["-c", "pass"]).check()


@pytest.mark.jax
def test_devices_per_host():
    with Pod(2, devices_per_host=4) as pod:
        result = pod.run(
            ["-c", "import jax; jax.distributed.initialize(); print('devices', jax.device_count())"]
        )
    result.check()
    assert all("devices 8" in host.output for host in result.hosts)
