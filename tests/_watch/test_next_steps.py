"""A stall of real JAX processes has a next step where the facts support one, and else none."""

import json
import re

import pytest
from children import PROGRAMS

from harness.jobs import Job
from tpucluster._host.own_code import Place
from tpucluster._watch.process import source_lines

SCRIPT = PROGRAMS / "next_steps.py"
ODD = r"worker 2 \(127.0.1.3\)"
REST = r"worker 0 \(127.0.0.1\), worker 1 \(127.0.1.2\)"


def line_of(text):
    return next(n for n, line in enumerate(SCRIPT.read_text().splitlines(), 1) if text in line)


def loop(comment):
    return f"The loop at next_steps.py:{line_of(comment)} still holds {REST}, but {ODD} went past"


STEPS = {
    "loses_a_worker": rf"On {ODD}, the child process loader-3 \(pid \d+\) has died of SIGABRT",
    "loses_a_program": rf"On {ODD}, the child process sleep .* of SIGKILL, .*dmesg",
    "saves_alone": f"A checkpoint's barrier holds {ODD}, but not {REST}. Every host must save",
    "catches_an_error": loop("# The loop."),
    "runs_out_of_data": loop("# The other loop."),
    "gets_the_only_request": f"Only {ODD} is in a computation, and the rest wait for input",
    "all_wait": r"Every process is at next_steps.py:\d+, so they agree. .* look next at what",
    "ends_its_own_worker": None,
    "is_in_another_turn": None,
    "retries_for_ever": None,
}


def next_step_in_status(job):
    status = job.start(0, "-m", "tpucluster", "status", "--json")
    status.wait()
    jobs = json.loads(status.output)["jobs"]
    (ours,) = [each for each in jobs if each["coordinator_address"].endswith(f":{job.pod.port}")]
    return ours["next_step"]


@pytest.mark.jax
@pytest.mark.connects
@pytest.mark.parametrize("name", STEPS)
def test_every_host_and_the_report_have_it(name):
    with Job(3, real=True, TPUCLUSTER_STALL_EXIT="5", TPUCLUSTER_REPORT="report.json") as job:
        hosts = job.start_all(SCRIPT, name)
        for host in hosts:
            host.wait()
        fix = json.loads((job.folder / "report.json").read_text())["fix"]
        assert re.match(STEPS[name] or "The log has the stacks", fix), hosts
        step = fix.partition("The log has the stacks")[0].strip()
        assert all(f"tpucluster:   {step}" in host.output for host in hosts), hosts


@pytest.mark.jax
@pytest.mark.connects
def test_status_says_that_all_compile():
    with Job(3, real=True) as job:
        for host in job.start_all(SCRIPT, "all_compile"):
            host.wait_for("compiling")
        assert re.match("Every process compiles at .*JAX_LOG_COMPILES=1", next_step_in_status(job))


def test_a_file_that_was_edited_since_the_start_says_nothing(tmp_path):
    edited = tmp_path / "train.py"
    edited.write_text("while True:\n    input()\n")
    place = Place(str(edited), 2, "f", "train")
    source_lines.read([place])
    assert (source_lines.loops_around(place), source_lines.reads_input(place)) == (None, False)
