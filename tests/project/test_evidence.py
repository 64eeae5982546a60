"""A short slice of the chaos run, and proof that the checks in evidence/ can fail."""

import ast
import re
from pathlib import Path

import pytest
from children import program, python

from evidence.chaos.scenario import BLOCKERS, MISHAPS, generate
from evidence.parent_parity import differences as parent_differences
from evidence.parity.trial import Trial
from evidence.supervised import scenario as supervised_scenario

pytestmark = [pytest.mark.long, pytest.mark.spawns]

ROOT = Path(__file__).parents[2]


def play(name, *words):
    """A slice can take a minute by itself, and shares its cores with the other tests."""
    return python("-m", f"evidence.{name}", *words, cwd=ROOT, timeout=350)


def test_a_slice_of_the_chaos_run():
    """The first small pod of each kind."""
    kinds = {}
    for seed in range(1000):
        if (pod := generate(seed)).size <= 6:
            kinds.setdefault(pod.blocker or pod.mishap, seed)
            if pod.is_unconnected and pod.mishap in (None, "raise", "kill", "stall-exit"):
                kinds.setdefault((pod.mishap, "without initialize()"), seed)
    result = play("chaos", "--parallel=5", "--seeds", *kinds.values())
    assert result.returncode == 0, result.stdout + result.stderr
    assert [kind for kind in [*MISHAPS, *BLOCKERS] if f" ({kind})\n" not in result.stdout] == []


def test_a_mutant_breaks_its_own_invariant_and_the_control_none():
    result = play("mutants", "the_culprit_loses_its_own_status")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "no violation" in result.stdout
    assert re.search(r"\[status\]: host \d+ ended with 1, not 37", result.stdout), result.stdout


def test_a_slice_of_the_supervised_chaos_run_with_a_mutant():
    result = play("supervised", "--mutants", "leftovers_are_spared")
    assert (result.returncode, "[nothing_left]" in result.stdout) == (0, True), result.stdout


def test_a_healthy_pod_of_the_supervised_chaos_run_whose_supervisors_cannot_meet():
    scenario = supervised_scenario.generate(25)
    assert (scenario.can_meet, scenario.blows) == (False, [])
    result = play("supervised", "--seeds", "25")
    assert (result.returncode, "1 healthy" in result.stdout) == (0, True), result.stdout


def test_the_parents_parity_run_allows_only_what_the_manual_lists():
    manual = (ROOT / "docs/supervisor.md").read_text()
    assert [row for row in parent_differences.ROWS if f"| {row} |" not in manual] == []


def test_a_slice_of_the_parents_parity_run_fails_only_without_a_row_of_its_table():
    run = ("parent_parity", "--first=0", "--runs=6")
    result = play(*run)
    assert (result.returncode, "the same" in result.stdout) == (0, True), result.stdout
    row = "--without-row=The command dies of a signal other than SIGINT"
    assert "FAILED" in play(*run, row).stdout


@pytest.mark.jax
def test_a_slice_of_the_parity_run():
    result = play("parity", "--first=0", "--settings=100", "--orders=1")
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count(" the same\n") == 2


def test_the_parity_run_fails_on_a_difference_that_the_table_lacks():
    row = "--without-row=`tpu-env` keeps failing"
    result = play("parity", "--first=0", "--settings=40", "--orders=0", row)
    assert (result.returncode, "tpu_env_keeps_failing" in result.stdout) == (1, True)


def test_a_listed_difference_excuses_only_its_own_result():
    def judged(ours):
        return Trial("", True, [("a", 2, 1)], ours, [(("row",), [("a", 1, 0)])]).judge({"row"})

    assert (judged([("a", 1, 0)]), judged([("a", 2, 0)])) == ("documented: row", "FAILED")


def test_every_name_that_a_run_imports_from_the_library_exists():
    """Some runs are too long for CI, so nothing else would notice a renamed module."""
    imports = {
        ast.unparse(node)
        for path in (ROOT / "evidence").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("tpucluster")
    }
    result = python("-c", "\n".join(sorted(imports)))
    assert (len(imports) > 0, result.returncode) == (True, 0), result.stderr


def test_every_mutant_still_applies():
    assert program("apply_mutants", ROOT).stdout.count("applied") >= 10


def test_the_drift_check_sees_a_new_variable_argument_or_method():
    assert program("drifted_jax", ROOT).stdout == "['get_process_id(hint)', 'get_zone()']\n"
