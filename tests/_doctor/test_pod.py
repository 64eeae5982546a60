import contextlib

import pytest
from children import background
from machines import Machine, checks_in

from harness.waiting import wait_until
from tpucluster._host.tcp import listening_sockets
from tpucluster.testing import Pod

pytestmark = pytest.mark.spawns


@pytest.fixture
def machines(tmp_path):
    hosts = [Machine(tmp_path / str(number)) for number in range(4)]
    for host in hosts:
        host.add_chips()
        host.add_jax()
    return hosts


@pytest.fixture
def doctor(machines):
    with contextlib.ExitStack() as running:

        def start(pod, host, *options, **more):
            arguments, env = machines[host].doctor_call(
                "--pod", *options, env={**pod.environ(host), **more}
            )
            return running.enter_context(background(*arguments, env=env))

        yield start


def output(process):
    return process.communicate(timeout=90)[0]


def test_a_healthy_pod(doctor):
    with Pod(2) as pod:
        first, peer = doctor(pod, 0), doctor(pod, 1)
        assert "every host has jax 0.6.2" in output(first)
        (line,) = output(peer).splitlines()
    assert "all 2 processes checked in" in line
    assert (first.returncode, peer.returncode) == (0, 0)


def test_worker_0_summarises_the_missing_the_busy_and_the_different(doctor, machines):
    machines[2].add_jax("0.8.0", "0.8.0")
    with Pod(4) as pod, machines[1].holder() as holder:
        for host in (1, 2):
            doctor(pod, host)
        wait_until(lambda: all(len(server.requests) == 5 for server in pod.servers[1:3]))
        first = doctor(pod, 0, "--json", "--timeout", "4")
        found = checks_in(output(first))
    assert first.returncode == 1
    assert "Missing: worker 3 (127.0.1.4)" in found["pod"]["message"]
    assert found["pod-tpu"]["message"].startswith("worker 1 (127.0.1.2): ")
    assert f"pid {holder.pid}" in found["pod-tpu"]["message"]
    assert "worker 2 (127.0.1.3): jax 0.8.0" in found["pod-versions"]["message"]


def test_it_leaves_a_waiting_job_alone(doctor):
    with Pod(2) as pod:
        first, peer = pod.start(0), pod.start(1, hold=True)
        wait_until(lambda: listening_sockets(pod.port))
        for host in (0, 1):
            assert checks_in(output(doctor(pod, host, "--json")))["pod"]["status"] == "unknown"
        peer.release()
        results = [first.wait(), peer.wait()]
    assert [result.total for result in results] == [3, 3]
    assert "without the roll call" not in results[0].output + results[1].output


@pytest.mark.parametrize(
    ("first", "stock"), [(0, False), (1, False), pytest.param(0, True, marks=pytest.mark.jax)]
)
@pytest.mark.long
def test_it_yields_the_port_to_a_job_that_starts_later(doctor, first, stock):
    with Pod(2, stock=stock) as pod:
        waiting = doctor(pod, 0, "--json", "--timeout", "20" if stock else "80")
        hosts = [pod.start(number, hold=True) for number in (first, 1 - first)]
        wait_until(lambda: listening_sockets(pod.port))
        hosts[0].release()
        if not stock:
            assert checks_in(output(waiting))["pod"]["status"] == "unknown"
        hosts[1].release()
        assert [host.wait().total for host in hosts] == [3, 3]


def test_a_doctor_that_cannot_detect_tells_worker_0(doctor):
    with Pod(2, environment="gke") as pod:
        first = doctor(pod, 0, "--json")
        wait_until(lambda: listening_sockets(pod.port))
        doctor(pod, 1, TPU_WORKER_ID="7")
        assert any(
            "failed: ConfigurationError: TPU_WORKER_ID is '7'" in line for line in first.stderr
        )
