import contextlib
import os
from unittest import mock

import pytest
from children import python
from hypothesis import given, settings
from hypothesis import strategies as st
from platforms import KUBERNETES, gce, gke, megascale

import tpucluster
from tpucluster._address import parse_address

names = st.from_regex(r"[a-z][a-z0-9-]{0,8}[0-9]\.svc", fullmatch=True)
addresses = st.builds("127.0.{}.{}".format, st.integers(0, 255), st.integers(1, 254))


@st.composite
def pods(draw, gce_hosts=addresses | names):
    """Each host of a healthy pod, in rank order, as (variables, attributes)."""
    on_gke = draw(st.booleans())
    size, slices = draw(st.integers(1, 4)), draw(st.integers(1, 3))
    listed = st.lists(names if on_gke else gce_hosts, min_size=size, max_size=size)
    lists = [draw(listed) for _ in range(slices)]
    coordinator = lists[0][0] + draw(st.sampled_from(["", ":8080"]))
    has_megascale, in_variables = slices > 1 or draw(st.booleans()), draw(st.booleans())
    hosts = []
    for slice_id, members in enumerate(lists):
        mega = megascale(slice_id, slices, coordinator) if has_megascale else {}
        for worker in range(size):
            if on_gke:
                own = {"TPU_WORKER_HOSTNAMES": ",".join(members), "TPU_WORKER_ID": str(worker)}
                hosts.append(({**KUBERNETES, **own, **mega}, {"tpu-env": "ZONE: 'a'\n"}))
                continue
            endpoints = ",".join(f"vm:{n}:{member}" for n, member in enumerate(members))
            attributes = gce(worker, size, endpoints=endpoints, **({} if in_variables else mega))
            hosts.append((mega if in_variables else {}, attributes))
    return hosts


@contextlib.contextmanager
def being(host, server):
    variables, server.attributes = host
    with mock.patch.dict(os.environ, variables):
        yield


def compare_with_jax():
    import stub_runtime
    from jax._src import distributed

    from tpucluster.testing import MetadataServer

    def connect():
        distributed.global_state = distributed.State()
        distributed.global_state.initialize()
        return stub_runtime.connection()

    @settings(max_examples=80, derandomize=True, database=None, deadline=None)
    @given(pods(), st.data())
    def check(pod, data):
        variables, attributes = data.draw(st.sampled_from(pod))
        if "KUBERNETES_SERVICE_HOST" in variables:  # Older JAX asks the node even then.
            attributes = {**attributes, "agent-worker-number": variables["TPU_WORKER_ID"]}
            attributes["worker-network-endpoints"] = ",".join(
                f"a:b:{name}" for name in variables["TPU_WORKER_HOSTNAMES"].split(",")
            )
        with being((variables, attributes), server):
            stock = connect()
            tpucluster.install()
            ours = connect()
            tpucluster.uninstall()
        assert ours == stock
        print("compared")

    with MetadataServer() as server:
        os.environ["GCE_METADATA_IP"] = server.address
        check()


@pytest.mark.jax
def test_a_healthy_pod_gets_jaxs_own_answers():
    source = "import test_properties; test_properties.compare_with_jax()"
    child = python("-c", source, env={"JAX_FORCE_TPU_INIT": "1"})
    assert child.returncode == 0, child.stderr
    assert child.stdout.count("compared") >= 80


@settings(max_examples=40)
@given(pods())
def test_ranks_are_exactly_zero_to_n_minus_one(server, pod):
    clusters = []
    for host in pod:
        with being(host, server):
            clusters.append(tpucluster.detect())
    assert [cluster.process_id for cluster in clusters] == list(range(len(pod)))
    assert {cluster.num_processes for cluster in clusters} == {len(pod)}
    assert len({cluster.coordinator_address for cluster in clusters}) == 1


VARIABLES = [
    *gke(0),
    *megascale(0, 1),
    "CLOUD_TPU_TASK_ID",
    "JAX_COORDINATOR_ADDRESS",
    "JAX_COORDINATOR_PORT",
    "TPU_HOST_BOUNDS",
    "TPU_PROCESS_ADDRESSES",
    "TPU_PROCESS_ADDRESSES_PATH",
    "TPU_PROCESS_BOUNDS",
    "TPUCLUSTER_METADATA_TIMEOUT",
    "TPUCLUSTER_NUM_PROCESSES",
    "TPUCLUSTER_PROCESS_ID",
]
any_text = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=20) | st.text(
    "0123 ,:.-[]'\na", max_size=12
)


@settings(max_examples=400)
@given(st.dictionaries(st.sampled_from(VARIABLES), any_text, max_size=3), st.booleans())
def test_any_variable_gives_a_valid_cluster_or_our_error(server, variables, on_gke):
    base = gke(3) if on_gke else {"TPUCLUSTER_METADATA_DEADLINE": "0.05"}
    with being(({**base, **variables}, gce(3)), server):
        try:
            cluster = tpucluster.detect()
        except tpucluster.TpuClusterError as error:
            assert all(line.isprintable() for line in str(error).split("\n"))  # noqa: PT017
            return
    assert 0 <= cluster.process_id < cluster.num_processes
    assert parse_address(cluster.coordinator_address).port
    source = cluster.sources["process_id"]
    if source.endswith("_ID") and source in variables:
        assert cluster.process_id == int("".join(filter(str.isdigit, variables[source])))


pages = st.builds(
    str.format,
    st.sampled_from(["<html>{}</html>", '{{"error": "{}"}}', "Error: {} failed", "no reply {} !"]),
    st.text(st.characters(codec="utf-8", exclude_characters="\n"), max_size=20),
)


@settings(max_examples=100)
@given(st.sampled_from(sorted(gce(0))), pages.map(str.encode) | st.binary(max_size=12))
def test_any_reply_gives_the_right_rank_or_our_error(server, key, body):
    attributes = {**gce(3, **megascale(1, 2)), key: body}
    with being(({"TPUCLUSTER_METADATA_DEADLINE": "0.02"}, attributes), server):
        try:
            cluster = tpucluster.detect()
        except tpucluster.TpuClusterError:
            return
    # Only a reply that is itself a worker number can move the rank.
    worker = int(body) if key == "agent-worker-number" else 3
    assert (cluster.process_id, cluster.num_processes) == (4 + worker, 8)
