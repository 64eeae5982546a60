import pickle

from problems import one_of_each

import tpucluster
from tpucluster._errors import Problem


def test_errors_are_not_runtime_errors_and_survive_pickling():
    error = tpucluster.HostsMissingError("cause", "fix", missing_ranks=(3,))
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), copy.missing_ranks) == ("cause\n  fix", (3,))
    classes = [getattr(tpucluster, name) for name in tpucluster.__all__ if name.endswith("Error")]
    runtime_errors = [cls for cls in classes if issubclass(cls, RuntimeError)]
    assert runtime_errors == [tpucluster.CoordinatorUnresolvedError]


def as_ray_wraps(error):
    """A subclass that has none of the original's state, and asks it for what it cannot find."""

    class Wrapped(type(error)):
        def __init__(self, cause):
            self.cause = cause

        def __getattr__(self, name):
            return getattr(self.cause, name)

    return Wrapped(error)


def test_every_fact_survives_pickling_and_wrapping():
    errors = [problem for problem in one_of_each() if isinstance(problem, Exception)]
    assert {error.retryable for error in errors} == {True, False}
    for error in errors:
        wrapped = as_ray_wraps(pickle.loads(pickle.dumps(error)))
        for name in [*vars(error), "retryable"]:
            assert getattr(wrapped, name) == getattr(error, name)


def test_what_is_retryable():
    errors = [problem for problem in one_of_each() if isinstance(problem, Exception)]
    final = {(type(e).__name__, getattr(e, "reason", "")) for e in errors if not e.retryable}
    assert final == {
        ("HostConflictError", "count"),
        ("HostConflictError", "version"),
        ("CoordinatorUnreachableError", "unresponsive"),  # It runs another release.
        ("CoordinatorUnreachableError", "refused"),  # It did, and has timed out since.
        ("ClusterNotFoundError", ""),
        ("ConfigurationError", ""),
    }


def test_a_problem_names_its_fix_whatever_its_last_line():
    error = tpucluster.ClusterNotFoundError("cause", "(JAX: its words)", fix="Do this.")
    problem = Problem.of(pickle.loads(pickle.dumps(error)))
    assert (problem.message, problem.fix) == ("cause (JAX: its words)", "Do this.")
    assert Problem("cause", "detail").fix == ""
