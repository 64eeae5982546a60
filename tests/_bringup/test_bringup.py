"""Bring-ups of real JAX processes."""

import contextlib
import os
import signal
import socket
import time

import pytest
from children import PROGRAMS
from hosts import assert_connected, assert_raised, finish, ready, release, wait_for_roll_call

from harness.waiting import wait_until
from tpucluster.testing import Fault, Pod

pytestmark = pytest.mark.spawns


@pytest.mark.connects
@pytest.mark.jax
def test_connects_through_a_refused_second():
    with Pod(2, fault=Fault("refuse", seconds=1)) as pod:
        result = pod.run()
    assert_connected(result.hosts)
    assert result.ok
    assert all(host.retries and host.seconds >= 0.9 for host in result.hosts)


@pytest.mark.connects
@pytest.mark.parametrize("environment", ["gce-multislice", "gke"])
@pytest.mark.jax
def test_multislice(environment):
    with Pod(2, slices=2, environment=environment) as pod:
        assert_connected(pod.run().hosts)
    assert {len(server.requests) for server in pod.servers} == {0 if environment == "gke" else 3}


@pytest.mark.parametrize(
    ("address", "bind"), [("[::1]", None), ("127.0.0.2", "127.0.0.2")], ids=["ipv6", "bind"]
)
@pytest.mark.jax
def test_explicit_arguments(address, bind):
    with Pod(2, fault=Fault("refuse")) as pod:
        arguments = {"coordinator_address": f"{address}:{pod.port}", "num_processes": 2}
        if bind:
            arguments["coordinator_bind_address"] = f"{bind}:{pod.port}"
        hosts = [pod.start(n, arguments={**arguments, "process_id": n}) for n in range(2)]
        assert_connected([host.wait() for host in hosts])


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.jax
def test_a_dead_proxy(size):
    with Pod(size, env={"https_proxy": "http://127.0.0.1:1"}) as pod:
        assert_connected(pod.run().hosts)


@pytest.mark.parametrize("first", [0, 1])
def test_missing_hosts_are_named_whoever_times_out_first(first):
    with Pod(4, missing=[2, 3], late={1 - first: 1}, timeout=5) as pod:
        results = pod.run().hosts
    named = "worker 2 (127.0.1.3), worker 3 (127.0.1.4)"
    assert_raised(results, "HostsMissingError", f"Missing: {named}\n", within=7)
    for result in results:
        assert f"still waiting for 2 of 4 processes: {named}" in result.output
        assert result.error_attributes == {
            "missing_ranks": [2, 3],
            "missing_hosts": ["127.0.1.3", "127.0.1.4"],
        }


@pytest.mark.parametrize(("environment", "advice"), [("gce", "--worker=all"), ("gke", "pods")])
def test_started_on_worker_0_only(environment, advice):
    with Pod(2, environment=environment, missing=[1], timeout=1) as pod:
        assert_raised(pod.run().hosts, "HostsMissingError", "127.0.1.2", advice, within=3)


def test_process_0_never_starts():
    with Pod(2, missing=[0], timeout=1) as pod:
        words = (f"127.0.0.1:{pod.port}", "refused")
        assert_raised(pod.run().hosts, "CoordinatorUnreachableError", *words, within=3)


def test_process_0_does_not_resolve():
    env = {"TPU_WORKER_HOSTNAMES": "absent-0.svc,absent-1.svc"}
    with Pod(2, environment="gke", missing=[0], timeout=1, env=env) as pod:
        words = ("absent-0.svc", "DNS", "headless Service")
        assert_raised(pod.run().hosts, "CoordinatorUnresolvedError", *words, within=3)


def test_process_0s_port_drops_packets():
    # With its backlog full, the kernel drops further connection attempts as a firewall would.
    with (
        Pod(2, missing=[0], timeout=2) as pod,
        socket.create_server(("127.0.0.1", pod.port), backlog=0),
        socket.create_connection(("127.0.0.1", pod.port)),
    ):
        words = (pod.port, "dropped", "firewall", "JAX_COORDINATOR_PORT")
        assert_raised(pod.run().hosts, "CoordinatorUnreachableError", *words, within=4)


def test_a_rank_claimed_twice():
    with Pod(3, duplicate={2: 1}) as pod:
        results = pod.run().hosts
    pids = [f"pid {result.pid}" for result in results[1:]]
    assert_raised(results, "HostConflictError", "Rank 1 is claimed twice", *pids, within=10)


def test_counts_differ():
    with Pod(2) as pod:
        hosts = ready(pod, 0) + ready(pod, 1, env={"TPUCLUSTER_NUM_PROCESSES": "3"})
        assert_raised(finish(*hosts), "HostConflictError", "expects 2", "expects 3", within=10)


def test_releases_differ():
    older = "import jax; jax.__version__ = '0.4.1'; jax.distributed.initialize()"
    with Pod(2) as pod:
        hosts = ready(pod, 0) + ready(pod, 1, command=["-c", older])
        words = ("Process 0", "Process 1", "jax 0.4.1")
        assert_raised(finish(*hosts), "HostConflictError", *words, within=10)


def test_the_port_is_taken_by_a_program():
    with Pod(2, missing=[1], port_taken=True) as pod:
        words = (pod.port, f"pid {os.getpid()}")
        assert_raised(pod.run().hosts, "PortInUseError", *words, within=10)


@pytest.mark.jax
def test_the_port_is_taken_by_an_earlier_runs_coordinator():
    with Pod(2) as pod:
        earlier = pod.start(0, stock=True)
        wait_for_roll_call(pod)
        words = (pod.port, f"pid {earlier.pid}")
        assert_raised([pod.start(0).wait()], "PortInUseError", *words, within=10)


@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.long
def test_a_host_is_killed_and_restarted(victim):
    with Pod(3) as pod:
        *hosts, replacement = ready(pod, 0, 1, 2, victim)
        release(*hosts[:2])
        wait_until(lambda: "still waiting for 1 of 3" in hosts[1].output)
        hosts[victim].kill()
        hosts[victim] = replacement
        assert_connected(finish(*hosts))


def test_stray_clients():
    payloads = [b"", b"GET /healthz HTTP/1.1\r\n\r\n", b"\x16\x03\x01", b"{", b"{" + b"a" * 50_000]
    with Pod(2) as pod, contextlib.ExitStack() as strays:
        hosts = ready(pod, 0, 1)
        hosts[0].release()
        wait_for_roll_call(pod)
        socket.create_connection(("127.0.0.1", pod.port)).close()
        for payload in payloads:
            stray = strays.enter_context(socket.create_connection(("127.0.0.1", pod.port), 10))
            with contextlib.suppress(ConnectionError):
                stray.sendall(payload)
        assert_connected(finish(*hosts))


@pytest.mark.parametrize("stock", [0, 2])
@pytest.mark.jax
def test_a_host_without_tpucluster(stock):
    with Pod(3) as pod:
        hosts = [pod.start(number, stock=number == stock) for number in range(3)]
        assert_connected([host.wait() for host in hosts], warned=True)


@pytest.mark.parametrize("numbers", [(0, 1), (1,)], ids=["checked in", "dialling"])
def test_ctrl_c(numbers):
    with Pod(3) as pod:
        hosts = ready(pod, *numbers)
        release(*hosts)
        time.sleep(0.5)
        for host in reversed(hosts):
            sent = time.monotonic()
            os.kill(host.pid, signal.SIGINT)
            result = host.wait()
            assert (result.error_type, result.returncode) == ("KeyboardInterrupt", -signal.SIGINT)
            assert result.returned_at - sent < 1


@pytest.mark.parametrize(
    ("counts", "error"), [("33", "HostsMissingError"), ("23", "HostConflictError")]
)
@pytest.mark.jax
def test_initialize_again_after_an_error(counts, error):
    with Pod(2) as pod:
        commands = [[PROGRAMS / "try_again.py", count] for count in counts]
        results = finish(*ready(pod, 0, command=commands[0]), *ready(pod, 1, command=commands[1]))
    assert [result.process_id for result in results] == [0, 1], results
    assert all(f"first try: {error}" in result.output for result in results)
