"""tpucluster detect"""

import argparse
import dataclasses
import json

from tpucluster._detect.resolver import Resolver
from tpucluster._settings import Settings
from tpucluster._values.text import aligned

_MOST_HOSTS_SHOWN = 4


def main(options: argparse.Namespace) -> int:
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
