"""Keeping gRPC's connection to the coordinator away from a proxy."""

import contextlib
import ipaddress
from collections.abc import Mapping

# gRPC reads these in lower case only, and takes neither NO_PROXY nor "*".
_PROXY_VARIABLES = ("grpc_proxy", "https_proxy", "http_proxy")


def proxy_in_the_way(
    environ: Mapping[str, str], host: str, *, reads_ranges: bool = False
) -> str | None:
    """The variable that would send gRPC through a proxy to ``host``.

    An exemption is the end of a host's name, or a CIDR range if this gRPC ``reads_ranges``.
    """
    for entry in filter(None, map(str.strip, _exemptions(environ).lower().split(","))):
        if host.lower().endswith(entry):
            return None
        with contextlib.suppress(ValueError):
            if reads_ranges and ipaddress.ip_address(host) in ipaddress.ip_network(entry, False):
                return None
    return next((name for name in _PROXY_VARIABLES if environ.get(name)), None)


def proxy_bypass(environ: Mapping[str, str], host: str) -> dict[str, str]:
    """The variables to set, if any, for gRPC to dial ``host`` directly."""
    if proxy_in_the_way(environ, host) is None:
        return {}
    return {"no_grpc_proxy": ",".join(filter(None, [_exemptions(environ).rstrip(","), host]))}


def _exemptions(environ: Mapping[str, str]) -> str:
    # Once no_grpc_proxy is set, gRPC stops reading no_proxy.
    return environ.get("no_grpc_proxy", environ.get("no_proxy", ""))
