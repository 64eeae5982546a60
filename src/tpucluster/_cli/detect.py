"""tpucluster detect and tpucluster env, which print what the resolver finds."""

import argparse
import dataclasses
import json
import shlex
import sys

from tpucluster._detect.libtpu_env import libtpu_variables
from tpucluster._detect.resolver import Resolver
from tpucluster._errors import ConfigurationError
from tpucluster._settings import Settings
from tpucluster._values.text import aligned, quoted

_MOST_HOSTS_SHOWN = 4


def detect(options: argparse.Namespace) -> int:
    with Resolver(Settings()) as resolver:
        resolver.require_tpu()
        fields = dataclasses.asdict(resolver.cluster())
    if options.json:
        print(json.dumps(fields))
        return 0
    sources, hosts = fields.pop("sources"), fields["hosts"]
    if len(hosts) > _MOST_HOSTS_SHOWN:
        hosts = [hosts[0], f"... {len(hosts) - 2} more", hosts[-1]]
    fields["hosts"] = ", ".join(hosts) or None
    rows = [
        (name.replace("_", " "), str(value), f"({sources[name]})" if name in sources else "")
        for name, value in fields.items()
        if value is not None
    ]
    print(aligned(rows))
    return 0


def env(options: argparse.Namespace) -> int:
    with Resolver(Settings()) as resolver:
        resolver.require_tpu()
        resolver.cluster()  # Variables that describe no valid cluster are not worth printing.
        variables = libtpu_variables(resolver)
    if options.format == "json":
        print(json.dumps(variables))
    else:
        line = _docker_line if options.format == "docker" else _shell_line
        text = "".join(f"{line(name, value)}\n" for name, value in variables.items())
        # As bytes, because a variable need not be text in the terminal's encoding.
        sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
    return 0


def _shell_line(name: str, value: str) -> str:
    return f"export {name}={shlex.quote(value)}"


def _docker_line(name: str, value: str) -> str:
    """Docker takes the rest of the line as it stands, quotes included."""
    if not value.isprintable():
        raise ConfigurationError(
            f"{name} would be {quoted(value)}, which an env file cannot hold.",
            fix=f"Set {name} yourself, or use --format shell.",
        )
    return f"{name}={value}"
