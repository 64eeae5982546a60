"""The variables with which neither tpucluster nor libtpu needs the metadata server."""

import re

from tpucluster._base.log import warn
from tpucluster._base.text import quoted
from tpucluster._detect.explicit import OVERRIDES
from tpucluster._detect.resolver import Resolver
from tpucluster._errors import ConfigurationError, TpuClusterError

# libtpu's variable, and its names in the two dialects of tpu-env.
_FROM_TPU_ENV = {
    "TPU_ACCELERATOR_TYPE": ("ACCELERATOR_TYPE", "TPU_ACCELERATOR_TYPE"),
    "TPU_HOST_BOUNDS": ("HOST_BOUNDS",),
    "TPU_CHIPS_PER_HOST_BOUNDS": ("CHIPS_PER_HOST_BOUNDS",),
    "TPU_TOPOLOGY": ("TOPOLOGY",),
    "TPU_TOPOLOGY_WRAP": ("WRAP",),
    "TPU_TOPOLOGY_ALT": ("ALT",),
}
# These shape the answer too, and a container started from an env file does not inherit them.
_CARRIED = (
    *OVERRIDES.values(),
    "JAX_COORDINATOR_BIND_ADDRESS",
    "TPU_PROCESS_BOUNDS",
    "TPU_CHIPS_PER_PROCESS_BOUNDS",
    "TPU_PROCESS_PORT",
    "TPU_VISIBLE_CHIPS",
    "TPU_VISIBLE_DEVICES",
)
_MEGASCALE = re.compile(r"MEGASCALE_[A-Z0-9_]+")


def libtpu_variables(resolver: Resolver) -> dict[str, str]:
    """The variables that `tpucluster env` prints."""
    settings = resolver.settings
    tpu_env = resolver.tpu_env
    variables = {"TPU_SKIP_MDS_QUERY": "1", **_membership(resolver)}
    for name, keys in _FROM_TPU_ENV.items():
        if value := settings.text(name) or next(filter(None, map(tpu_env.get, keys)), ""):
            variables[name] = value
    asks_metadata = resolver.slice_list.rank_variables is None
    if asks_metadata and "TPU_ACCELERATOR_TYPE" not in variables:
        variables["TPU_ACCELERATOR_TYPE"] = resolver.metadata.get("accelerator-type") or ""
    for name in sorted(filter(_MEGASCALE.fullmatch, {*tpu_env, *settings.environ})):
        found = resolver.megascale(name)
        variables[name] = found.value if found else ""
    variables.update((name, settings.text(name)) for name in _CARRIED)
    if port := resolver.explicit.port_variable:
        variables[port.source] = port.value
    for name, value in variables.items():
        if "\0" in value:
            raise ConfigurationError(
                f"{name} would be {quoted(value)}, but a variable cannot hold a NUL character.",
                fix=f"Set {name} yourself.",
            )
    return {name: value for name, value in variables.items() if value}


def unset_libtpu_variables(resolver: Resolver) -> dict[str, str]:
    """What to add to this process's environment; nothing, with a warning, if that is unsafe."""
    try:
        variables = libtpu_variables(resolver)
        # A user's own value stays, and beside ours it could describe another cluster.
        for name in ("TPU_WORKER_HOSTNAMES", "TPU_WORKER_ID"):
            own = resolver.settings.text(name)
            is_used = name in (resolver.slice_list.source, resolver.rank_in_slice.source)
            if own and own != variables[name] and not is_used:
                raise ConfigurationError(f"{name} is {quoted(own)}, unlike what was detected.")
    except TpuClusterError as error:
        warn(f"not exporting libtpu's variables: {error}")
        return {}
    return {name: value for name, value in variables.items() if not resolver.settings.text(name)}


def _membership(resolver: Resolver) -> dict[str, str]:
    hosts, source, _ = resolver.slice_list
    rank = resolver.rank_in_slice.value
    if not source.startswith("TPU_PROCESS_ADDRESSES"):
        return {"TPU_WORKER_HOSTNAMES": ",".join(hosts), "TPU_WORKER_ID": str(rank)}
    # Several processes may share a host, and libtpu's worker variables count hosts.
    machines = list(dict.fromkeys(hosts))
    text = resolver.settings.text
    return {
        source: text(source),
        "CLOUD_TPU_TASK_ID": str(rank),
        "TPU_WORKER_HOSTNAMES": text("TPU_WORKER_HOSTNAMES") or ",".join(machines),
        "TPU_WORKER_ID": text("TPU_WORKER_ID") or str(machines.index(hosts[rank])),
    }
