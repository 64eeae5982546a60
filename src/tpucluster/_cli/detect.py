"""tpucluster detect and tpucluster env, which print what the resolver finds."""

import argparse
import dataclasses
import json
import shlex
import sys
from typing import Any

from tpucluster._base import variables
from tpucluster._base.settings import Settings
from tpucluster._base.text import aligned, quoted
from tpucluster._detect.libtpu_env import libtpu_variables
from tpucluster._detect.resolver import Resolver
from tpucluster._errors import ConfigurationError, TpuClusterError
from tpucluster._failure.failure import Failure
from tpucluster._failure.policy_variables import policy_of
from tpucluster._failure.publishing import publish
from tpucluster._failure.report import Report

_MOST_HOSTS_SHOWN = 4


def detect(options: argparse.Namespace) -> int:
    try:
        with Resolver(Settings()) as resolver:
            resolver.require_tpu()
            cluster = resolver.cluster()  # Variables that describe no valid one are of no use.
            if options.name == "env":
                _print_variables(libtpu_variables(resolver), options.format)
            else:
                _print_cluster(dataclasses.asdict(cluster), options.format)
    except TpuClusterError as error:
        return _fail(error, options.format)
    return 0


def _fail(error: TpuClusterError, form: str | None) -> int:
    """Report the error as a failed bring-up, since both commands are part of a launch."""
    print(f"tpucluster: {error}", file=sys.stderr)
    policy = policy_of(variables.without_malformed(Settings()))
    status = policy.exit_status(1, retryable=error.retryable)
    report = Report.of(dataclasses.replace(Failure.of_bring_up(error), status=status), policy)
    publish(report, policy)
    if form == "json":
        print(report.to_json())
    return status


def _print_cluster(fields: dict[str, Any], form: str | None) -> None:
    if form == "json":
        print(json.dumps(fields))
        return
    sources = fields.pop("sources")
    hosts = fields["hosts"]
    if len(hosts) > _MOST_HOSTS_SHOWN:
        hosts = [hosts[0], f"... {len(hosts) - 2} more", hosts[-1]]
    fields["hosts"] = ", ".join(hosts) or None
    rows = [
        (name.replace("_", " "), str(value), f"({sources[name]})" if name in sources else "")
        for name, value in fields.items()
        if value is not None
    ]
    print(aligned(rows))


def _print_variables(variables: dict[str, str], form: str) -> None:
    if form == "json":
        print(json.dumps(variables))
    else:
        text = "".join(f"{_line(name, value, form)}\n" for name, value in variables.items())
        # As bytes, because a variable need not be text in the terminal's encoding.
        sys.stdout.buffer.write(text.encode(errors="surrogateescape"))


def _line(name: str, value: str, form: str) -> str:
    if form == "shell":
        return f"export {name}={shlex.quote(value)}"
    if not value.isprintable():
        raise ConfigurationError(
            f"{name} would be {quoted(value)}, which an env file cannot hold.",
            fix=f"Set {name} yourself, or use --format shell.",
        )
    return f"{name}={value}"  # Docker takes the rest of the line as it stands, quotes included.
