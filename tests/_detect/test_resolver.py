import dataclasses
import os
import pickle

import pytest
from children import program
from platforms import gce, gke, megascale, overrides

import tpucluster
from tpucluster import ConfigurationError, detect
from tpucluster.testing import Fault


def place():
    cluster = detect()
    return cluster.process_id, cluster.num_processes


def test_cluster_has_slice_fields_and_sources(server):
    server.attributes = gce(1, 2, **megascale(2, 3))
    os.environ["JAX_COORDINATOR_PORT"] = "9000"
    cluster = detect()
    assert cluster == tpucluster.Cluster(
        environment="gce-multislice",
        coordinator_address="127.0.3.1:9000",
        num_processes=6,
        process_id=5,
        num_slices=3,
        slice_id=2,
        process_id_in_slice=1,
        hosts=("127.0.1.1", "127.0.1.2"),
    )
    assert cluster.sources["slice_id"] == "MEGASCALE_SLICE_ID in metadata tpu-env"
    assert pickle.loads(pickle.dumps(cluster)) == cluster
    with pytest.raises(dataclasses.FrozenInstanceError):
        cluster.process_id = 0


def test_off_a_tpu_host_nothing_is_asked(server):
    os.environ.update(gke(1))
    del os.environ["JAX_FORCE_TPU_INIT"], os.environ["TPU_SKIP_MDS_QUERY"]
    with pytest.raises(tpucluster.NotOnTpuError):
        detect()
    os.environ.update(overrides(address="::1"), JAX_COORDINATOR_PORT="7")
    assert (detect().coordinator_address, detect().environment) == ("[::1]:7", "manual")
    assert server.requests == []


def test_a_kubernetes_pod_with_its_own_list_does_not_ask_its_node(server):
    server.attributes = gce(0, **megascale(1, 2))
    os.environ.update(gke(1), TPU_SKIP_MDS_QUERY="off")
    assert place() == (1, 4)
    assert server.requests == []


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"TPU_WORKER_ID": "0", "JAX_PROCESS_ID": "0"}, (2, 4)),
        ({"TPU_WORKER_HOSTNAMES": "a,b", "TPU_WORKER_ID": "1", "CLOUD_TPU_TASK_ID": "0"}, (1, 2)),
        ({"TPU_PROCESS_ADDRESSES": "a,b", "TPU_WORKER_ID": "1", "CLOUD_TPU_TASK_ID": "0"}, (0, 2)),
        ({"TPU_WORKER_HOSTNAMES": "a"}, (0, 1)),
        ({"TPU_HOST_BOUNDS": "1,1,1", "TPU_WORKER_ID": "2"}, (0, 1)),
        ({"TPU_HOST_BOUNDS": "1,1,1", "TPU_PROCESS_BOUNDS": "1,1,4"}, (2, 4)),
        ({"TPUCLUSTER_PROCESS_ID": '"3"'}, (3, 4)),
        ({"TPUCLUSTER_NUM_PROCESSES": "9\r\n"}, (2, 9)),
        (
            {"TPUCLUSTER_PROCESS_ID": "1", "TPU_WORKER_HOSTNAMES": "a,b", "TPU_WORKER_ID": "x"},
            (1, 2),
        ),
    ],
)
def test_precedence(server, env, expected):
    server.attributes = gce(2)
    os.environ.update(env)
    assert place() == expected


@pytest.mark.parametrize(("fault", "rank"), [(None, 2), (Fault(503), 0)])
def test_a_list_that_repeats_metadatas_has_its_place_even_with_every_variable_set(
    server, fault, rank
):
    server.attributes = gce(2)
    hosts = ",".join(detect().hosts)
    server.set_fault(fault)
    os.environ.update(TPU_WORKER_HOSTNAMES=hosts, TPU_WORKER_ID="0")
    os.environ.update(MEGASCALE_NUM_SLICES="", MEGASCALE_SLICE_ID="")
    os.environ.update(MEGASCALE_COORDINATOR_ADDRESS="", TPUCLUSTER_METADATA_DEADLINE="1")
    assert place() == (rank, 4)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TPU_WORKER_ID", "4"),
        ("TPU_WORKER_ID", "two"),
        ("TPU_WORKER_HOSTNAMES", "a,,b"),
        ("TPUCLUSTER_NUM_PROCESSES", "0"),
        ("TPUCLUSTER_NUM_PROCESSES", "1"),
        ("TPUCLUSTER_PROCESS_ID", "4"),
        ("TPUCLUSTER_METADATA_TIMEOUT", "nan"),
        ("TPUCLUSTER_METADATA_DEADLINE", "-1"),
        ("JAX_COORDINATOR_PORT", "70000"),
        ("JAX_COORDINATOR_ADDRESS", "http://a"),
        ("MEGASCALE_NUM_SLICES", "99999999"),
        ("MEGASCALE_NUM_SLICES", "2"),
        ("MEGASCALE_SLICE_ID", "1"),
        ("MEGASCALE_COORDINATOR_ADDRESS", "a b"),
        ("TPU_PROCESS_ADDRESSES_PATH", "/no/such/file"),
    ],
)
def test_a_bad_value_is_named_with_a_fix(server, name, value):
    os.environ.update({**gke(1), name: value})
    with pytest.raises(ConfigurationError) as caught:
        detect()
    cause, _fix = str(caught.value).split("\n")
    assert name in cause
    assert value in cause


@pytest.mark.parametrize("text", ["\x1c\x1clocal", "local,", "'LOCAL',\r\n"])
def test_local_is_typed_like_any_other_list(server, text):
    """Found by fuzzing: these were read as a host named "local"."""
    os.environ.update(gke(3, TPU_PROCESS_ADDRESSES=text))
    assert (place(), detect().hosts) == ((0, 1), ("127.0.0.1",))


def test_the_rank_never_comes_from_elsewhere_than_the_list(server):
    server.attributes = gce(1, 2)
    os.environ["TPU_WORKER_HOSTNAMES"] = "a,b"
    with pytest.raises(ConfigurationError, match="TPU_WORKER_ID"):
        detect()


@pytest.fixture
def list_file(server, tmp_path):
    os.environ.update(gke(1), TPU_PROCESS_ADDRESSES_PATH=str(tmp_path / "list"))
    return tmp_path / "list"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_editors_save_it(list_file, encoding):
    list_file.write_bytes("a:1,\r\nb:1\r\n".encode(encoding))
    assert detect().hosts == ("a", "b")


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda path: path.write_bytes(b"a," * 600_000), "1 MiB"),
        (lambda path: path.write_bytes(b"\xe9\xe9"), "UTF-8"),
        (lambda path: path.write_text("a,b c,d"), "entry 2"),
        (os.mkfifo, "regular file"),
        (os.mkdir, "regular file"),
    ],
)
def test_a_bad_file(list_file, make, reason):
    make(list_file)
    with pytest.raises(ConfigurationError, match=f"{list_file}.*ADDRESSES_PATH.*{reason}"):
        detect()


def test_an_empty_file_is_unset_but_never_leaves_a_host_alone(list_file, caplog):
    list_file.write_text("\n")
    assert place() == (1, 4)
    assert "is empty" in caplog.text
    os.environ.update(gke(0, 1))
    with pytest.raises(ConfigurationError, match="is empty"):
        detect()


@pytest.mark.jax
def test_detect_knows_jaxs_port_without_importing_it(server):
    server.attributes = gce(1)
    program("detect_without_jax")
