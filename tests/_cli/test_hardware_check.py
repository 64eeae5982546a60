"""The hardware check, on the emulated pod."""

import re

import pytest
from children import PROGRAMS

from harness.jobs import Job
from tpucluster._cli.hardware.redaction import redacted

CHECK = (PROGRAMS / "hardware_check.py", "hardware-check", "--output")


@pytest.mark.long
@pytest.mark.isolated  # It wants a host with no other job.
def test_every_step_is_as_expected_and_the_file_names_nobody():
    with Job(2, real=True, environment="gce") as job:
        hosts = [job.start(n, *CHECK, f"{n}.txt", TPUCLUSTER_ENABLE="") for n in range(2)]
        assert [host.wait(330) for host in hosts] == [0, 0], hosts
        text = (job.folder / "0.txt").read_text()
    assert text.count("): as expected\n") == 9
    assert "127.0." not in text
    assert "worker 1 (<host>) was killed by SIGKILL" in text
    assert re.search(r"restart 1 computes again, [\d.]+ s after the kill", text)
    assert "2 of 2 processes have not moved" in text


@pytest.mark.isolated
def test_it_refuses_one_host_a_busy_pod_and_a_bad_path():
    def error(job, path="a.txt"):
        host = job.start(0, *CHECK, path)
        assert host.wait() == 1
        return host.output

    with Job(1) as job:
        assert "needs two hosts" in error(job)
    with Job(2) as job:
        (job.folder / "taken").mkdir()
        assert "cannot be written" in error(job, "taken")
        job.start(1, "-c", "import jax; jax.distributed.initialize()").wait_for("still waiting")
        assert "needs an idle pod" in error(job)


def test_redaction():
    text = "vm-1 fd00:1::2:3 10.0.0.7:8476 pid 3 (py, user ann) gs://b/x hunter2hunter2 at 12:30:05"
    assert redacted(text, ["vm-1"], {"KEY": "hunter2hunter2", "LANG": "at"}) == (
        "<host> <address> <address>:8476 pid 3 (py) <url> <KEY> at 12:30:05"
    )
