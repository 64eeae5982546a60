"""A bring-up that fails says what was seen of each host, and no more."""

import os
import signal

import pytest
from hosts import (
    assert_connected,
    assert_raised,
    finish,
    ready,
    release,
    wait_for_text,
)

from tpucluster.testing import Fault, Pod

pytestmark = pytest.mark.spawns


@pytest.mark.parametrize(
    ("ending", "words"),
    [(signal.SIGKILL, "closed its connection"), (signal.SIGSTOP, "stopped answering")],
)
def test_a_host_that_checked_in_is_not_said_never_to_have_started(ending, words):
    with Pod(3, timeout=6) as pod:
        first, victim, last = ready(pod, 0, 1, 2)
        release(first, victim)
        wait_for_text(victim, "still waiting for 1 of 3")
        os.kill(victim.pid, ending)
        results = finish(last, first)
    named = f"worker 1 (127.0.1.2, pid {victim.pid}) checked in, then {words}"
    assert_raised(results, "HostsMissingError", named, "TPUCLUSTER_TIMEOUT", within=8)
    assert not any("did not reach" in result.error for result in results)


@pytest.mark.parametrize("culprit", [0, pytest.param(2, marks=pytest.mark.jax)])
def test_a_local_failure_comes_before_the_check_in_and_is_told_to_the_rest(culprit):
    with Pod(3, env={"TPUCLUSTER_TIMEOUT": "3"}) as pod:
        others = ready(pod, *({0, 1, 2} - {culprit}))
        (failing,) = ready(pod, culprit, env={"JAX_LOCAL_DEVICE_IDS": "0,x"})
        release(*others)
        assert_raised(finish(failing), "ConfigurationError", "JAX_LOCAL_DEVICE_IDS", within=3)
        results = finish(*others)
    cause = f"pid {failing.pid}) failed: ConfigurationError: JAX_LOCAL_DEVICE_IDS is '0,x'"
    error_type = "HostsMissingError" if culprit else "CoordinatorUnreachableError"
    assert_raised(results, error_type, cause, within=5)
    assert all(cause in result.output.partition("Traceback")[0] for result in results)


def test_the_rest_keep_waiting_for_a_host_that_has_failed():
    with Pod(2, env={"TPUCLUSTER_METADATA_DEADLINE": "1"}) as pod:
        first, failing, again = ready(pod, 0, 1, 1)
        pod.servers[1].set_fault(Fault(503, key="agent-worker-number"))
        release(first, failing)
        wait_for_text(first, "failed: MetadataError: Could not read 'agent-worker-number'")
        pod.servers[1].set_fault(None)
        assert_connected(finish(again, first))


@pytest.mark.jax
def test_under_slurm_the_roll_call_names_a_missing_host_by_elimination():
    slurm = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_NTASKS": "3"}
    with Pod(3, timeout=4, env={**slurm, "SLURM_LOCALID": "0", "SLURM_STEP_NUM_NODES": "3"}) as pod:
        # An older JAX takes its port from the job's number alone.
        address = {"coordinator_address": f"127.0.0.1:{pod.port}"}
        hosts = [
            ready(pod, host, env={"SLURM_PROCID": rank}, arguments=address)[0]
            for host, rank in ((0, "0"), (2, "1"))
        ]
        results = finish(*hosts)
    assert_raised(results, "HostsMissingError", "process 2 (by elimination: 127.0.1.2)", within=6)
    for result in results:
        assert result.error_attributes == {"missing_ranks": [2], "missing_hosts": ["127.0.1.2"]}


def test_a_peer_whose_process_0_may_have_crashed_is_not_advised_to_run_alone():
    with Pod(2, timeout=4) as pod:
        (result,) = finish(*ready(pod, 1))
    assert "It has not reached initialize(), has already failed" in result.error
    assert "TPU_PROCESS_BOUNDS" not in result.output
