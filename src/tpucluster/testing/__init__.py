"""An emulated TPU pod on loopback, for testing launchers without a TPU. It needs no root."""

from tpucluster.testing._fault import Fault
from tpucluster.testing._host import Host
from tpucluster.testing._metadata_server import MetadataServer, Request
from tpucluster.testing._pod import Pod
from tpucluster.testing._result import HostResult, PodResult

__all__ = ["Fault", "Host", "HostResult", "MetadataServer", "Pod", "PodResult", "Request"]
