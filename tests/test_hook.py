"""install() changes the process for good, so each test is a child process."""

import os
import textwrap

import pytest
from children import program
from platforms import gce, gke, megascale, overrides

pytestmark = pytest.mark.jax

PRELUDE = """
import logging, os, pytest, jax, tpucluster
from stub_runtime import JAX_PORT, connection, distributed, registry, runtime
"""
SLURM = {
    "SLURM_JOB_ID": "1",
    "SLURM_STEP_NODELIST": "node",
    "SLURM_NTASKS": "2",
    "SLURM_PROCID": "1",
    "SLURM_LOCALID": "0",
    "SLURM_STEP_NUM_NODES": "2",
}


def with_jax(source, **env):
    return program("import stub_runtime" + PRELUDE + textwrap.dedent(source), env=env)


@pytest.fixture
def pod(server):
    server.attributes = gce(3, **megascale(1, 2))
    return server


def test_a_function_imported_earlier_and_one_info_line(pod):
    child = with_jax("""
        from jax.distributed import initialize
        logging.basicConfig(level=logging.INFO, format="%(name)s %(message)s")
        before = dict(os.environ)
        tpucluster.install()
        initialize()
        assert connection() == (f"127.0.3.1:{JAX_PORT}", 8, 7)
        assert dict(os.environ) == before
    """)
    (line,) = [line for line in child.stderr.splitlines() if line.startswith("tpucluster")]
    assert "process 7 of 8, coordinator 127.0.3.1" in line
    assert len(pod.requests) == 3


def test_a_framework_that_walks_the_registry(pod):
    with_jax("""
        tpucluster.install()
        from tpucluster import clusters
        (cls,) = [cls for cls in registry if cls.is_env_present()]
        assert cls is clusters.MultisliceGceTpuCluster
        assert issubclass(cls, jax._src.clusters.ClusterEnv)
        assert (cls.name, cls.opt_in_only_method) == ("gcetpu", False)
        assert (cls.get_process_id(), cls.get_process_count()) == (7, 8)
        assert cls.get_local_process_id() is None
        assert cls.get_coordinator_address() == f"127.0.3.1:{JAX_PORT}"
        assert cls.get_coordinator_address(5, "99") == "127.0.3.1:99"
        os.environ["MEGASCALE_COORDINATOR_ADDRESS"] = "absent.svc"
        with pytest.raises(RuntimeError, match="Failed to recognize coordinator address"):
            cls.get_coordinator_address(timeout_secs=0.3)
        os.environ.update(GCE_METADATA_IP="127.0.0.1:1", TPUCLUSTER_METADATA_DEADLINE="0.1")
        with pytest.raises(tpucluster.MetadataError):
            cls.is_env_present()
    """)


def test_slurm_keeps_its_precedence_unless_all_three_overrides_are_set(pod):
    with_jax(
        f"""
        tpucluster.install()
        jax.distributed.initialize()
        assert connection()[0].startswith("node:") and connection()[1:] == (2, 1)
        jax.distributed.shutdown()
        os.environ.update({overrides()})
        jax.distributed.initialize()
        assert connection() == ("127.0.5.1:7000", 16, 9)
        """,
        **SLURM,
    )
    assert pod.requests == []


def test_partial_arguments_and_settings_read_at_each_call(pod):
    with_jax("""
        tpucluster.install()
        for arguments, expected in [
            ({"process_id": 0}, (f"127.0.3.1:{JAX_PORT}", 8, 0)),
            ({"num_processes": 9}, (f"127.0.3.1:{JAX_PORT}", 9, 7)),
            ({"coordinator_address": "other.svc"}, (f"other.svc:{JAX_PORT}", 8, 7)),
            ({"coordinator_address": "dns:///other.svc:5"}, ("other.svc:5", 8, 7)),
        ]:
            jax.distributed.initialize(**arguments)
            assert connection() == expected
            jax.distributed.shutdown()
        os.environ.update(TPUCLUSTER_PROCESS_ID="2", TPUCLUSTER_NUM_PROCESSES="junk")
        jax.distributed.initialize("other.svc:5", 3)
        assert connection() == ("other.svc:5", 3, 2)
    """)


def test_a_second_initialize_reaches_jaxs_error_without_detection(pod):
    with_jax("""
        tpucluster.install()
        jax.distributed.initialize()
        os.environ["TPUCLUSTER_ROLL_CALL"] = "1"
        with pytest.raises(RuntimeError, match="only be called once"):
            jax.distributed.initialize()
    """)
    assert len(pod.requests) == 3


def test_double_install_from_threads_and_uninstall():
    with_jax("""
        from concurrent.futures import ThreadPoolExecutor
        before, method = list(registry), distributed.State.initialize
        assert tpucluster.clusters.GkeTpuCluster.name == "gketpu"
        assert registry == before and not tpucluster.is_installed()
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda _: tpucluster.install(), range(8)))
        assert tpucluster.is_installed()
        assert distributed.State.initialize.__wrapped__ is method
        homes = [cls.__module__ for cls in registry if "Tpu" in cls.__name__]
        assert homes == ["tpucluster.clusters"] * 3
        assert registry[:2] == before[:2]
        class Later(jax._src.clusters.ClusterEnv): pass
        tpucluster.uninstall()
        tpucluster.uninstall()
        assert registry == [*before, Later] and distributed.State.initialize is method
        assert not tpucluster.is_installed()
    """)


def test_uninstall_under_someone_elses_wrapper(pod):
    with_jax("""
        tpucluster.install()
        ours = distributed.State.initialize
        theirs = distributed.State.initialize = lambda *args, **kwargs: ours(*args, **kwargs)
        tpucluster.uninstall()
        os.environ["TPUCLUSTER_PROCESS_ID"] = "0"
        jax.distributed.initialize()
        assert distributed.State.initialize is theirs and connection()[2] == 7
    """)


def test_a_users_class_comes_first_and_shares_the_client(pod):
    pod.attributes["my-rank"] = "2"
    with_jax("""
        from tpucluster.clusters import BaseTpuCluster
        before = list(registry)

        class Mine(BaseTpuCluster):
            @classmethod
            def is_env_present(cls):
                return cls.metadata().get("my-rank") is not None
            @classmethod
            def get_process_id(cls):
                return cls.metadata().get("my-rank", int)

        assert registry == before
        tpucluster.install()
        tpucluster.install(clusters=[Mine])
        jax.distributed.initialize()
        assert connection() == (f"127.0.3.1:{JAX_PORT}", 8, 2)
        tpucluster.uninstall()
        assert registry == before
        with pytest.raises(tpucluster.ConfigurationError, match="clusters"):
            tpucluster.install(clusters=["Mine"])
    """)
    assert [(r.key, r.connection) for r in pod.requests] == [
        ("my-rank", 1),
        ("worker-network-endpoints", 1),
        ("tpu-env", 1),
    ]


def test_a_plain_cluster_env_is_moved_ahead_and_its_answers_are_checked(pod):
    with_jax("""
        class Plain(jax._src.clusters.ClusterEnv):
            rank = 5
            is_env_present = classmethod(lambda cls: True)
            get_coordinator_address = classmethod(lambda cls, timeout_secs: "mine.svc:5")
            get_process_count = classmethod(lambda cls: 2)
            get_process_id = classmethod(lambda cls: cls.rank)

        before = list(registry)
        tpucluster.install(clusters=[Plain])
        for Plain.rank in (5, None):
            with pytest.raises(tpucluster.ConfigurationError, match="Plain.get_process_id"):
                jax.distributed.initialize()
        Plain.rank = 1
        jax.distributed.initialize()
        assert connection() == ("mine.svc:5", 2, 1)
        tpucluster.uninstall()
        assert registry == before
    """)
    assert pod.requests == []


def test_off_a_tpu_host_nothing_changes(pod):
    del os.environ["JAX_FORCE_TPU_INIT"]
    child = with_jax(
        """
        tpucluster.install()
        with pytest.raises(ValueError, match="should be defined") as caught:
            jax.distributed.initialize()
        assert type(caught.value) is ValueError
        jax.distributed.initialize("unix:/some/socket:1", 2, 1)
        assert connection() == ("unix:/some/socket:1", 2, 1)
        jax.distributed.shutdown()
        del os.environ["TPUCLUSTER_METADATA_DEADLINE"]
        with pytest.raises(tpucluster.NotOnTpuError):
            jax.distributed.initialize(cluster_detection_method="gcetpu")
        """,
        TPUCLUSTER_ROLL_CALL="1",
        TPUCLUSTER_METADATA_DEADLINE="junk",
    )
    assert "tpucluster" not in child.stderr
    assert pod.requests == []


def test_an_incomplete_set_of_overrides_off_a_tpu_host_is_explained():
    source = """
        tpucluster.install()
        pytest.raises(ValueError, jax.distributed.initialize, "a.svc:1")
    """
    child = with_jax(source, TPUCLUSTER_PROCESS_ID="1")
    assert "TPUCLUSTER_PROCESS_ID needs TPUCLUSTER_NUM_PROCESSES too" in child.stderr


def test_install_needs_no_unix_only_module():
    with_jax("""
        import sys
        sys.modules.update(pwd=None, resource=None)
        tpucluster.install()
        assert tpucluster.is_installed()
    """)


def test_an_unrecognised_jax_warns_or_raises(pod):
    child = with_jax("""
        ClusterEnv = jax._src.clusters.ClusterEnv
        del ClusterEnv._cluster_types
        with pytest.raises(tpucluster.TpuClusterError, match="cluster classes"):
            tpucluster.install(strict=True)
        tpucluster.install()
        assert not tpucluster.is_installed()

        ClusterEnv._cluster_types = registry
        before, method = list(registry), distributed.State.initialize
        opaque = distributed.State.initialize = lambda *args, **kwargs: method(*args, **kwargs)
        with pytest.raises(tpucluster.TpuClusterError, match="State.initialize"):
            tpucluster.install(strict=True)
        assert registry == before
        tpucluster.install()
        assert distributed.State.initialize is opaque
        os.environ["TPUCLUSTER_PROCESS_ID"] = "1"
        jax.distributed.initialize()
        assert connection()[1:] == (8, 1)
    """)
    assert "JAX's own detection stays" in child.stderr
    assert "there is no roll call" in child.stderr


def test_disable_and_late_install(pod):
    child = with_jax("""
        os.environ["TPUCLUSTER_DISABLE"] = "Yes"
        tpucluster.install()
        assert not tpucluster.is_installed()
        os.environ["TPUCLUSTER_DISABLE"] = "maybe"
        with pytest.raises(tpucluster.ConfigurationError, match="TPUCLUSTER_DISABLE is 'maybe'"):
            tpucluster.install()
        os.environ["TPUCLUSTER_DISABLE"] = ""
        jax.distributed.initialize()
        tpucluster.install()
    """)
    assert "after jax.distributed.initialize()" in child.stderr


def test_mtls_and_deactivate_skip_the_roll_call(server):
    with_jax(
        """
        import inspect
        tpucluster.install()
        with pytest.raises(tpucluster.CoordinatorUnreachableError):
            jax.distributed.initialize(initialization_timeout=1)
        if "mtls_cert_file" in inspect.signature(jax.distributed.initialize).parameters:
            jax.distributed.initialize(mtls_cert_file="cert")
            jax.distributed.shutdown()
            jax.config.update("jax_mtls_cert_file", "cert")
            jax.distributed.initialize()
            jax.distributed.shutdown()
            jax.config.update("jax_mtls_cert_file", None)
        if jax.__version_info__ >= (0, 4, 36):
            jax.distributed.initialize("a.svc:1", 2, 1, cluster_detection_method="deactivate")
            assert connection() == ("a.svc:1", 2, 1)
        """,
        TPUCLUSTER_ROLL_CALL="on",
        JAX_COORDINATOR_PORT="1",
        **gke(1),
    )


def test_export_sets_libtpus_variables_but_never_over_a_users(pod):
    child = with_jax(
        """
        tpucluster.install(export_libtpu_env=True)
        os.environ["TPU_WORKER_ID"] = "0"
        jax.distributed.initialize()
        jax.distributed.shutdown()
        assert "TPU_SKIP_MDS_QUERY" not in os.environ
        del os.environ["TPU_WORKER_ID"]
        cluster = tpucluster.detect()
        jax.distributed.initialize()
        assert (os.environ["TPU_WORKER_ID"], os.environ["TPU_HOST_BOUNDS"]) == ("3", "mine")
        os.environ["GCE_METADATA_IP"] = "127.0.0.1:1"
        assert tpucluster.detect() == cluster
        """,
        TPU_HOST_BOUNDS="mine",
        TPU_PROCESS_BOUNDS="1,1,4",
    )
    assert child.stderr.count("not exporting libtpu's variables: TPU_WORKER_ID") == 1
    assert len(pod.requests) == 9
