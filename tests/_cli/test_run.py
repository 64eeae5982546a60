import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from children import PROGRAMS, command, python
from platforms import gce

import tpucluster

pytestmark = pytest.mark.spawns

SELF_PORTRAIT = (PROGRAMS / "self_portrait.py").read_text()


@pytest.mark.python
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


@pytest.mark.parametrize("words", [[], ["-m"], ["no-such.py"], ["no-such-program"], ["-u", "x.py"]])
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


@pytest.mark.parametrize(
    "words", [["python3", "hooked.py"], ["sh", "launch.sh"], ["./launch.sh"], ["train"]]
)
def test_any_command_and_its_children_are_hooked(tmp_path, words):
    shutil.copy(PROGRAMS / "is_hooked.py", tmp_path / "hooked.py")
    (tmp_path / "bin").mkdir()
    for name, text in {
        "launch.sh": "#!/bin/sh\nyes | head -1 >/dev/null; python3 hooked.py",
        "bin/train": f"#!{sys.executable}\n{(tmp_path / 'hooked.py').read_text()}",
    }.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    path = os.pathsep.join([str(tmp_path / "bin"), os.path.dirname(sys.executable), os.defpath])
    result = command("run", *words, cwd=tmp_path, env={"PATH": path})
    assert (result.stdout, result.stderr) == ("True\n", "")


def test_pythons_own_options_are_kept():
    show = "import sys; print(sys.flags.optimize, sys._xoptions)"
    assert python("-Xa", "-Om", "tpucluster", "run", "-c", show).stdout == "1 {'a': True}\n"


@pytest.mark.parametrize(("options", "expected"), [([], "True\nTrue\n"), (["-S"], "True\n")])
def test_it_hooks_where_pth_files_are_not_read(tmp_path, options, expected):
    """As after `pip install --target`: the packages are only on PYTHONPATH."""
    venv.create(tmp_path, symlinks=True)
    folders = [os.environ["PYTHONPATH"], str(Path(tpucluster.__file__).parents[1]), *sys.path]
    words = [
        *options,
        "-m",
        "tpucluster",
        "run",
        PROGRAMS / "is_hooked.py",
        *["child"] * (not options),
    ]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(folders)}

    def run(*words):
        return subprocess.run(
            [tmp_path / "bin/python", *words], env=env, capture_output=True, text=True, timeout=60
        )

    assert run(*words).stdout == expected
    chained = run(
        "-m", "tpucluster", "run", "-c", "import sitecustomize; print(sitecustomize.__file__)"
    )
    assert chained.stdout.endswith("guard/sitecustomize.py\n")
