"""Pods that JAX alone brings up, and so tpucluster must."""

import os
import socket
import time

import pytest
from children import PROGRAMS
from hosts import (
    assert_connected,
    assert_raised,
    finish,
    ready,
    release,
    wait_for_text,
)

from tpucluster._host.packages import installed_version, numbers
from tpucluster.testing import Fault, Pod

pytestmark = pytest.mark.spawns

AFTER = PROGRAMS / "connect_after.py"


def assert_came_up(results):
    assert [(r.process_id, r.returncode) for r in results] == [(r.host, 0) for r in results], (
        results
    )


@pytest.mark.jax
def test_a_child_forked_during_the_roll_call_holds_no_socket():
    with Pod(2) as pod:
        first, peer = pod.start(0, [AFTER, "fork_while_waiting"]), pod.start(1, [AFTER], hold=True)
        wait_for_text(first, "forked with 0\n")
        assert_came_up(finish(peer, first))


def test_finding_process_0_and_waiting_for_the_rest_each_have_the_time_out():
    with Pod(3, late={0: 3, 2: 6.5}, timeout=5) as pod:
        assert_connected(pod.run().hosts)


def test_metadata_does_not_use_up_the_time_out():
    with Pod(1, fault=Fault("slow", delay=1), timeout=2) as pod:
        assert_connected(pod.run().hosts)


@pytest.mark.parametrize(
    ("dns", "variable"),
    [
        ("resolve_slowly", "JAX_COORDINATOR_ADDRESS"),
        ("resolve_to_both_families", "JAX_COORDINATOR_BIND_ADDRESS"),
    ],
)
def test_names_that_are_slow_or_have_two_addresses(dns, variable):
    with Pod(2, env={variable: "localhost"}) as pod:
        assert_came_up(pod.run([AFTER, dns]).hosts)


def test_a_peer_whose_other_thread_holds_the_gil():
    with Pod(3) as pod:
        first, last = ready(pod, 0, 2, command=[AFTER])
        (busy,) = ready(pod, 1, command=[AFTER, "hold_the_gil"])
        release(busy, first)
        wait_for_text(busy, "holding")
        assert_came_up(finish(last, first, busy))


def test_a_stray_of_a_larger_job_is_the_only_one_turned_away():
    with Pod(2) as pod:
        stray = {
            "coordinator_address": f"127.0.0.1:{pod.port}",
            "num_processes": 3,
            "process_id": 2,
        }
        strays, hosts = ready(pod, 1, arguments=stray), ready(pod, 0, 1)
        release(*strays)
        time.sleep(0.3)
        assert_connected(finish(*hosts))
        assert_raised([strays[0].wait()], "HostConflictError", f"pid {hosts[0].pid}", within=20)


@pytest.mark.jax
def test_a_port_that_the_launcher_has_reserved():
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        reservation.bind(("", 0))
        with Pod(2, env={"JAX_COORDINATOR_PORT": str(reservation.getsockname()[1])}) as pod:
            assert_connected(pod.run().hosts)


@pytest.mark.jax
def test_an_address_that_only_grpc_understands(tmp_path):
    address = f"unix:{tmp_path}/s"
    with Pod(2) as pod:
        result = pod.run(
            arguments={"coordinator_address": address, "coordinator_bind_address": address}
        )
    assert_connected(result.hosts)
    assert {host.coordinator_address for host in result.hosts} == {address}


@pytest.mark.jax
def test_an_early_peer_without_tpucluster_is_not_pushed_further_into_its_backoff():
    with Pod(2, timeout=20) as pod:
        (peer,), (first,) = ready(pod, 1, stock=True), ready(pod, 0)
        peer.release()
        time.sleep(11.5)
        assert_connected(finish(first, peer), warned=True)


@pytest.mark.jax
@pytest.mark.skipif(numbers(installed_version("jax")) < (0, 8), reason="no recoverability")
def test_a_process_rejoins_a_recoverable_job_without_a_warning():
    with Pod(2, env={"TPUCLUSTER_RUN_ID": "one"}) as pod:
        first, peer, again = ready(pod, 0, 1, 1, command=[AFTER, "be_recoverable"])
        release(first, peer)
        wait_for_text(peer, "connected as 1")
        peer.kill()
        again.release()
        wait_for_text(again, "connected as 1")
        assert "tpucluster" not in again.output


@pytest.mark.jax
def test_jobs_of_one_share_a_host_on_free_ports():
    env = {"TPU_PROCESS_BOUNDS": "1,1,1", "JAX_COORDINATOR_PORT": "", "TPU_PROCESS_PORT": "8476"}
    with Pod(2, env=env) as pod:
        results = finish(*ready(pod, 0, 1))
    assert [(result.num_processes, result.total) for result in results] == [(1, 1)] * 2
    assert len({result.coordinator_address for result in results}) == 2
    assert not any("tpucluster" in result.output for result in results)


@pytest.mark.parametrize("holder", ["program", "job"])
def test_a_job_of_one_whose_given_port_is_taken(holder):
    with Pod(1, port_taken=holder == "program") as pod:
        pid = pod.start(0).wait().pid if holder == "job" else os.getpid()
        assert_raised([pod.start(0).wait()], "PortInUseError", f"pid {pid}", within=10)
