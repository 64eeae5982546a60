import os
import runpy
import subprocess
from pathlib import Path

import pytest
from children import clean_environ
from hypothesis import HealthCheck, settings

from tpucluster._machine import paths
from tpucluster.testing import MetadataServer

TESTS = Path(__file__).parent

runpy.run_path(str(TESTS / "guard/sitecustomize.py"))
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def guard_log(tmp_path_factory, monkeypatch):
    """A clean environment and machine for each test, which fails if it aims off loopback."""
    before = dict(os.environ)
    folder = tmp_path_factory.mktemp("guard")
    clean = clean_environ()
    os.environ.clear()
    os.environ.update(clean, LOOPBACK_GUARD_LOG=str(folder / "log"))
    monkeypatch.setattr(paths, "SYS", folder / "sys")
    monkeypatch.setattr(paths, "LIBTPU_LOCK", folder / "libtpu_lockfile")
    monkeypatch.setattr(paths, "TERMINATION_LOG", folder / "termination-log")
    yield folder / "log"
    monkeypatch.undo()
    os.environ.clear()
    os.environ.update(before)
    assert not (folder / "log").exists(), (folder / "log").read_text()


def pytest_itemcollected(item):
    if item.get_closest_marker("jax"):
        item.add_marker("spawns")


@pytest.fixture(autouse=True)
def stay_in_tier(request, monkeypatch):
    """The quick tier is the tests that start no process, and has to stay that."""
    if not request.node.get_closest_marker("spawns"):
        monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("mark it as spawns"))


@pytest.fixture
def server():
    """This test runs on a TPU host, and this is its metadata server."""
    with MetadataServer() as running:
        os.environ.update(GCE_METADATA_IP=running.address, JAX_FORCE_TPU_INIT="1")
        yield running
