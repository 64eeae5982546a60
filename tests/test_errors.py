import pickle

import tpucluster


def test_errors_are_not_runtime_errors_and_survive_pickling():
    error = tpucluster.HostsMissingError("cause", "fix", missing_ranks=(3,))
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), copy.missing_ranks) == ("cause\n  fix", (3,))
    classes = [getattr(tpucluster, name) for name in tpucluster.__all__ if name.endswith("Error")]
    runtime_errors = [cls for cls in classes if issubclass(cls, RuntimeError)]
    assert runtime_errors == [tpucluster.CoordinatorUnresolvedError]
