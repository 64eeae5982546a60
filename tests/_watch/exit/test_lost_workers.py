"""What real libraries raise when a worker process dies. `nox -s loaders` runs them."""

import pytest

from tpucluster._watch.exit.describe import describe

GRAINS = "was terminated unexpectedly with exit code"


@pytest.mark.parametrize(
    ("text", "is_retryable"),
    [
        ("A process in the process pool was terminated abruptly while the future was", True),
        ("A worker process managed by the executor was unexpectedly terminated.", True),
        ("DataLoader worker (pid(s) 14371) exited unexpectedly", True),
        ("DataLoader worker (pid 15590) is killed by signal: Killed. ", True),
        (f"Worker process {GRAINS} -9.", True),
        (f"Grain worker process 3 {GRAINS} -11.", True),
        ("One of the subprocesses has abruptly died during map operation.", True),
        (f"Worker process {GRAINS} 123.", False),
        ("Caught ValueError in DataLoader worker process 0.", False),
    ],
)
def test_only_the_death_of_a_worker_is_retryable(text, is_retryable):
    assert describe(Exception(text)).retryable == is_retryable
