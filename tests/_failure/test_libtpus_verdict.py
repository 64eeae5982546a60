"""libtpu's verdict is quoted on every host, and decides whether a retry may help."""

import json

import pytest
from children import PROGRAMS

from harness.jobs import Job
from tpucluster._failure import runtime_errors
from tpucluster._failure.account import in_order
from tpucluster._failure.failure import Failure, Kind, Who

SCRIPT = PROGRAMS / "halts.py"
VERDICTS = [("[USER]", False), ("[USER, HARDWARE]", False), ("[NETWORK]", True), ("", True)]


def assert_quoted(host, verdict):
    quotes = [line.partition("observed errors are: ")[2] for line in host.said if "libtpu" in line]
    assert [quote.partition('"')[0] for quote in quotes] == [verdict] * bool(verdict), host


@pytest.mark.spawns
@pytest.mark.barrier
@pytest.mark.parametrize(("verdict", "is_retryable"), VERDICTS)
def test_after_an_exception(verdict, is_retryable):
    with Job(2, TPUCLUSTER_EXIT_AFTER="0", TPUCLUSTER_RETRY_STATUS="42") as job:
        hosts = [job.start(n, SCRIPT, "raises", verdict, TPUCLUSTER_REPORT=f"{n}") for n in (0, 1)]
        for number, host in enumerate(hosts):
            assert host.wait() == (42 if is_retryable else 1), host
            assert_quoted(host, verdict)
            report = json.loads((job.folder / f"{number}").read_text())
            assert (report["retryable"], verdict in report["message"]) == (is_retryable, True)


@pytest.mark.spawns
@pytest.mark.barrier
@pytest.mark.parametrize("shell", [(), ("sh", "-ec", 'python -u "$0" "$@"; echo')])
@pytest.mark.parametrize(("verdict", "is_retryable"), VERDICTS[::2])
def test_after_an_abort(shell, verdict, is_retryable):
    with Job(2, TPUCLUSTER_EXIT_AFTER="0") as job:
        hosts = job.run_all("--max-restarts=1", *shell, SCRIPT, "aborts", verdict)
        assert [host.wait() for host in hosts] == ([0, 0] if is_retryable else [1, 134]), hosts
        for host in hosts:
            assert_quoted(host, verdict)


def test_the_host_whose_program_is_blamed_comes_first():
    halt = Failure(Kind.RAISED, Who(0, "a"), retryable=True, is_runtime_error=True)
    blamed = Failure(Kind.RAISED, Who(1, "b"), is_runtime_error=True).with_verdict("[USER]")
    assert in_order([halt, blamed]) == [blamed, halt]


@pytest.mark.parametrize(
    ("text", "is_transient"),
    [
        ("INTERNAL: halted unexpectedly; observed errors are: [HARDWARE, USER]", False),
        ("INTERNAL: halted unexpectedly; observed errors are: [POWER]", True),
        ("DATA_LOSS: a slice is gone", True),
        ("INTERNAL: Failed to initialize TPU system", True),
        ("ABORTED: SLICE_FAILURE_WORKER_UNAVAILABLE", True),
    ],
)
def test_texts_of_the_runtime(text, is_transient):
    assert runtime_errors.is_transient(text) == is_transient
