"""tpucluster stop"""

import argparse
import socket
import sys
from typing import TextIO

from tpucluster._doctor.holders import find_holdings
from tpucluster._stop import obstacle, stop
from tpucluster._values.text import printable


def main(options: argparse.Namespace) -> int:
    if not options.dry_run:
        stop(options.grace, _tell)
    holders, unseen, blind_spot = find_holdings()
    for holder in holders:
        if options.dry_run and not obstacle(holder):
            _tell(f"would stop {holder}")
        else:
            _tell(f"left {holder}. {obstacle(holder) or 'It has not ended.'}", sys.stderr)
    if unseen:
        _tell(
            f"a process that is not visible from here holds {' and '.join(unseen)}. Run this in "
            "its container, or as root on the host.",
            sys.stderr,
        )
    if not holders and not unseen:
        _tell(f"no {'visible ' * bool(blind_spot)}process holds the chips, libtpu's lock or a rank")
    if blind_spot:
        _tell(f"{blind_spot}. To be sure of the chips, run this with sudo on the host.", sys.stderr)
    return int(bool(unseen or [each for each in holders if not options.dry_run or obstacle(each)]))


def _tell(text: str, stream: TextIO | None = None) -> None:
    """Every line names its host, because a pod's output arrives interleaved."""
    print(
        f"[{printable(socket.gethostname().partition('.')[0], 40)}] {text}", file=stream, flush=True
    )
