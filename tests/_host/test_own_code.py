import sysconfig
import threading
import types

import pytest
from children import program

from tpucluster._host import own_code
from tpucluster._host.own_code import Origin, location, place_of
from tpucluster._watch import running_threads


def place(module, file):
    frame = types.SimpleNamespace(f_globals={"__name__": module}, f_code=compile("", file, "exec"))
    return place_of(frame, 9)


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(own_code, "_callers", {"trainer"})
    for name in ("parser", "trainer", "ours"):  # Each is published under another name.
        (folder := tmp_path / f"site-packages/acme_{name}-1.dist-info").mkdir(parents=True)
        (folder / "RECORD").write_text(f"{name}/__init__.py,,\n")
    (folder / "direct_url.json").touch()
    return tmp_path / "site-packages"


@pytest.mark.parametrize(
    ("module", "file", "expected"),
    [
        ("jax._src.array", "{}/jax/_src/array.py", "train.py:9"),
        ("numpy.core", "{}/numpy/core.py", "train.py:9"),
        ("__main__", "{}/ray/workers/default_worker.py", "train.py:9"),
        ("queue", f"{sysconfig.get_path('stdlib')}/queue.py", "train.py:9"),
        ("parser.lexer", "{}/parser/lexer.py", "train.py:9"),  # From an index.
        ("trainer.step", "{}/trainer/step.py", "trainer/step.py:9"),  # It called initialize().
        ("ours.data", "{}/ours/data/__init__.py", "ours/data/__init__.py:9"),  # From a path.
        ("datasets.mine", "/project/datasets/mine.py", "datasets/mine.py:9"),
    ],
)
def test_the_location_is_in_what_the_user_would_call_theirs(site, module, file, expected):
    assert (
        location([place(module, file.format(site)), place("__main__", "/a/train.py")]) == expected
    )


@pytest.mark.parametrize(
    ("source", "origin"),
    [
        ("import jax\nimport sys\ndef main(): ...\nsys.exit(main())\n", Origin.OWN),
        ("import sys\nfrom a.b import cli\nif True:\n    sys.exit(cli.run())\n", Origin.STANDARD),
    ],
)
def test_a_script_in_bin_is_own_code_unless_an_installer_wrote_it(
    tmp_path, monkeypatch, source, origin
):
    monkeypatch.setattr(own_code, "_SCRIPTS_FOLDER", f"{tmp_path}/")
    (tmp_path / "train").write_text(source)
    assert place("__main__", f"{tmp_path}/train").origin is origin


def test_the_launcher_is_not_own_code_wherever_the_package_lies(monkeypatch):
    monkeypatch.setattr(own_code, "_OUR_FOLDER", "/opt/target/tpucluster/")
    launcher = "/opt/target/tpucluster/_startup/path/tpucluster_launcher.py"
    assert own_code.origin_of(launcher, "__main__") is own_code.Origin.STANDARD


@pytest.mark.spawns
@pytest.mark.python
def test_no_local_outlives_a_function_that_returns_while_a_picture_is_taken():
    assert program("race_the_picture").stdout == "seen 0\n"


@pytest.mark.python
@pytest.mark.parametrize(
    "file", ["<string>", "/données/模型\\é.py", "/a'b\"c, line 1, code \udc80\n.py"]
)
def test_another_threads_place_has_its_file_line_function_and_module(file):
    namespace = {"__name__": "model"}
    exec(
        compile("def größe(*barriers):\n  for each in barriers: each.wait(60)", file, "exec"),
        namespace,
    )
    arrived, may_leave = threading.Barrier(2), threading.Barrier(2)
    thread = threading.Thread(target=namespace["größe"], args=(arrived, may_leave))
    thread.start()
    arrived.wait(60)
    places = {each.ident: each.places for each in running_threads.program_threads()}[thread.ident]
    may_leave.wait(60)
    thread.join(60)
    assert (file, 2, "größe", "model") in places
