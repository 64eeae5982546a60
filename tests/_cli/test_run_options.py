"""The options of `tpucluster run`."""

import json

import pytest
from children import command

from tpucluster._base import variables
from tpucluster._cli.run_options import FOR_VARIABLES, parse_options, variable_of

GOOD = {
    "--exit-after": "0",
    "--stall-warn": "off",
    "--stall-exit": "30m",
    "--retry-status": "42",
    "--retry-on": "OSError",
    "--report": "/report.json",
    "--run-id": "first try",
    "--timeout": "2h",
    "--compare": "strict",
}
BAD = [
    *[("--exit-after", "soon"), ("--stall-warn", "-1"), ("--stall-exit", "30 mins left")],
    *[("--retry-status", "256"), ("--retry-on", "a-b"), ("--report", "/"), ("--run-id", " ")],
    *[("--timeout", "0"), ("--compare", "maybe"), ("--timeout", "$LIMIT"), ("--max-restarts", "x")],
]


def test_each_is_a_variable():
    assert {*map(variable_of, FOR_VARIABLES)} <= {*variables.NAMES}


@pytest.mark.spawns
@pytest.mark.parametrize("more", [[], ["--no-supervisor"]])
def test_each_wins_over_its_variable(more):
    words = [word for pair in GOOD.items() for word in pair]
    show = "import json, os; print(json.dumps(dict(os.environ)))"
    env = dict.fromkeys(map(variable_of, FOR_VARIABLES), "1")
    seen = json.loads(command("run", *more, *words, "-c", show, env=env).stdout)
    assert {option: seen[variable_of(option)] for option in FOR_VARIABLES} == GOOD


@pytest.mark.spawns
@pytest.mark.parametrize(("option", "value"), BAD)
def test_a_bad_value_starts_nothing(option, value):
    result = command("run", f"{option}={value}", "-c", "print('started')")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith(f"tpucluster: {option} is '{value}'")


def test_options_end_at_the_command():
    options = parse_options(["--retry-on", "A", "--retry-on=B", "train.py", "--timeout", "x"])
    assert options.variables == {"TPUCLUSTER_RETRY_ON": "A,B"}
    assert options.words == ["train.py", "--timeout", "x"]


@pytest.mark.spawns
def test_help_explains_the_line_for_a_job_that_nobody_watches():
    result = command("run", "--max-restarts", "1", "--help")
    assert result.returncode == 0
    assert all(option in result.stdout for option in FOR_VARIABLES)
    assert "run --max-restarts 5 --stall-exit 30m --retry-status 42 train.py" in result.stdout
