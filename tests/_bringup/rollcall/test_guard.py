"""Which of two processes with one rank is of the later launch, by a made-up clock."""

import contextlib

import pytest
from problems import plan_for

from tpucluster._bringup.rollcall import guard
from tpucluster._bringup.rollcall.copies import parse_command
from tpucluster._net.sockets import reserve_port


@pytest.fixture
def waiting(monkeypatch):
    """Starts rank 1's wait at ``now``, in a process that /proc says started at ``started``."""
    with reserve_port() as reservation, contextlib.ExitStack() as guards:

        def start(*, started, now):
            monkeypatch.setattr(guard, "since_boot", lambda: now)
            age, port = round((now - started) * 1000), reservation.getsockname()[1]
            made = guard.RankGuard(plan_for(1, 2, 30, port=port, age=age))
            guards.callback(made.close)
            made.take()
            return made

        yield start


@pytest.mark.parametrize(
    ("began", "second_started", "gives_way"),
    [
        (100.909, 100.90, True),  # Just after the wait began, in the same tick of /proc's clock.
        (100.909, 100.91, True),
        (100.909, 100.50, False),
        (130.0, 101.01, True),
        (130.0, 100.99, False),
        (100.005, 100.0, False),
        (100.005, 99.99, False),
    ],
)
def test_a_holder_gives_way_only_to_a_later_launch(waiting, began, second_started, gives_way):
    holder = waiting(started=100.0, now=began)
    waiting(started=second_started, now=began + 5)
    assert (holder.successor() is not None) == gives_way


@pytest.mark.parametrize(
    ("command", "program"),
    [
        ("python3 train.py -m 1", ("script", "train.py", ["-m", "1"])),
        ("/bin/python3.12 -u -X dev -Wignore train.py", ("script", "train.py", [])),
        ("python -um train x", ("m", "train", ["x"])),
        ("python -mtrain", ("m", "train", [])),
        ("python -c pass", ("c", "pass", [])),
        ("python /a/tpucluster_launcher.py train.py x", ("script", "train.py", ["x"])),
        ("python3 -u /a/tpucluster_launcher.py train.py", ("script", "train.py", [])),
        ("python -m tpucluster.testing._worker 5 {} run a.py", ("script", "a.py", [])),
        ("timeout 5 python train.py", None),
        ("ray::Worker", None),
        ("python -u", None),
    ],
)
def test_what_a_command_runs(command, program):
    assert parse_command(command.split()) == program
