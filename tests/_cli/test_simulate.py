import pytest
from children import command

pytestmark = pytest.mark.spawns


def test_simulate():
    result = command("simulate")
    assert result.returncode == 0, result.stdout + result.stderr
    rows = [line.split() for line in result.stdout.splitlines() if line.startswith("127.")]
    assert [row[1] for row in rows] == ["0", "1", "2", "3"]
    assert all(int(row[2]) > 0 for row in rows)
    assert "the sum across them is 10" in result.stdout


@pytest.mark.jax
def test_simulate_stock_shows_the_crash():
    result = command("simulate", "--stock", "--hosts", "2", "--fault-seconds", "30")
    assert result.returncode == 1
    assert "ConnectionError: HTTPConnectionPool" in result.stdout


@pytest.mark.parametrize(
    ("fault", "status", "text"),
    [("missing", 1, "Missing: worker 1"), ("late", 0, "OK: 2 of 2"), ("port-taken", 1, "PortIn")],
)
@pytest.mark.long
def test_simulate_pod_faults(fault, status, text):
    options = ["--hosts=2", "--fault-seconds=0.2", f"--timeout={1 if status else 30}"]
    result = command("simulate", "--fault", fault, *options)
    assert (result.returncode, text in result.stdout) == (status, True), result.stdout


@pytest.mark.parametrize("words", [["train.py"], ["-m", "train"]])
@pytest.mark.long
def test_simulate_runs_a_users_script(tmp_path, words):
    (tmp_path / "train.py").write_text(
        "import sys, jax\njax.distributed.initialize()\nprint(sys.argv[1:], jax.process_count())"
    )
    result = command("simulate", "--hosts", "2", *words, "--stock", "--", "x", cwd=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "[host 1] ['--stock', '--', 'x'] 2" in result.stdout


@pytest.mark.parametrize(
    "words", [["--hosts", "0"], ["--hosts", "65"], ["--fault", "x"], ["--timeout", "x"], ["no.py"]]
)
def test_simulate_refuses_bad_options(words):
    result = command("simulate", *words)
    assert result.returncode in (1, 2)
    assert words[-1] in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("options", "text"),
    [
        (
            ["raise"],
            "[host 0] tpucluster: worker 1 (127.0.1.2) raised ValueError: bad shard 3, at train.py",
        ),
        (["exit"], "[host 0] tpucluster: worker 1 (127.0.1.2) exited with status 37, at train.py"),
        (["kill"], "[host 0] tpucluster: lost contact with worker 1"),
        (
            ["stall"],
            "[host 0] tpucluster:   worker 1 (127.0.1.2): train.py:80 in <module> > train.py",
        ),
        (["program"], "worker 1 (127.0.1.2) launched decode for float32[27, 128], where worker 0"),
        (["stale"], "[host 0] tpucluster:   2 groups differ in train.py: worker 0"),
        (["backend"], "[host 0] tpucluster: worker 1 (127.0.1.2) could not start its TPU backend"),
        (["raise", "--stock", "--fault-seconds=1"], "1 of 1 other hosts still wait in silence"),
    ],
)
@pytest.mark.long
def test_simulate_job_faults(options, text):
    result = command("simulate", "--hosts=2", "--fault", *options)
    assert (result.returncode, text in result.stdout) == (1, True), result.stdout + result.stderr


@pytest.mark.long
def test_simulate_names_a_kill_and_recovers_from_it():
    result = command("simulate", "--hosts=2", "--fault", "restart")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "[host 0] tpucluster: worker 1 (127.0.1.2) was killed by SIGKILL." in result.stdout
