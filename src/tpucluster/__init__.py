"""Cloud TPU cluster detection for JAX that connects with the right ranks or says why not.

import tpucluster; tpucluster.install()
jax.distributed.initialize()
"""

from tpucluster._errors import (
    ClusterNotFoundError,
    ConfigurationError,
    CoordinatorUnreachableError,
    CoordinatorUnresolvedError,
    HostConflictError,
    HostsMissingError,
    MetadataError,
    NotOnTpuError,
    PortInUseError,
    TpuClusterError,
)

__version__ = "0.5.0"

__all__ = [
    "Cluster",
    "ClusterNotFoundError",
    "ConfigurationError",
    "CoordinatorUnreachableError",
    "CoordinatorUnresolvedError",
    "HostConflictError",
    "HostsMissingError",
    "MetadataError",
    "NotOnTpuError",
    "PortInUseError",
    "TpuClusterError",
    "detect",
    "install",
    "is_installed",
    "may_take",
    "uninstall",
]

# The rest loads on first use, so that importing tpucluster costs next to nothing.
_HOMES = {
    "Cluster": "tpucluster._detect.cluster",
    "detect": "tpucluster._detection",
    "install": "tpucluster._install",
    "is_installed": "tpucluster._install",
    "may_take": "tpucluster._base.may_take",
    "uninstall": "tpucluster._install",
}

TYPE_CHECKING = False  # Type checkers honour the name; importing typing takes milliseconds.
if TYPE_CHECKING:
    from tpucluster._base.may_take import may_take
    from tpucluster._detect.cluster import Cluster
    from tpucluster._detection import detect
    from tpucluster._install import install, is_installed, uninstall
else:

    def __getattr__(name: str) -> object:
        if name in ("clusters", "testing"):
            return __import__(f"tpucluster.{name}", fromlist=["*"])
        if name not in _HOMES:
            raise AttributeError(f"module 'tpucluster' has no attribute {name!r}")
        return getattr(__import__(_HOMES[name], fromlist=[name]), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


del TYPE_CHECKING
