import os

import pytest


@pytest.fixture(autouse=True)
def ask_for_the_watch(guard_log):
    """Every job here inherits it. ``guard_log`` has made the environment, and restores it."""
    os.environ["TPUCLUSTER_WATCH"] = "1"
