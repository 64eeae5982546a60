"""Each of these runs in namespaces of its own, and so can reach only what it has started."""

import argparse
import itertools
import os
import signal
import subprocess
import sys

import pytest
from children import PROGRAMS, background, command, python
from machines import Machine

from harness.jobs import Job
from harness.waiting import wait_until
from tpucluster._doctor.holders import Holder, Holdings
from tpucluster._host.processes import Process, describe, stat

pytestmark = pytest.mark.isolated

WAITS = (PROGRAMS / "stalls.py", "waits_for_ever")


def test_it_ends_the_holders_and_nothing_else(tmp_path):
    machine = Machine(tmp_path)
    machine.add_chips()
    chip, other = tmp_path / "dev/accel0", tmp_path / "other"
    with (
        machine.holder() as locker,
        background(PROGRAMS / "hold_lock.py", "-", other, chip) as user,
        background(PROGRAMS / "hold_lock.py", "-", tmp_path / "unrelated") as bystander,
    ):
        assert user.stdout.readline() == bystander.stdout.readline() == "holding\n"
        os.kill(user.pid, signal.SIGSTOP)
        listed, status = machine.command("stop", "--dry-run"), machine.command("status")
        assert (listed.returncode, listed.stdout.count("would stop")) == (0, 2)
        assert f"pid {user.pid} " in status.stderr
        assert "It runs without the watch" in status.stderr
        assert [each.poll() for each in (locker, user)] == [None, None]
        result = machine.command("stop")
        assert [each.poll() for each in (locker, user, bystander)] == [-15, -15, None]
    assert result.returncode == 0
    for words in (
        f"pid {locker.pid} ",
        "holds libtpu's lock",
        f"pid {user.pid} ",
        "holds the chips",
    ):
        assert words in result.stdout
    assert "outside this container are not visible" in result.stderr
    assert (machine.lock.exists(), "secret" in result.stdout) == (True, False)


@pytest.mark.jax
def test_it_kills_a_job_that_swallows_sigterm():
    with Job(1, real=True) as job:
        host = job.start(0, *WAITS)
        host.wait_for("started")
        result = command("stop", "--grace=0.5")
        assert (result.returncode, host.is_running) == (0, False)
        assert host.wait() == -signal.SIGKILL
    assert "which holds rank 0" in result.stdout


def test_it_leaves_its_own_ancestors_alone():
    stop = "subprocess.run([sys.executable, '-m', 'tpucluster', 'stop']).returncode"
    with Job(1) as job:
        program = f"import jax, subprocess, sys; jax.distributed.initialize(); print('got', {stop})"
        host = job.start(0, "-c", program)
        assert host.wait() == 0
        assert "It started this command" in host.output
        assert "got 1" in host.output


def test_it_says_what_it_cannot_see_or_may_not_do():
    with Job(1, TPUCLUSTER_WATCH="1") as job:
        host = job.start(0, *WAITS)
        host.wait_for("started")
        inside = ["unshare", "--pid", "--fork", "--mount-proc", sys.executable, "-m", "tpucluster"]
        blind = subprocess.run([*inside, "stop"], capture_output=True, text=True, timeout=60)
        assert (blind.returncode, "not visible from here holds rank 0" in blind.stderr) == (1, True)
        if "4294967295" in python("-c", "print(open('/proc/self/uid_map').read())").stdout:
            refused = python(PROGRAMS / "stop_as.py", 65534)  # Only the real root has other users.
            assert refused.returncode == 1
            assert f"needs sudo: sudo kill -9 {host.pid}" in refused.stderr
        assert host.is_running


def test_a_pid_that_has_been_reused_is_not_signalled(monkeypatch):
    from tpucluster._cli import stop  # The guard allows that only here.

    with background("-c", "import time; time.sleep(100)") as newcomer:
        earlier = Holder(describe(newcomer.pid), stat(newcomer.pid).started - 1, ["rank 0"])
        monkeypatch.setattr(stop, "may_be_stopped", lambda: [earlier])
        stop.end_holders(0)
        assert newcomer.poll() is None
        same = earlier._replace(started=stat(newcomer.pid).started)
        monkeypatch.setattr(stop, "may_be_stopped", lambda: [same])
        stop.end_holders(5)
        wait_until(lambda: newcomer.poll() == -signal.SIGTERM)


def test_the_user_of_a_network_card_is_left_alone(tmp_path):
    machine = Machine(tmp_path)
    machine.add_chips(nodes="vfio/{}")
    machine.add_pci("0x0042", "09.0")
    machine.write("dev/vfio/9")
    for group, slot in ((0, "00.0"), (9, "09.0")):
        machine.write(f"sys/kernel/iommu_groups/{group}/devices/0000:00:{slot}")
    hold = (PROGRAMS / "hold_lock.py", "-")
    with (
        background(*hold, tmp_path / "dev/vfio/0") as on_chip,
        background(*hold, tmp_path / "dev/vfio/9") as on_card,
    ):
        assert on_chip.stdout.readline() == on_card.stdout.readline() == "holding\n"
        assert machine.command("stop").returncode == 0
        assert [on_chip.poll(), on_card.poll()] == [-15, None]


def test_a_holder_that_is_started_again_is_not_said_to_have_survived(monkeypatch, capsys):
    from tpucluster._cli import stop

    pids = itertools.count(70_000)
    new = lambda: Holdings([Holder(Process(next(pids), 0, "python"), 1, ["rank 0"])], [], "")  # noqa: E731
    monkeypatch.setattr(stop, "find_holdings", new)
    assert stop.stop(argparse.Namespace(dry_run=False, grace=0)) == 1
    assert "It was not signalled: it is new" in capsys.readouterr().err


def test_it_says_that_a_job_is_still_computing():
    steps = "from tpucluster._watch.computations import note_computation as step; step()"
    with Job(1, TPUCLUSTER_WATCH="1") as job:
        code = (
            f"import jax, time; jax.distributed.initialize(); {steps}; print('on'); time.sleep(60)"
        )
        job.start(0, "-c", code).wait_for("on")
        assert "Its job is still computing, last " in command("stop", "--dry-run").stdout
