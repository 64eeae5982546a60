"""Every command's options."""

import argparse
import math
from typing import Any

from tpucluster import __version__
from tpucluster._base.settings import MOST_SAMPLE_SECONDS, parse_seconds
from tpucluster._base.text import quoted
from tpucluster._cli.run_options import FOR_VARIABLES
from tpucluster._startup.commands import USAGE

_ABOUT_RUN = """\
A TIME is 90, 90s, 1.5m, 30min or 2h. From --exit-after to --compare, each option
sets the variable of its name, such as TPUCLUSTER_STALL_EXIT, and wins over it.

For a job that nobody watches, run this on every host:

  tpucluster run --max-restarts 5 --stall-exit 30m --retry-status 42 train.py

It starts train.py again after a kill, a crash or 30 minutes without movement, and
the script must resume from its own checkpoint. The status is 0 if the job has
finished, and 42 after a preemption, for your launcher to start it again."""


def build_parser() -> argparse.ArgumentParser:
    purpose = "Cloud TPU cluster detection for JAX that connects or says why not."
    parser = argparse.ArgumentParser(prog="tpucluster", description=purpose, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"tpucluster {__version__}")
    commands = parser.add_subparsers(dest="name", metavar="COMMAND", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        # An abbreviation that works today would break when an option is added.
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    json_format: dict[str, Any] = {"dest": "format", "action": "store_const", "const": "json"}
    detect = command("detect", "show this host's rank, the process count and the coordinator")
    detect.add_argument("--json", **json_format, help="print JSON")

    doctor = command("doctor", "say why this TPU will not start; exit status 1 if a check fails")
    doctor.add_argument("--json", action="store_true", help="print JSON")
    doctor.add_argument("--pod", action="store_true", help="also meet the other hosts' doctors")
    doctor.add_argument("--timeout", **_seconds(60), help="how long --pod waits (default: 60)")

    status = command("status", "show where every process of this host's running job is")
    status.add_argument("--json", action="store_true", help="print JSON")
    sample = _seconds(at_most=MOST_SAMPLE_SECONDS)
    status.add_argument("--sample", **sample, help="show where each host's time goes in that long")

    stop = command("stop", "end this host's processes that hold the chips, libtpu's lock or a rank")
    stop.add_argument("--dry-run", action="store_true", help="only list them")
    grace = _seconds(5, may_be_zero=True)
    stop.add_argument("--grace", **grace, help="between SIGTERM and SIGKILL (default: 5)")

    env = command("env", "print the variables with which the metadata server is not needed")
    forms = env.add_mutually_exclusive_group()
    forms.add_argument(
        "--format",
        choices=("shell", "docker", "json"),
        default="shell",
        help="export lines (the default), a file for docker run --env-file, or JSON",
    )
    forms.add_argument("--json", **json_format, help="JSON")

    _add_run(command("run", "run a script or any command on this host, watched and supervised"))

    check = command("hardware-check", "on every host of an idle pod: try what only a TPU can show")
    check.add_argument("--output", default="tpucluster-check.txt", metavar="FILE", help="to send")

    _add_simulate(command("simulate", "bring up an emulated pod of real JAX processes on the CPU"))
    return parser


def _add_run(parser: argparse.ArgumentParser) -> None:
    """Only for its help: ``run_options`` reads them."""
    parser.usage = "tpucluster run [OPTIONS] COMMAND [ARGS]"
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = _ABOUT_RUN
    restarts = "start it again after a kill, a crash, an ended stall or a fault of the TPU"
    parser.add_argument("--max-restarts", metavar="N", help=restarts)
    for option, (value, summary) in FOR_VARIABLES.items():
        parser.add_argument(option, metavar=value, help=summary)
    parser.add_argument("--no-supervisor", action="store_true", help="become it, not its parent")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=f"COMMAND [ARGS], {USAGE}")


def _add_simulate(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--hosts", type=int, default=4, metavar="N", help="in each slice (default: 4)")
    add("--slices", type=int, metavar="N", help="default: 1, or 2 for gce-multislice")
    add("--environment", choices=("gce", "gce-multislice", "gke"), default="gce")
    add(
        "--fault",
        default="refuse",
        metavar="KIND",
        help="of the metadata servers: refuse (the default), reset, silent, drip, truncate, slow "
        "or an HTTP status; of the pod: missing, late, duplicate or port-taken; "
        "of the running job: raise, exit, kill, stall, backend, restart, program or stale; or none",
    )
    add("--fault-seconds", **_seconds(), help="how long it lasts (default: 1 for metadata, else 5)")
    add("--fault-count", type=int, metavar="N", help="hit the first N requests instead")
    add("--fault-rate", type=float, metavar="SHARE", help="hit this share of requests instead")
    add("--fault-key", metavar="KEY", help="hit only this attribute")
    add("--fault-host", type=int, metavar="N", help="the host that a pod or job fault hits")
    add("--timeout", **_seconds(), help="initialization_timeout (default: 60; for pod faults, 10)")
    add("--stock", action="store_true", help="run JAX without tpucluster")
    add("-m", dest="module", nargs=argparse.REMAINDER, help="a module to run on every host")
    add("command", nargs=argparse.REMAINDER, help="a script to run on every host, with arguments")


def _seconds(
    default: float | None = None, *, may_be_zero: bool = False, at_most: float = math.inf
) -> dict[str, Any]:
    def parse(text: str) -> float:
        try:
            seconds = parse_seconds(text, may_be_zero)
        except ValueError as error:
            raise argparse.ArgumentTypeError(f"{quoted(text)}: {error}") from None
        if seconds > at_most:
            raise argparse.ArgumentTypeError(f"{quoted(text)}: the limit is {at_most} s")
        return seconds

    return {"type": parse, "default": default, "metavar": "TIME"}
