import pytest
from problems import plan_for

from tpucluster import ConfigurationError
from tpucluster._base.settings import Settings
from tpucluster._bringup import preflight


@pytest.mark.parametrize(
    ("environ", "given", "seconds"),
    [({}, None, 300), ({}, 0.5, 0.5), ({"TPUCLUSTER_TIMEOUT": " 90s"}, 1800, 90)],
)
def test_the_variable_beats_the_argument(environ, given, seconds):
    assert preflight.timeout_of(Settings(environ), {"initialization_timeout": given}) == seconds


@pytest.mark.parametrize(
    ("environ", "arguments"),
    [
        ({"JAX_LOCAL_DEVICE_IDS": "0,"}, {}),
        ({"JAX_PARTITION_INDEX": ""}, {}),
        ({"JAX_SLICE_INDEX": "one"}, {}),
        ({}, {"heartbeat_timeout_seconds": 1.5}),
        ({}, {"local_device_ids": 0.5}),
    ],
)
def test_what_jax_would_fail_on_later(environ, arguments, monkeypatch):
    (name,) = [*environ, *arguments]
    monkeypatch.setattr(preflight, "source_of", lambda _: name)
    with pytest.raises(ConfigurationError, match=name):
        preflight.check_local_settings(Settings(environ), arguments)


@pytest.mark.parametrize(
    ("environ", "warns"),
    [
        ({"TPU_PROCESS_PORT": "8476"}, True),
        ({"TPU_PROCESS_ADDRESSES": "127.0.0.1:8475, 127.0.0.1:8476"}, True),
        ({"TPU_PROCESS_PORT": "8471", "TPU_PROCESS_ADDRESSES": "127.0.1.2:8476"}, False),
    ],
)
def test_a_port_that_libtpu_needs_too(environ, warns):
    warnings = preflight.warnings_before(
        plan_for(0, port=8476), Settings(environ), holds_roll_call=True
    )
    assert ["JAX_COORDINATOR_PORT" in warning.fix for warning in warnings] == [True] * warns
