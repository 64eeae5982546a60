import fcntl
import os
import runpy
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from children import clean_environ
from hypothesis import HealthCheck, settings

from harness import GUARD
from tpucluster._host import paths
from tpucluster.testing import MetadataServer

TESTS = Path(__file__).parent
SET_INTERFACE_FLAGS = 0x8914

runpy.run_path(str(GUARD / "sitecustomize.py"))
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
    if item.get_closest_marker("jax") or item.get_closest_marker("isolated"):
        item.add_marker("spawns")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs an isolated test in a pytest of its own, as pid 1 of new namespaces."""
    if not pyfuncitem.get_closest_marker("isolated"):
        return None
    if os.getpid() == 1 and os.environ.get("ISOLATED"):
        with socket.socket() as control:  # Loopback starts out down.
            fcntl.ioctl(control, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", 1))
        return None
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    unshare = ["unshare", *as_root, "--net", "--pid", "--kill-child", "--mount-proc"]
    # Loaded as a plugin, all of Hypothesis is compiled anew for pytest's asserts: 2 s a test.
    plugins = ["-p", "no:cacheprovider", "-p", "timeout"]
    result = subprocess.run(
        [*unshare, sys.executable, "-m", "pytest", "-q", *plugins, pyfuncitem.nodeid],
        env={**os.environ, "ISOLATED": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        cwd=TESTS.parent,
        capture_output=True,
        text=True,
        timeout=350,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "1 passed" in result.stdout
    return True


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
