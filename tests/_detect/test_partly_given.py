"""Clusters that variables or arguments describe only in part, or inconsistently."""

import os

import pytest
from platforms import gce, gke, megascale

from tpucluster import ClusterNotFoundError, ConfigurationError, MetadataError, detect
from tpucluster._base.settings import Settings
from tpucluster._detect.metadata import KeyRead
from tpucluster._detect.resolver import Resolver
from tpucluster.testing import Fault

PODS_LIST = {"TPU_WORKER_HOSTNAMES": "127.0.1.1,127.0.1.2,127.0.1.3,127.0.1.4"}
ONES = {"TPU_PROCESS_BOUNDS": "1,1,1"}


def place(env, **arguments):
    with Resolver(Settings({**os.environ, **env}), arguments) as resolver:
        cluster = resolver.cluster()
    return cluster.process_id, cluster.num_processes


@pytest.mark.parametrize(
    ("env", "arguments", "expected"),
    [
        (PODS_LIST, {}, (2, 4)),
        ({**PODS_LIST, "TPU_WORKER_ID": "0"}, {}, (2, 4)),
        (ONES, {"num_processes": 4}, (2, 4)),
        (ONES, {"num_processes": 1}, (0, 1)),
        (ONES, {"process_id": 0}, (0, 4)),
        (ONES, {"coordinator_address": "127.0.1.1:7000"}, (2, 4)),
        (ONES, {"coordinator_address": "127.0.1.3:7000"}, (0, 1)),
        (ONES, {"coordinator_address": "localhost:7000", "process_id": 0}, (0, 1)),
        ({**ONES, **megascale(1, 2)}, {}, (6, 8)),
        ({**ONES, **gke(1)}, {}, (1, 4)),
    ],
)
def test_on_worker_2_of_4(server, env, arguments, expected):
    server.attributes = gce(2)
    assert place(env, **arguments) == expected


@pytest.mark.parametrize("alone", [ONES, {"TPU_PROCESS_ADDRESSES": "local"}])
def test_a_count_never_makes_every_host_rank_0(server, alone):
    with pytest.raises((ConfigurationError, ClusterNotFoundError), match="every host would take"):
        place({**alone, "TPU_SKIP_MDS_QUERY": "1"}, num_processes=4)


def test_a_list_shorter_than_the_bounds(server, caplog):
    short = "TPU_WORKER_HOSTNAMES lists 1 process, but TPU_HOST_BOUNDS '1,1,2' makes 2"
    assert place(gke(0, 1, TPU_HOST_BOUNDS="1,1,2")) == (0, 1)
    assert short in caplog.text
    with pytest.raises(ConfigurationError, match=f"^{short}"):
        place(gke(1, 1, TPU_HOST_BOUNDS="1,1,2"))


def test_a_403_only_warns_when_variables_have_the_list_and_the_rank(server, caplog, monkeypatch):
    monkeypatch.setattr(KeyRead.__init__, "__defaults__", (0.1,))
    server.set_fault(Fault(403))
    assert place({**PODS_LIST, "TPU_WORKER_ID": "2"}) == (2, 4)
    assert "HTTP 403" in caplog.text
    with pytest.raises(MetadataError, match="forbidden"):
        place(PODS_LIST)


@pytest.mark.parametrize("status", [403, 404])
def test_the_worker_number_wins_when_tpu_env_cannot_vouch_for_a_variable(
    server, monkeypatch, status
):
    monkeypatch.setattr(KeyRead.__init__, "__defaults__", (0.1,))
    server.attributes = gce(2)
    server.set_fault(Fault(status, key="tpu-env"))
    assert place({**PODS_LIST, "TPU_WORKER_ID": "0"}) == (2, 4)


def test_a_service_link_is_no_port(server):
    os.environ.update(gke(2))
    usual = detect()
    os.environ["JAX_COORDINATOR_PORT"] = "tcp://127.0.9.9:1234"
    assert detect() == usual


def test_an_unset_slice_count_is_not_cited_as_a_source(server):
    with pytest.raises(ConfigurationError, match=r"1 slice \(MEGASCALE_NUM_SLICES is not set\)"):
        place(gke(1, MEGASCALE_SLICE_ID="1"))
