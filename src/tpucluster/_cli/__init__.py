"""The tpucluster command: arguments and printing only."""

import importlib
import os
import sys

from tpucluster._errors import TpuClusterError


def main() -> int:
    words = sys.argv[1:]
    if words[:1] == ["run"] and words[1:2] not in (["-h"], ["--help"]):
        # Past argparse and the handlers below: its arguments and its exceptions are the script's.
        from tpucluster._cli.run import run

        return run(words[1:])
    from tpucluster._cli.arguments import build_parser

    options = build_parser().parse_args(words)
    try:
        # Each command loads only what it needs.
        status: int = importlib.import_module(f"tpucluster._cli.{options.name}").main(options)
        sys.stdout.flush()
    except TpuClusterError as error:
        from tpucluster._cli.failure import fail

        return fail(error, options)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status
