"""Processes that JAX alone brings up and ends, and so tpucluster must."""

import pytest
from children import PROGRAMS
from hosts import wait_for_roll_call

from harness.jobs import Job

pytestmark = [pytest.mark.spawns, pytest.mark.python]

UNUSUAL = PROGRAMS / "unusual_process.py"


@pytest.mark.parametrize(
    ("way", "environment"),
    [
        ("gevent", "gce"),
        ("eventlet", "gce"),
        ("closed_descriptors", "gke"),
        ("full_standard_error", "gke"),
        ("thread_that_outlives_the_main_one", "gce"),
        ("pickled_spec", "gke"),
    ],
)
def test_it_connects_and_exits(way, environment):
    with Job(
        2, environment=environment, EVENTLET_NO_GREENDNS="yes", TPUCLUSTER_TIMEOUT="30"
    ) as job:
        hosts = job.start_all(UNUSUAL, way)
        assert [host.wait() for host in hosts] == [0, 0], hosts
        assert len(list(job.folder.glob("connected *"))) == 2, hosts


def test_a_copy_that_never_connects_does_not_fail_the_pod():
    with Job(2, TPUCLUSTER_TIMEOUT="12") as job:
        first = job.start(0, UNUSUAL, "uploader_or_trainer")
        wait_for_roll_call(job.pod)
        copy = job.start(0, UNUSUAL, "uploader_or_trainer", ROLE="uploader")
        peer = job.start(1, UNUSUAL, "uploader_or_trainer")
        assert [first.wait(), peer.wait()] == [0, 0], [first, peer]
        assert f"going on, although pid {copy.pid} has started" in first.output
