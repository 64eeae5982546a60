"""An emulated TPU pod on loopback, for testing launchers without a TPU. It needs no root."""

from tpucluster.testing._host import Host, HostResult, PodResult
from tpucluster.testing._metadata_server import Fault, MetadataServer, Request
from tpucluster.testing._pod import Pod

__all__ = ["Fault", "Host", "HostResult", "MetadataServer", "Pod", "PodResult", "Request"]
