import pytest
from children import program
from hypothesis import given, settings
from hypothesis import strategies as st
from platforms import gce, gke, megascale
from pods import being, pods

import tpucluster
from tpucluster._base.address import parse_address


@pytest.mark.jax
def test_a_healthy_pod_gets_jaxs_own_answers():
    child = program("compare_with_jax", env={"JAX_FORCE_TPU_INIT": "1"})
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
