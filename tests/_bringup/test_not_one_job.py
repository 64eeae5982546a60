"""A process that takes itself for the whole job, or for a part of it, is told so."""

import os
import socket

import pytest
from children import PROGRAMS

from harness.jobs import Job

pytestmark = pytest.mark.spawns

OWN_PORTS = {"JAX_COORDINATOR_PORT": ""}  # Jobs of one share this machine, as real hosts do not.


def said(script, size=2, *, real=False, **env):
    with Job(size, real=real, **env) as job:
        hosts = job.start_all(PROGRAMS / "not_one_job.py", script)
        assert [host.wait() for host in hosts] == [0] * size, hosts
        return [" ".join(host.said) for host in hosts]


@pytest.mark.jax
def test_a_backend_with_more_processes_than_the_job():
    for text in said("is_alone_in_a_pod", real=True, **OWN_PORTS):
        assert "num_processes is 1, but the TPU backend has joined 2" in text
        assert "checkpoint" in text


def test_a_job_of_one_that_would_dial_worker_0():
    on_worker_0, on_worker_1 = said("has_no_address", **OWN_PORTS)
    assert "will dial" not in on_worker_0
    assert "will dial worker 0 (127.0.0.1), although this is worker 1" in on_worker_1


def test_slices_that_are_set_after_initialize():
    for text in said("sets_slices_after_initialize"):
        assert text.startswith("MEGASCALE_NUM_SLICES was set after initialize(), too late")


def test_slices_may_be_set_after_an_initialize_that_was_given_its_ranks():
    assert said("gives_ranks_and_then_sets_slices") == ["", ""]


@pytest.mark.parametrize("size", [1, 2])
def test_slices_that_are_set_after_the_backend_has_started(size):
    for text in said("sets_slices_after_the_backend", size, TPUCLUSTER_WATCH="1"):
        assert "MEGASCALE_SLICE_ID were set after the TPU backend had started" in text


@pytest.mark.jax
@pytest.mark.connects
def test_a_job_of_one_on_a_host_of_a_slice_is_warned_of_before_the_backend():
    for text in said("calls_itself_alone", real=True, **OWN_PORTS):
        assert text.startswith("this is a job of one (argument num_processes), but TPU_"), text
        assert "TPU_PROCESS_BOUNDS=1,1,1" in text
    assert said("calls_itself_alone", TPU_PROCESS_BOUNDS="1,1,1", **OWN_PORTS) == ["", ""]


@pytest.mark.parametrize(("topology", "is_warned"), [("4x4", True), ("2x4", False), ("?", False)])
def test_a_pod_whose_list_has_only_itself(topology, is_warned):
    (text,) = said("initializes", 1, TPU_TOPOLOGY=topology, TPU_HOST_BOUNDS="")
    assert ("takes several hosts" in text and "Indexed Job" in text) == is_warned, text


@pytest.mark.parametrize("name", ["NUM_SLICES", "SKYPILOT_NUM_NODES", "JAX_PROCESS_COUNT"])
def test_slices_without_their_variables(name):
    for text in said("initializes", **{name: "4"}):
        assert f"so this slice trains by itself, but {name} is 4." in text
    assert said("initializes", MEGASCALE_NUM_SLICES="1", **{name: "4"}) == ["", ""]


@pytest.mark.jax
@pytest.mark.connects
def test_slices_without_their_variables_on_the_real_jax():
    for text in said("initializes", real=True, NUM_SLICES="4"):
        assert "so this slice trains by itself, but NUM_SLICES is 4." in text


@pytest.mark.jax
@pytest.mark.connects
def test_a_neighbour_on_a_port_of_libtpus():
    with socket.create_server(("127.0.0.1", 0)) as neighbour:
        port = neighbour.getsockname()[1]
        (text,) = said(
            "cannot_start_its_backend", 1, real=True, TPU_RUNTIME_METRICS_PORTS=f"{port}"
        )
    assert f"port {port}, which libtpu uses, is held by pid {os.getpid()} " in text
