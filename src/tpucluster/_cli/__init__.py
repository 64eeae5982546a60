"""The tpucluster command: one module for each of its commands."""

import importlib
import os
import sys

from tpucluster._errors import TpuClusterError


def main() -> int:
    words = sys.argv[1:]
    if words[:1] == ["run"]:
        # Past argparse and the handlers below: its arguments and its exceptions are the script's.
        from tpucluster._cli.run import run

        return run(words[1:])
    from tpucluster._cli.arguments import build_parser

    options = build_parser().parse_args(words)
    try:
        # Each command loads only what it needs.
        name = "detect" if options.name == "env" else options.name.replace("-", "_")
        command = getattr(importlib.import_module(f"tpucluster._cli.{name}"), name)
        status: int = command(options)
        sys.stdout.flush()
    except TpuClusterError as error:
        print(f"tpucluster: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status
