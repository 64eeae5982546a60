"""Which files and variables are compared."""

import operator
import os
import re
import threading

import pytest
from children import python

from tpucluster._base.deadline import Deadline
from tpucluster._base.settings import Settings
from tpucluster._compare import inventory
from tpucluster._compare.arguments import named_values
from tpucluster._compare.configuration import MOST_FILES, ConfigurationFiles
from tpucluster._compare.files import FileReader
from tpucluster._compare.fingerprint import HostIdentity
from tpucluster._compare.variables import program_variables

FILES = "run.yaml b.yaml run.gin b.gin run.py run.json params.json args.txt train.json results.yaml"


@pytest.fixture
def taken(tmp_path):
    def taken(line, **contents):
        for name in FILES.split():
            (tmp_path / name).write_bytes(contents.get(name.replace(".", "_"), "").encode())
        for file in tmp_path.iterdir():
            os.utime(file, (0, 0))
        files = ConfigurationFiles(taken.reader, [str(tmp_path)])
        found = files.read(named_values(line.format(tmp_path).split()))
        return " ".join(os.path.relpath(path, tmp_path) for path, _ in found)

    taken.reader = FileReader()
    return taken


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("--config run.yaml", "run.yaml"),
        ("--config=./run.yaml", "run.yaml"),
        ("-c {}/run.yaml", "run.yaml"),
        ("-crun.yaml", "run.yaml"),
        ("run.yaml steps=1", "run.yaml"),
        ("model_config=run.yaml", "run.yaml"),
        ("--config_path run", "run.yaml"),
        ("--config-name run", "run.yaml"),
        ("-cn run", "run.yaml"),
        ("--config=file://{}/run.yaml", "run.yaml"),
        ("--config=run.py:large", "run.py"),
        ("--gin_file=run.gin --gin_file=b.gin", "run.gin b.gin"),
        ("--configs=[run.yaml,b.yaml]", "run.yaml b.yaml"),
        ("--data_config run.json", "run.json"),
        ("--model params.json --x 1", "params.json"),
        ("run.json", "run.json"),
        ("@args.txt --x 1", "args.txt"),
        ("--flagfile=args.txt", "args.txt"),
    ],
)
def test_each_spelling_of_a_configuration_file(taken, line, files):
    assert taken(line) == files


@pytest.mark.parametrize(
    "line",
    [
        "--data train.json",
        "--train_file=train.json",
        "--dataset run.yaml",
        "train.json --x 1",
        "--output run.yaml",
        "-o run.yaml",
        "--save_config=run.yaml",
        "--dump-config-to run.yaml",
        "results.yaml",
        "--config gs://bucket/run.yaml",
        "--config /dev/stdin",
        "--config /dev/zero",
        "--config absent.yaml",
        "--name run",
    ],
)
def test_data_outputs_and_what_is_no_file_are_left_alone(taken, line):
    assert taken(line) == ""


@pytest.mark.parametrize(
    "text",
    [
        "base_config: b.yaml",
        'lr: 1\r\nbase_config: "b.yaml"\r\n',
        "\ufeffbase_config: b.yaml",
        "data: !include b.yaml",
        "_base_: [./b.yaml]",
        "defaults:\n  - b\n  - _self_\nlr: 1",
        "\ufeffdefaults:\r\n  - b\r\n",
        "extends: b.yaml\nincludes: run.yaml",
    ],
)
def test_a_plain_include_is_followed(taken, text):
    assert taken("run.yaml", run_yaml=text) == "run.yaml b.yaml"


def test_gin_includes_and_what_is_no_include(taken):
    assert taken("run.gin", run_gin="include 'b.gin'\n") == "run.gin b.gin"
    assert taken("run.yaml", run_yaml="# include: b.yaml\nbase_output: b.yaml") == "run.yaml"


def test_a_file_that_the_program_has_written_is_an_output(tmp_path):
    (tmp_path / "run.yaml").touch()
    assert not list(ConfigurationFiles(FileReader(), [str(tmp_path)]).read({"arg1": ["run.yaml"]}))


def test_what_is_too_large_or_too_many_is_noted(taken, tmp_path):
    names = [f"{number}.yaml" for number in range(MOST_FILES + 1)]
    for name in names:
        (tmp_path / name).touch()
    assert len(taken(" ".join(["run.yaml", *names]), run_yaml="#" * 300_000).split()) == 99
    assert list(taken.reader.left_out.phrases().values()) == [
        "run.yaml, for being over 256 KiB",
        "99.yaml and 1 more, for coming after 100 configuration files",
    ]


@pytest.mark.parametrize("held_up", ["reader", "waiter"])
def test_files_are_said_to_be_too_slow_only_if_some_were_not_read(monkeypatch, held_up):
    waiter = threading.get_ident()
    is_late = {"reader": operator.ne, "waiter": operator.eq}[held_up]
    monkeypatch.setattr(inventory, "READING_SECONDS", 100)
    monkeypatch.setattr(Deadline, "expired", lambda _: is_late(threading.get_ident(), waiter))
    extent = inventory.Inventory(Settings({}), HostIdentity({}, {})).extent
    slow = ["some files, which could not be read within 2 s"] * (held_up == "reader")
    assert (list(extent.left_out), extent.files > 0) == (slow, not slow)


def test_a_fault_in_the_reading_is_not_taken_for_slowness(monkeypatch):
    monkeypatch.setattr(inventory, "READING_SECONDS", 100)
    monkeypatch.setattr(inventory.ImportedCode, "take_in_new_modules", lambda *_: 1 / 0)
    assert inventory.Inventory(Settings({}), HostIdentity({}, {})).extent.left_out == ()


@pytest.mark.jax
@pytest.mark.spawns
@pytest.mark.connects
def test_of_jaxs_own_options_only_those_of_a_host_or_its_records_are_left_out():
    options = python("-c", "import jax; print(*jax.config.values)").stdout.upper().split()
    ours = {name for name in options if name.startswith("JAX_")}
    left_out = ours - program_variables(Settings(dict.fromkeys(ours, "1"))).keys()
    of_a_host = "_CACHE|_LOG|DUMP|TRACEBACK|MTLS|VISIBLE_DEVICES|ADDRESS"
    assert {name for name in left_out if not re.search(of_a_host, name)} == set()
    assert {"JAX_COMPILATION_CACHE_DIR", "JAX_LOG_COMPILES"} <= left_out
    assert "JAX_NUMPY_RANK_PROMOTION" in ours - left_out
