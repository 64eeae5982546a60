"""On generated healthy pods, tpucluster gives JAX's own answers."""

import stub_runtime  # isort: split

import os

from hypothesis import given, settings
from hypothesis import strategies as st
from jax._src import distributed
from pods import being, pods

import tpucluster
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
    if stock[1] == 1:  # A job of one takes a free port.
        ours, stock = ((each[0].rpartition(":")[0], *each[1:]) for each in (ours, stock))
    assert ours == stock
    print("compared")


with MetadataServer() as server:
    os.environ["GCE_METADATA_IP"] = server.address
    check()
