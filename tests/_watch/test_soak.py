"""The watch beside many threads and the garbage collector. SOAK_ROUNDS makes it longer."""

import os

import pytest
from children import PROGRAMS

from harness.jobs import Job
from tpucluster._base.deadline import Deadline
from tpucluster._net import local_names
from tpucluster._net.local_names import in_use
from tpucluster._watch.status import ask_local_jobs

pytestmark = [pytest.mark.spawns, pytest.mark.python]

ROUNDS = int(os.environ.get("SOAK_ROUNDS", 1))


@pytest.mark.timeout(120 + 10 * ROUNDS)
@pytest.mark.parametrize("threshold", [40, 700] if ROUNDS > 1 else [40])
def test_reading_frames_never_freezes_a_process_or_keeps_an_object_alive(threshold, monkeypatch):
    def only_ours(start):
        """The jobs of other tests are not to be asked twenty times a second."""
        return {key: name for key, name in in_use(start).items() if name.endswith(f":{port}")}

    monkeypatch.setattr(local_names, "in_use", only_ours)
    with Job(2, environment="gce", TPUCLUSTER_STALL_WARN="1.5") as job:
        port = job.pod.port
        hosts = job.start_all(PROGRAMS / "soak.py", ROUNDS, threshold)
        deadline, answered = Deadline(40 + 8 * ROUNDS), 0
        while not all("soaked" in host.output for host in hosts):
            assert not deadline.expired(), hosts
            assert not any("AssertionError" in host.output for host in hosts), hosts
            answered += any(answer.snapshots for answer in ask_local_jobs(is_brief=True))
            deadline.sleep(0.05)
        assert [host.wait() for host in hosts] == [0, 0], hosts
        assert answered
        for host in hosts:
            assert "have not moved" in host.output or "has not moved" in host.output
