"""The open-file limit is raised as far as it goes, and explained beyond that."""

import resource

import pytest

import tpucluster
from tpucluster._net.file_limit import make_room_for

resource.setrlimit(resource.RLIMIT_NOFILE, (64, 1000))
assert make_room_for(400)
assert not make_room_for(500)
assert resource.getrlimit(resource.RLIMIT_NOFILE) == (1000, 1000)
with pytest.raises(tpucluster.ConfigurationError, match="ulimit -n"):
    make_room_for(1000)
