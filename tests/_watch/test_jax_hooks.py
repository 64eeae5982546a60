"""The watch sees JAX's computations."""

import re
from pathlib import Path
from unittest import mock

import pytest
from children import PROGRAMS, python

from harness.jobs import Job
from tpucluster._watch.jax_hooks import _newest_arrays_are_ready

pytestmark = pytest.mark.jax

ROOT = Path(__file__).parents[2]
HIDDEN = "from evidence.computations import hidden; print(hidden())"
NEW_JAX = "import jax; del jax._src.api._update_debug_special_global; "


@pytest.mark.connects
def test_each_way_of_starting_a_computation_is_seen():
    result = python("-c", HIDDEN, cwd=ROOT)
    assert result.stdout.endswith("[]\n"), result.stderr


def test_the_drift_check_fails_on_a_jax_that_hides_them():
    assert "'the hook', 'jax_debug_nans', 'jit'" in python("-c", NEW_JAX + HIDDEN, cwd=ROOT).stdout


def test_on_such_a_jax_stall_exit_is_off_and_says_so():
    program = f"{NEW_JAX}import time; jax.distributed.initialize(); time.sleep(2)"
    with Job(1, real=True, TPUCLUSTER_STALL_EXIT="0.5") as job:
        host = job.start(0, "-c", program)
        assert host.wait() == 0, host
        (line,) = host.said
    assert line.startswith("TPUCLUSTER_STALL_EXIT does nothing here, because this JAX")


@pytest.mark.connects
def test_asking_jax_does_no_harm_at_any_time():
    """JAX aborts a process that reads its key-value store while it connects."""
    with Job(2, real=True) as job:
        for host in job.start_all(PROGRAMS / "asks_jax_throughout.py"):
            assert host.wait() == 0, host


@pytest.mark.connects
def test_a_computation_that_raises_has_the_traceback_that_it_has_on_jax_alone():
    with Job(1, real=True) as job:
        tracebacks = []
        for is_hooked in "10":
            host = job.start(0, PROGRAMS / "raising_computations.py", TPUCLUSTER_ENABLE=is_hooked)
            assert host.wait() == 0, host
            tracebacks.append(re.findall(r"^\w+Error /.*", host.output, re.MULTILINE))
    assert len(tracebacks[0]) == 3
    assert tracebacks[0] == tracebacks[1]


def test_the_look_for_an_unfinished_computation_asks_few_of_many_arrays():
    arrays = [mock.Mock(**{"is_deleted.return_value": False})] * 300_000
    assert _newest_arrays_are_ready(mock.Mock(live_arrays=lambda: arrays))
    assert arrays[0].is_ready.call_count == 1000
