"""Uses of install(), around a recorder in place of JAX's connect. The argument names one."""

from stub_runtime import JAX_PORT, connection, distributed, registry  # isort: split

import logging
import os
import sys

import jax
import pytest
from platforms import overrides

import tpucluster


def a_function_imported_earlier_and_one_info_line():
    from jax.distributed import initialize

    logging.basicConfig(level=logging.INFO, format="%(name)s %(message)s")
    before = dict(os.environ)
    tpucluster.install()
    initialize()
    assert connection() == (f"127.0.3.1:{JAX_PORT}", 8, 7)
    assert dict(os.environ) == before


def a_framework_that_walks_the_registry():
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


def slurm_keeps_its_precedence_unless_all_three_overrides_are_set():
    tpucluster.install()
    jax.distributed.initialize()
    assert connection()[0].startswith("node:")
    assert connection()[1:] == (2, 1)
    jax.distributed.shutdown()
    os.environ.update(overrides())
    jax.distributed.initialize()
    assert connection() == ("127.0.5.1:7000", 16, 9)


def partial_arguments_and_settings_read_at_each_call():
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


def a_second_initialize_reaches_jaxs_error_without_detection():
    tpucluster.install()
    jax.distributed.initialize()
    os.environ["TPUCLUSTER_ROLL_CALL"] = "1"
    with pytest.raises(RuntimeError, match="only be called once"):
        jax.distributed.initialize()


def double_install_from_threads_and_uninstall():
    from concurrent.futures import ThreadPoolExecutor

    before, method = list(registry), distributed.State.initialize
    patched = (distributed.State, jax._src.xla_bridge)
    originals = [dict(vars(each)) for each in patched]
    assert tpucluster.clusters.GkeTpuCluster.name == "gketpu"
    assert registry == before
    assert not tpucluster.is_installed()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: tpucluster.install(), range(8)))
    assert tpucluster.is_installed()
    assert distributed.State.initialize.__wrapped__ is method
    homes = [cls.__module__ for cls in registry if "Tpu" in cls.__name__]
    assert homes == ["tpucluster.clusters"] * 3
    assert registry[:2] == before[:2]

    class Later(jax._src.clusters.ClusterEnv):
        pass

    tpucluster.uninstall()
    tpucluster.uninstall()
    assert registry == [*before, Later]
    assert [dict(vars(each)) for each in patched] == originals
    assert distributed.State.initialize is method
    assert not tpucluster.is_installed()


def uninstall_under_someone_elses_wrapper():
    tpucluster.install()
    ours = distributed.State.initialize
    theirs = distributed.State.initialize = lambda *args, **kwargs: ours(*args, **kwargs)
    tpucluster.uninstall()
    os.environ["TPUCLUSTER_PROCESS_ID"] = "0"
    jax.distributed.initialize()
    assert distributed.State.initialize is theirs
    assert connection()[2] == 7


def a_users_class_comes_first_and_shares_the_client():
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


def a_plain_cluster_env_is_moved_ahead_and_its_answers_are_checked():
    class Plain(jax._src.clusters.ClusterEnv):
        rank = 5
        is_env_present = classmethod(lambda cls: True)
        get_coordinator_address = classmethod(lambda cls, timeout_secs: "mine.svc:5")
        get_process_count = classmethod(lambda cls: 2)
        get_process_id = classmethod(lambda cls: cls.rank)

    before = list(registry)
    tpucluster.install(clusters=[Plain])
    for Plain.rank in (5, None):
        with pytest.raises(tpucluster.ConfigurationError, match=r"Plain\.get_process_id"):
            jax.distributed.initialize()
    Plain.rank = 1
    jax.distributed.initialize()
    assert connection() == ("mine.svc:5", 2, 1)
    tpucluster.uninstall()
    assert registry == before


def off_a_tpu_host_nothing_changes():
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


def an_incomplete_set_of_overrides_off_a_tpu_host_is_explained():
    tpucluster.install()
    pytest.raises(ValueError, jax.distributed.initialize, "a.svc:1")


def install_needs_no_unix_only_module():
    sys.modules.update(pwd=None, resource=None)
    tpucluster.install()
    assert tpucluster.is_installed()


def an_unrecognised_jax_warns_or_raises():
    ClusterEnv = jax._src.clusters.ClusterEnv
    del ClusterEnv._cluster_types
    with pytest.raises(tpucluster.TpuClusterError, match="cluster classes"):
        tpucluster.install(strict=True)
    tpucluster.install()
    assert not tpucluster.is_installed()

    ClusterEnv._cluster_types = registry
    before, method = list(registry), distributed.State.initialize
    opaque = distributed.State.initialize = lambda *args, **kwargs: method(*args, **kwargs)
    with pytest.raises(tpucluster.TpuClusterError, match=r"State\.initialize"):
        tpucluster.install(strict=True)
    assert registry == before
    tpucluster.install()
    assert distributed.State.initialize is opaque
    os.environ["TPUCLUSTER_PROCESS_ID"] = "1"
    jax.distributed.initialize()
    assert connection()[1:] == (8, 1)


def disable_and_late_install():
    os.environ["TPUCLUSTER_DISABLE"] = "Yes"
    tpucluster.install()
    assert not tpucluster.is_installed()
    os.environ["TPUCLUSTER_DISABLE"] = "maybe"
    with pytest.raises(tpucluster.ConfigurationError, match="TPUCLUSTER_DISABLE is 'maybe'"):
        tpucluster.install()
    os.environ["TPUCLUSTER_DISABLE"] = ""
    jax.distributed.initialize()
    tpucluster.install()


def mtls_and_deactivate_skip_the_roll_call():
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


def export_sets_libtpus_variables_but_never_over_a_users():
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


def what_jax_alone_detects():
    jax.distributed.initialize()
    print(*connection())


def a_legacy_node():
    tpucluster.install()
    with pytest.raises(ValueError, match="should be defined"):
        jax.distributed.initialize()


def beside_libtpus_lock():
    import fcntl

    from machines import Machine

    from tpucluster._host.libtpu_lock import lock_holder

    machine = Machine(sys.argv[2])
    machine.enter()
    with machine.lock.open("a") as file:
        if lock_holder() is None:
            fcntl.lockf(file, fcntl.LOCK_EX)
        tpucluster.install()
        jax.distributed.initialize()
        assert lock_holder() is not None


globals()[sys.argv[1]]()
