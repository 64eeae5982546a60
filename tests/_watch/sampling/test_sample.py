"""`tpucluster status --sample` finds a straggler."""

import json
import os
import re
import signal

import pytest
from children import PROGRAMS
from problems import plan_for

from harness.jobs import Job
from tpucluster._cli import main
from tpucluster._watch.sampling.groups import grouped
from tpucluster._watch.sampling.messages import Profile, Share

SCRIPT = PROGRAMS / "straggles.py"
LINES = SCRIPT.read_text().splitlines()
SLOW, STEP = (f"straggles.py:{n}" for n, line in enumerate(LINES, 1) if "  # The " in line)


def sample(job, *options):
    command = job.start(0, "-m", "tpucluster", "status", "--sample", "2", *options)
    status = command.wait()
    if options:
        (found,) = json.loads(command.output)["jobs"]
        return status, found["groups"]
    return status, command.output.splitlines()


@pytest.mark.jax
@pytest.mark.connects
@pytest.mark.isolated
def test_the_straggler_comes_first():
    with Job(3, real=True) as job:
        hosts = job.start_all(SCRIPT, 2)
        hosts[0].wait_for("stepped\nstepped")
        status, (head, odd, rest, *_) = sample(job)
        assert (status, head.endswith(", sampled for 2 s:")) == (0, True)
        assert re.match(rf"  worker 2 \(127.0.1.3\): \d+% in {SLOW} in load", odd)
        assert re.match(rf"  worker 0 .*: \d+% in {STEP} in <module>", rest)
        os.kill(hosts[1].pid, signal.SIGSTOP)
        status, (*_, silent) = sample(job, "--json")
        assert (status, silent["ranks"], silent["shares"]) == (1, [1], [])
        assert all(host.is_running and not host.said for host in hosts), hosts


@pytest.mark.jax
@pytest.mark.isolated
def test_a_job_of_one_samples_itself():
    with Job(1, real=True) as job:
        job.start(0, SCRIPT, 0).wait_for("stepped")
        status, (group,) = sample(job, "--json")
        assert (status, group["ranks"], group["shares"][0]["location"]) == (0, [0], SLOW)


def test_a_host_that_is_only_somewhat_slower_stands_out():
    def profile(loading):
        return Profile((Share("a.py:2", "step", 100 - loading), Share("a.py:1", "load", loading)))

    profiles = {rank: profile(35 if rank == 17 else rank % 9) for rank in range(1000)}
    odd, rest = grouped(profiles, plan_for(0, 1000).names).groups
    assert (odd.ranks, rest.who, rest.shares[1].percent) == ((17,), "999 processes", 4)


def test_the_limit(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["tpucluster", "status", "--sample", "61"])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert "--sample: '61': the limit is 60 s" in capsys.readouterr().err
