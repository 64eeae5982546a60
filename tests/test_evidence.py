"""A short slice of the chaos run, and proof that the checks in evidence/ can fail."""

from pathlib import Path

from children import program, python

ROOT = Path(__file__).parent.parent


def test_a_slice_of_the_chaos_run():
    result = python("-m", "evidence.chaos", "--runs=25", "--parallel=3", cwd=ROOT)
    assert result.returncode == 0, result.stdout + result.stderr
    assert " connected\n" in result.stdout
    assert " raised (absent)\n" in result.stdout


def test_every_mutant_still_applies():
    source = """
        from evidence.mutants import MUTANTS, ROOT
        for file, old, _ in MUTANTS.values():
            assert (ROOT / "src/tpucluster" / file).read_text().count(old) == 1, old
    """
    program(source, cwd=ROOT)


def test_the_drift_check_sees_a_new_variable_argument_or_method():
    source = """
        from evidence import jax_drift
        from jax._src.clusters import GkeTpuCluster
        source = "os.environ.get('TPU_NEW_LIST'), get('new-key'), get('TPU_WORKER_ID')"
        assert jax_drift.unknown_names(source) == {"TPU_NEW_LIST", "new-key"}
        before = set(jax_drift.news())
        GkeTpuCluster.get_process_id = classmethod(lambda cls, hint: 0)
        GkeTpuCluster.get_zone = classmethod(lambda cls: "")
        assert set(jax_drift.news()) - before == {"get_process_id(hint)", "get_zone()"}
    """
    program(source, cwd=ROOT)
