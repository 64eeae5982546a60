"""The log runs none of the user's code too early, and is not silenced by accident."""

import logging
import os

import pytest
from children import PROGRAMS

from harness.jobs import Job
from tpucluster._base import log

LOGS = PROGRAMS / "logs.py"
WAITING = "still waiting for 1 of 2 processes: worker 1"


@pytest.mark.jax
@pytest.mark.parametrize("script", ["filters_by_process", "replaces_standard_error"])
def test_code_that_asks_for_the_process_index_does_not_split_the_job(script):
    with Job(2, real=True, TPUCLUSTER_COMPARE="off") as job:
        first, late = job.start_all(LOGS, script)
        first.wait_for(WAITING)
        assert "the handler has" not in first.output
        (job.folder / "go").touch()
        for rank, host in enumerate([first, late]):
            assert (host.wait(), f"connected as {rank} of 2" in host.output) == (0, True), host
        lines = [line for line in first.output.splitlines() if "after 3 s" in line]
    starts = ["tpucluster", "the handler has"][: 2 if script == "filters_by_process" else 1]
    assert [line.partition(":")[0] for line in lines] == starts


@pytest.mark.jax
def test_nor_does_it_deadlock_on_a_warning_of_the_backends_start():
    with Job(2, real=True) as job:
        unwarned = {"TPU_PROCESS_BOUNDS": "1,1,1", "STAND_IN_COUNT": "2"}  # Until the backend.
        host = job.start(0, LOGS, "filters_while_the_backend_starts", **unwarned)
        assert (host.wait(), "the TPU backend has joined 2" in host.output) == (0, True), host


@pytest.mark.spawns
@pytest.mark.parametrize("way", ["dictConfig", "fileConfig", "silenced"])
def test_only_its_level_silences_the_logger(way):
    with Job(1, TPUCLUSTER_STALL_EXIT="1") as job:
        host = job.start(0, LOGS, "configures_logging_late", way)
        assert host.wait() == 1
        assert ("has not moved" in host.output) == (way != "silenced"), host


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
