"""What a check is given: the facts of this host."""

from functools import cached_property

from tpucluster._base.address import Address
from tpucluster._base.deadline import Deadline
from tpucluster._base.settings import Settings
from tpucluster._detect.cluster import Cluster
from tpucluster._detect.launchers import launcher_values
from tpucluster._detect.resolver import Resolver
from tpucluster._errors import TpuClusterError

_METADATA_SECONDS = 4.5  # Enough to believe one 404, and short enough for a report in 10 s.


class HostFacts:
    """This host. Each fact is gathered once, for all the checks that need it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.resolver = Resolver(settings, limit=Deadline(_METADATA_SECONDS))

    @cached_property
    def detection(self) -> Cluster | TpuClusterError:
        try:
            self.resolver.require_tpu()
            if values := launcher_values(self.settings, self.resolver.explicit):
                self.resolver = self.resolver.completed_by(values)
            return self.resolver.cluster()
        except TpuClusterError as error:
            return error

    @property
    def coordinator(self) -> Address:
        return self.resolver.coordinator.value

    @property
    def cluster(self) -> Cluster | None:
        return self.detection if isinstance(self.detection, Cluster) else None
