import pytest
from children import PROGRAMS, command, python
from platforms import gce

pytestmark = pytest.mark.spawns

SELF_PORTRAIT = (PROGRAMS / "self_portrait.py").read_text()


@pytest.mark.parametrize(
    "words",
    [
        ["app/script.py", "--help", "--", "-m", "a b"],
        ["link.py"],
        ["-m", "app.script", "--version"],
        ["-mapp"],
        ["app", "x"],
        ["-c", SELF_PORTRAIT, "x"],
        ["raises.py"],
        ["broken.py"],
        ["interrupted.py"],
    ],
    ids=lambda words: words[0],
)
def test_it_behaves_like_python(tmp_path, words):
    (tmp_path / "app").mkdir()
    for name, source in {
        "app/script.py": SELF_PORTRAIT,
        "app/__main__.py": SELF_PORTRAIT,
        "raises.py": "def f():\n    1 / 0\nf()\n",
        "broken.py": "def\n",
        "interrupted.py": "raise KeyboardInterrupt\n",
    }.items():
        (tmp_path / name).write_text(source)
    (tmp_path / "link.py").symlink_to("app/script.py")
    ours, real = command("run", *words, cwd=tmp_path), python(*words, cwd=tmp_path)
    assert (ours.returncode, ours.stdout) == (real.returncode, real.stdout)
    assert ours.stderr == real.stderr or words == ["interrupted.py"]


@pytest.mark.parametrize("words", [[], ["-m"], ["no-such.py"], ["-u", "x.py"]])
def test_nothing_to_run(words):
    result = command("run", *words)
    assert result.returncode == 2
    assert result.stderr.startswith("tpucluster: ")


@pytest.mark.jax
@pytest.mark.parametrize(
    "first_import",
    ["jax", "tpucluster.clusters", "install"],
)
def test_the_hook_waits_for_the_scripts_own_import(server, first_import):
    server.attributes = gce(2)
    result = command("run", PROGRAMS / "set_then_import.py", first_import)
    assert result.stdout == "True (4, 3) SourceFileLoader\n", result.stderr
