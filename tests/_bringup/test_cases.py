"""Environments and metadata faults, each through the real jax.distributed.initialize()."""

import json
import os
import subprocess
import sys

import pytest
from children import PROGRAMS, clean_environ
from platforms import KUBERNETES, gce, gke, megascale, overrides

pytestmark = pytest.mark.jax


SLICE_1_OF_2 = gce(3, **megascale(1, 2))
REFUSED = {"kind": "refuse"}
SHORT = {"TPUCLUSTER_METADATA_DEADLINE": "2"}


def right(rank, count, host=None, port=None, **case):
    return {**case, "expect": {"id": rank, "count": count, "host": host, "port": port}}


def error(*words, **case):
    return {**case, "expect": {"error_mentions": words}}


def survived(kind, within=15, **limits):
    fault = {"kind": kind, **limits}
    return right(7, 8, "127.0.3.1", attributes=SLICE_1_OF_2, fault=fault, within=within)


def fatal(*words, attributes=SLICE_1_OF_2, **fault):
    return error(*words, attributes=attributes, fault=fault, env=SHORT)


CASES = {
    "one host": right(0, 1, "127.0.1.1", attributes=gce(0, 1), max_requests=3),
    "eight hosts": right(5, 8, "127.0.1.1", attributes=gce(5, 8), max_requests=3),
    "unsorted endpoints": right(
        1, 2, "127.0.1.41", attributes=gce(1, 2, endpoints="a:1:127.0.1.41,b:2:127.0.1.9")
    ),
    "bare names": right(1, 2, "group-a", attributes=gce(1, 2, endpoints="group-a,group-b")),
    "multislice": right(7, 8, "127.0.3.1", attributes=SLICE_1_OF_2, max_requests=3),
    "portless coordinator": right(
        9, 12, "127.0.3.1", attributes=gce(1, **megascale(2, 3, "127.0.3.1"))
    ),
    "variables beat tpu-env": right(
        11, 12, "127.0.4.1", attributes=SLICE_1_OF_2, env=megascale(2, 3, "127.0.4.1:8081")
    ),
    "blanks mask tpu-env": right(
        3, 4, "127.0.1.1", attributes=SLICE_1_OF_2, env=megascale("", "", "")
    ),
    "chosen by name": right(
        7, 8, "127.0.3.1", attributes=SLICE_1_OF_2, kwargs={"cluster_detection_method": "gcetpu"}
    ),
    "slice id too large": error("MEGASCALE_SLICE_ID", attributes=gce(0, **megascale(2, 2))),
    "no slice id": error(
        "MEGASCALE_SLICE_ID",
        attributes=gce(1),
        env={"MEGASCALE_NUM_SLICES": "2", "MEGASCALE_COORDINATOR_ADDRESS": "127.0.3.1"},
    ),
    "blank host list": right(
        2, 4, "127.0.1.1", attributes=gce(2), env={"TPU_WORKER_HOSTNAMES": "", "TPU_WORKER_ID": "2"}
    ),
    "alone on a pod": right(0, 1, attributes=gce(2), env={"TPU_PROCESS_BOUNDS": "1,1,1"}),
    "bounds of ones, a rank and a socket": {
        "attributes": gce(0, 3),
        "env": {"TPU_PROCESS_BOUNDS": "1,1,1"},
        "kwargs": {"coordinator_address": "unix:/run/jax:1", "process_id": 0},
        "expect": {"id": 0, "count": 3, "host": "unix:/run/jax", "port": 1},
    },
    "processes share a host": right(
        1,
        2,
        "127.0.0.1",
        attributes=gce(0, 1),
        env={"TPU_PROCESS_ADDRESSES": "127.0.0.1:9476,127.0.0.1:9477", "CLOUD_TPU_TASK_ID": "1"},
    ),
    "proxy": right(1, 4, "127.0.1.1", attributes=gce(1), env={"http_proxy": "http://127.0.0.1:9"}),
    "port": right(1, 4, "127.0.1.1", 9000, attributes=gce(1), env={"JAX_COORDINATOR_PORT": "9000"}),
    "gke": right(2, 4, "job-0.svc", env=gke(2), max_requests=0),
    "gke, server down": right(2, 4, "job-0.svc", env=gke(2), fault=REFUSED),
    "gke, one-slice JobSet": right(
        1, 4, "job-0.svc", env=gke(1, **megascale(0, 1, "job-0.svc")), max_requests=0
    ),
    "gke multislice": right(
        6, 8, "first-0.svc", env=gke(2, **megascale(1, 2, "first-0.svc")), max_requests=0
    ),
    "gke, two containers": right(
        3, 4, "a.svc", env=gke(3, TPU_PROCESS_ADDRESSES="a.svc:1,a.svc:2,b.svc:1,b.svc:2")
    ),
    "gke, list in a file": right(
        1, 2, "a.svc", env=gke(1, 1, TPU_PROCESS_ADDRESSES_PATH="$FILE"), file="a.svc:1,b.svc:1\n"
    ),
    "gke, IPv6": right(1, 2, "[::1]", env=gke(1, TPU_PROCESS_ADDRESSES="[::1]:1,[::1]:2")),
    "gke, negative id": error("TPU_WORKER_ID", "-1", env=gke(-1)),
    "gke, no id": error("TPU_WORKER_ID", env=gke("")),
    "gke, no list": error("Indexed Job", "coordinator_address should be defined", env=KUBERNETES),
    "gke, no DNS record": error(
        "Failed to recognize coordinator address",
        "absent-0.svc",
        env=gke(1, job="absent"),
        kwargs={"initialization_timeout": 1},
    ),
    "notebook, local": right(
        0, 1, env={"TPU_SKIP_MDS_QUERY": "1", "TPU_PROCESS_ADDRESSES": "local"}, max_requests=0
    ),
    "notebook, prose": right(
        0,
        1,
        env={
            "TPU_SKIP_MDS_QUERY": "1",
            "TPU_WORKER_HOSTNAMES": "WARNING: found no workers, please set this by hand.",
            "TPU_HOST_BOUNDS": "1,1,1",
        },
        max_requests=0,
    ),
    "typed list, server down": right(
        1,
        2,
        "127.0.1.1",
        env={
            "TPU_SKIP_MDS_QUERY": "True",
            "TPU_WORKER_HOSTNAMES": " 127.0.1.1 , 127.0.1.2,",
            "TPU_WORKER_ID": " 1",
        },
        fault=REFUSED,
    ),
    "three overrides": right(9, 16, "127.0.5.1", 7000, env=overrides(), fault=REFUSED),
    "three arguments": right(
        1,
        2,
        "127.0.5.1",
        7000,
        kwargs={"coordinator_address": "127.0.5.1:7000", "num_processes": 2, "process_id": 1},
        fault=REFUSED,
    ),
    "two arguments": right(
        6,
        8,
        "127.0.5.1",
        7000,
        attributes=SLICE_1_OF_2,
        kwargs={"coordinator_address": "127.0.5.1:7000", "process_id": 6},
    ),
    "bad deadline": error(
        "TPUCLUSTER_METADATA_DEADLINE", "soon", env={"TPUCLUSTER_METADATA_DEADLINE": "soon"}
    ),
    "refused": survived("refuse", seconds=3),
    "refused after successes": survived("refuse", seconds=1, after=2),
    "resets": survived("reset", count=3),
    "half reset": survived("reset", rate=0.5),
    "503": survived("503", seconds=5),
    "429": survived("429", count=2),
    "early 404": survived("404", seconds=1),
    "silent once": survived("silent", count=1),
    "drips once": survived("drip", count=1),
    "cut short": survived("truncate", count=2),
    "slow": survived("slow", delay=3, within=40),
    "tpu-env 503": survived("503", key="tpu-env", seconds=8),
    "tpu-env 503 for ever": fatal("tpu-env", "503", kind="503", key="tpu-env"),
    "refused for ever": fatal("TPU_SKIP_MDS_QUERY", kind="refuse"),
    "silent for ever": fatal("TPU_SKIP_MDS_QUERY", kind="silent"),
    "blank worker number": fatal("agent-worker-number", attributes=gce("")),
}


@pytest.fixture(scope="module")
def play():
    environ = {**clean_environ(), "JAX_FORCE_TPU_INIT": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, PROGRAMS / "case_host.py"], env=environ, **pipes
    ) as host:

        def ask(*question):
            print(json.dumps(question), file=host.stdin, flush=True)
            return json.loads(host.stdout.readline())

        yield ask
        host.kill()


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_case(case, play, tmp_path):
    file = tmp_path / "addresses"
    file.write_text(case.get("file", ""))
    env = {name: value.replace("$FILE", str(file)) for name, value in case.get("env", {}).items()}
    report, expect = play(case, {**os.environ, "JAX_FORCE_TPU_INIT": "1", **env}), case["expect"]
    assert report["seconds"] <= case.get("within", 15)
    if "max_requests" in case:
        assert len(report["connections"]) <= case["max_requests"]
        assert len(set(report["connections"])) <= 1
    if "error_mentions" in expect:
        assert [word for word in expect["error_mentions"] if word not in report["error"]] == []
        return
    host, port = expect.get("host") or "127.0.0.1", expect.get("port") or report["port"]
    if expect["count"] == 1:  # It takes a free port.
        port = report["connection"][0].rpartition(":")[2]
    assert report.get("connection") == [f"{host}:{port}", expect["count"], expect["id"]], report
    assert "not functional" not in report["log"]
