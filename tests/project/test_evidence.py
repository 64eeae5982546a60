"""A short slice of the chaos run, and proof that the checks in evidence/ can fail."""

from pathlib import Path

import pytest
from children import program, python

pytestmark = pytest.mark.spawns

ROOT = Path(__file__).parents[2]


def test_a_slice_of_the_chaos_run():
    result = python("-m", "evidence.chaos", "--runs=25", "--parallel=3", cwd=ROOT)
    assert result.returncode == 0, result.stdout + result.stderr
    assert " connected, and named a kill\n" in result.stdout
    assert " raised (absent)\n" in result.stdout


def test_the_chaos_run_notices_a_mutant():
    mutant = "--mutant=the_rank_ignores_the_slice"
    result = python("-m", "evidence.chaos", mutant, "--runs=1", cwd=ROOT)
    assert result.returncode == 1
    assert "FAILED seed" in result.stdout


@pytest.mark.jax
def test_a_slice_of_the_parity_run():
    result = python("-m", "evidence.parity", "--settings=100", "--orders=1", cwd=ROOT)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count(" the same\n") == 2


def test_the_parity_run_fails_on_a_difference_that_the_table_lacks():
    row = "--without-row=`tpu-env` keeps failing"
    result = python("-m", "evidence.parity", "--settings=40", "--orders=0", row, cwd=ROOT)
    assert (result.returncode, "tpu_env_keeps_failing" in result.stdout) == (1, True)


def test_every_mutant_still_applies():
    assert program("apply_mutants", ROOT).stdout.count("applied") >= 10


def test_the_drift_check_sees_a_new_variable_argument_or_method():
    assert program("drifted_jax", ROOT).stdout == "['get_process_id(hint)', 'get_zone()']\n"
