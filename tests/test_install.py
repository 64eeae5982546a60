"""install() changes the process for good, so each test is a child process."""

import os

import pytest
from children import program
from platforms import SLURM, gce, gke, megascale

pytestmark = pytest.mark.jax


def with_jax(name, **env):
    return program("installing", name, env=env)


@pytest.fixture
def pod(server):
    server.attributes = gce(3, **megascale(1, 2))
    return server


def test_a_function_imported_earlier_and_one_info_line(pod):
    child = with_jax("a_function_imported_earlier_and_one_info_line")
    (line,) = [line for line in child.stderr.splitlines() if line.startswith("tpucluster")]
    assert "process 7 of 8, coordinator 127.0.3.1" in line
    assert len(pod.requests) == 3


def test_a_framework_that_walks_the_registry(pod):
    with_jax("a_framework_that_walks_the_registry")


def test_slurm_keeps_its_precedence_unless_all_three_overrides_are_set(pod):
    with_jax(
        "slurm_keeps_its_precedence_unless_all_three_overrides_are_set",
        **SLURM,
    )
    assert pod.requests == []


def test_partial_arguments_and_settings_read_at_each_call(pod):
    with_jax("partial_arguments_and_settings_read_at_each_call")


def test_a_second_initialize_reaches_jaxs_error_without_detection(pod):
    with_jax("a_second_initialize_reaches_jaxs_error_without_detection")
    assert len(pod.requests) == 3


def test_double_install_from_threads_and_uninstall():
    with_jax("double_install_from_threads_and_uninstall")


def test_uninstall_under_someone_elses_wrapper(pod):
    with_jax("uninstall_under_someone_elses_wrapper")


def test_a_users_class_comes_first_and_shares_the_client(pod):
    pod.attributes["my-rank"] = "2"
    with_jax("a_users_class_comes_first_and_shares_the_client")
    assert [(r.key, r.connection) for r in pod.requests] == [
        ("my-rank", 1),
        ("worker-network-endpoints", 1),
        ("tpu-env", 1),
    ]


def test_a_plain_cluster_env_is_moved_ahead_and_its_answers_are_checked(pod):
    with_jax("a_plain_cluster_env_is_moved_ahead_and_its_answers_are_checked")
    assert pod.requests == []


def test_off_a_tpu_host_nothing_changes(pod):
    del os.environ["JAX_FORCE_TPU_INIT"]
    child = with_jax(
        "off_a_tpu_host_nothing_changes",
        TPUCLUSTER_ROLL_CALL="1",
        TPUCLUSTER_METADATA_DEADLINE="junk",
    )
    assert "tpucluster" not in child.stderr
    assert pod.requests == []


def test_an_incomplete_set_of_overrides_off_a_tpu_host_is_explained():
    source = "an_incomplete_set_of_overrides_off_a_tpu_host_is_explained"
    child = with_jax(source, TPUCLUSTER_PROCESS_ID="1")
    assert "TPUCLUSTER_PROCESS_ID needs TPUCLUSTER_NUM_PROCESSES too" in child.stderr


def test_install_needs_no_unix_only_module():
    with_jax("install_needs_no_unix_only_module")


def test_an_unrecognised_jax_warns_or_raises(pod):
    child = with_jax("an_unrecognised_jax_warns_or_raises")
    assert "JAX's own detection stays" in child.stderr
    assert "there is no roll call" in child.stderr


def test_disable_and_late_install(pod):
    child = with_jax("disable_and_late_install")
    assert "after jax.distributed.initialize()" in child.stderr


def test_mtls_and_deactivate_skip_the_roll_call(server):
    with_jax(
        "mtls_and_deactivate_skip_the_roll_call",
        TPUCLUSTER_ROLL_CALL="on",
        JAX_COORDINATOR_PORT="1",
        **gke(1),
    )


def test_export_sets_libtpus_variables_but_never_over_a_users(pod):
    child = with_jax(
        "export_sets_libtpus_variables_but_never_over_a_users",
        TPU_HOST_BOUNDS="mine",
        TPU_PROCESS_BOUNDS="1,1,4",
    )
    assert child.stderr.count("not exporting libtpu's variables: TPU_WORKER_ID") == 1
    assert len(pod.requests) == 9
