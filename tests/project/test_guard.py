"""The guard is tested with made-up audit events, so that no socket is aimed anywhere."""

import sys

import pytest
from children import python

pytestmark = [pytest.mark.long, pytest.mark.spawns]

OUTSIDE = [
    ("socket.connect", (None, ("192.0.2.1", 80))),
    ("socket.getaddrinfo", ("outside.invalid", 80, 0, 0, 0)),
]


@pytest.mark.parametrize(("event", "arguments"), OUTSIDE)
def test_refuses_and_records_other_targets(event, arguments, guard_log):
    with pytest.raises(BaseException, match=r"192\.0\.2\.1|outside"):
        sys.audit(event, *arguments)
    child = python("-c", f"import sys; sys.audit({event!r}, *{arguments!r})")
    assert "OutsideTargetError" in child.stderr
    assert guard_log.read_text().count(event) == 2
    guard_log.unlink()


def test_stop_cannot_run_outside_namespaces_of_its_own():
    assert "ModuleNotFoundError" in python("-m", "tpucluster", "stop", "--dry-run").stderr
