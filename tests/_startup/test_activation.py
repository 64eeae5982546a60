"""TPUCLUSTER_ENABLE, through the installed tpucluster.pth or tpucluster.start."""

import pytest
from children import command, program, python
from machines import checks_in

pytestmark = pytest.mark.spawns

LOADED = "import sys; print(*sorted(set(sys.modules)))"


@pytest.mark.python
def test_unset_it_imports_nothing_and_set_next_to_nothing():
    plain, enabled = (
        set(python("-c", LOADED, env={"TPUCLUSTER_ENABLE": v}).stdout.split()) for v in ("", "1")
    )
    assert "tpucluster" not in plain
    assert enabled - plain == {
        "tpucluster",
        "tpucluster._errors",
        "tpucluster._base",
        "tpucluster._base.switches",
        "tpucluster._startup",
        "tpucluster._startup.activation",
    }


@pytest.mark.jax
def test_it_hooks_a_process_and_its_children():
    assert (
        program("is_hooked", "child", env={"TPUCLUSTER_ENABLE": " True"}).stdout == "True\nTrue\n"
    )


@pytest.mark.parametrize(
    ("env", "warning"),
    [
        ({"TPUCLUSTER_ENABLE": "off"}, ""),
        ({"TPUCLUSTER_ENABLE": "1", "TPUCLUSTER_DISABLE": "1"}, ""),
        ({"TPUCLUSTER_ENABLE": "maybe"}, "tpucluster: not installed: TPUCLUSTER_ENABLE is 'maybe'"),
    ],
)
def test_when_it_stays_off(env, warning):
    result = program("is_hooked", env=env)
    assert warning or "built-in" in python("-c", "import sys; print(sys.exit)", env=env).stdout
    assert (result.stdout, result.stderr.partition(": it is")[0]) == ("False\n", warning)


def test_a_broken_installation_does_not_stop_python(tmp_path):
    (tmp_path / "tpucluster.py").write_text("1 / 0")
    result = python(
        "-c", "print('started')", env={"TPUCLUSTER_ENABLE": "1", "PYTHONPATH": str(tmp_path)}
    )
    assert (result.returncode, result.stdout) == (0, "started\n")


@pytest.mark.python
def test_the_doctor_says_whether_it_is_in_effect():
    on = checks_in(command("doctor", "--json", env={"TPUCLUSTER_ENABLE": "1"}).stdout)["enable"]
    late = "import os, sys, tpucluster._cli as c; os.environ['TPUCLUSTER_ENABLE'] = '1'; c.main()"
    unread = checks_in(python("-c", late, "doctor", "--json").stdout)["enable"]
    assert (on["status"], unread["status"]) == ("ok", "warn")
    assert "is in effect" in on["message"]


def test_a_process_that_never_connects_loads_little():
    code = f"import jax; jax.numpy.zeros(1); {LOADED}"
    plain, enabled = (
        set(python("-c", code, env={"TPUCLUSTER_ENABLE": v}).stdout.split()) for v in ("", "1")
    )
    assert "tpucluster._install" in enabled
    assert len(enabled - plain) < 40, enabled - plain
