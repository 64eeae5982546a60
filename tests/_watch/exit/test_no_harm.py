"""What works on JAX alone works under the watch."""

import logging
import os

import pytest
from children import PROGRAMS

from harness.jobs import Job
from tpucluster._base import log


@pytest.mark.spawns
@pytest.mark.python
@pytest.mark.parametrize(
    ("program", "status", "env"),
    [
        ("exits_with_a_generator_open", 3, {}),
        ("exits_in_a_handler_with_only_install", 0, {}),
        # Another test's `status` asks every job in its namespace, and would have frames read here.
        pytest.param("drops_its_locals", 0, {}, marks=pytest.mark.isolated),
        pytest.param("is_profiled", 0, {}, marks=pytest.mark.isolated),
        ("relies_on_its_locals_being_freed", 0, {"TPUCLUSTER_STALL_WARN": "2"}),
        ("joins_every_thread", 0, {"TPUCLUSTER_STALL_WARN": "1"}),
        ("is_interrupted_while_generators_close", 0, {}),
        ("keeps_sys_exit", 0, {"TPUCLUSTER_WATCH": "0"}),
        ("catches_and_changes_its_exit", 4, {}),
        ("leaves_python_as_it_is", 0, {}),
    ],
)
def test_a_program_ends_as_it_would_alone(program, status, env):
    with Job(2, environment="gce", **env) as job:
        hosts = job.start_all(PROGRAMS / "harm.py", program)
        seconds = 50 if program == "is_profiled" else 30  # It first sleeps for 14 s.
        assert [host.wait(seconds) for host in hosts] == [status] * 2, hosts


def test_a_file_handler_gets_its_records_while_standard_error_is_full(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(log, "_has_room", lambda: False)
    handlers = [logging.FileHandler(tmp_path / "log"), logging.StreamHandler()]
    monkeypatch.setattr(logging.root, "handlers", handlers)
    log.warn("a line")
    handlers[0].close()
    assert (tmp_path / "log").read_text() == f"tpucluster: a line{os.linesep}"
    assert capfd.readouterr().err == ""


def test_so_does_a_handler_like_googles(monkeypatch):
    class CloudLoggingHandler(logging.StreamHandler):
        transport = []  # noqa: RUF012

        def emit(self, record):
            self.transport.append(record.getMessage())

    monkeypatch.setattr(log, "_has_room", lambda: False)
    monkeypatch.setattr(logging.root, "handlers", [CloudLoggingHandler()])
    log.warn("a line")
    assert CloudLoggingHandler.transport == ["tpucluster: a line"]
