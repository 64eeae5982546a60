"""The backend hook, around a function in place of JAX's."""

import logging
import os
import sys
import time
from unittest import mock

import pytest
from machines import Machine
from platforms import gce

from harness.waiting import wait_until
from tpucluster._base.threads import hidden_threads
from tpucluster._bringup import internals, slow_backend
from tpucluster._bringup.observer import Observer
from tpucluster._bringup.wrappers import Wrappers

BACKEND = mock.Mock(devices=lambda: [mock.Mock(process_index=0)], process_index=lambda: 0)


@pytest.fixture
def start_tpu(monkeypatch):
    monkeypatch.setattr(internals, "find", lambda *_: None)
    monkeypatch.setattr(internals, "asks_for_tpu", lambda: False)
    hooks = Wrappers(None, lambda settings, _: Observer(settings))
    yield lambda function: hooks.init_backend(lambda _: function() or BACKEND, "tpu")
    hooks.leave_all()


def fail():
    raise KeyError("from libtpu")


@pytest.mark.spawns
def test_a_failure_gains_the_holder_and_keeps_its_type(start_tpu, tmp_path, monkeypatch):
    machine = Machine(tmp_path)
    machine.enter(monkeypatch.setattr)
    machine.add_chips(nodes=None)
    with machine.holder() as holder, pytest.raises(KeyError) as caught:
        start_tpu(fail)
    for words in ("from libtpu", f"kill -9 {holder.pid}", "no /dev/accel*"):
        assert words in str(caught.value)


def test_off_a_tpu_host_the_expected_failure_is_left_alone(start_tpu, caplog):
    assert pytest.raises(KeyError, start_tpu, fail).value.args == ("from libtpu",)
    assert caplog.text == ""


def test_an_explanation_that_cannot_be_loaded_leaves_the_backend_alone(
    start_tpu, monkeypatch, caplog
):
    os.environ["JAX_FORCE_TPU_INIT"] = "1"
    monkeypatch.setitem(sys.modules, "tpucluster._bringup.backend", None)
    assert start_tpu(lambda: BACKEND) is BACKEND
    assert caplog.text.count("the bring-up broke down") == 1


def test_a_healthy_start_asks_and_says_nothing(start_tpu, server, caplog):
    caplog.set_level(logging.INFO)
    assert start_tpu(lambda: BACKEND) is BACKEND
    assert (server.requests, caplog.text) == ([], "")


@pytest.mark.parametrize(("bounds", "is_named"), [("1,1,1", False), ("1,1,4", True)])
def test_hosts_meet_unless_the_bounds_say_alone(
    start_tpu, server, caplog, monkeypatch, bounds, is_named
):
    server.attributes = gce(1, HOST_BOUNDS=bounds)
    os.environ["JAX_COORDINATOR_PORT"] = "1"
    monkeypatch.setattr(slow_backend, "SECONDS", 0)
    monkeypatch.setattr(slow_backend, "GATHERING", 0.1)
    start_tpu(
        lambda: wait_until(
            lambda: caplog.text if is_named else server.requests and not time.sleep(0.3)
        )
    )
    wait_until(lambda: not meeting_threads())
    assert ("still waiting for process 0" in caplog.text) == is_named


def meeting_threads():
    return [name for name in hidden_threads().values() if name == "backend"]
