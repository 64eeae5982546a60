"""What works on JAX alone works under the watch."""

import pytest
from children import PROGRAMS

from harness.jobs import Job


@pytest.mark.spawns
@pytest.mark.python
@pytest.mark.parametrize(
    ("program", "status", "env"),
    [
        ("exits_with_a_generator_open", 3, {}),
        ("exits_in_a_handler_with_only_install", 0, {}),
        # Another test's `status` asks every job in its namespace, and would have frames read here.
        pytest.param("drops_its_locals", 0, {}, marks=pytest.mark.isolated),
        pytest.param("is_profiled", 0, {}, marks=pytest.mark.isolated),
        ("relies_on_its_locals_being_freed", 0, {"TPUCLUSTER_STALL_WARN": "2"}),
        ("joins_every_thread", 0, {"TPUCLUSTER_STALL_WARN": "1"}),
        ("is_interrupted_while_generators_close", 0, {}),
        ("keeps_sys_exit", 0, {"TPUCLUSTER_WATCH": "0"}),
        ("looks_at_the_type_of_its_exit", 0, {}),
        ("has_wrapped_sys_exit_first", 0, {}),
        ("catches_and_changes_its_exit", 4, {}),
        ("leaves_python_as_it_is", 0, {}),
    ],
)
def test_a_program_ends_as_it_would_alone(program, status, env):
    with Job(2, environment="gce", **env) as job:
        hosts = job.start_all(PROGRAMS / "harm.py", program)
        assert [host.wait(30) for host in hosts] == [status] * 2, hosts


@pytest.mark.spawns
@pytest.mark.python
@pytest.mark.parametrize("program", ["keeps_sys_exit", "looks_at_the_type_of_its_exit"])
def test_under_tpucluster_run_sys_exit_is_not_wrapped_at_all(program):
    with Job(2) as job:
        hosts = job.run_all(PROGRAMS / "harm.py", program)
        assert [host.wait() for host in hosts] == [0, 0], hosts
