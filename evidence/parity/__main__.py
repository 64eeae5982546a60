"""python -m evidence.parity [--first SEED] [--settings N] [--orders N]"""

import argparse
import collections
import importlib.metadata
import re
import sys

from evidence import ROOT, first_seed
from evidence.parity import orders, settings


def documented_rows():
    table = (ROOT / "docs/resolution.md").read_text().partition("## Differences from JAX")[2]
    return set(re.findall(r"^\| (.+?) \|", table, re.MULTILINE))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--first", type=int, help="the first seed; else a fresh one")
    parser.add_argument("--settings", type=int, default=1500, help="pods, for detection alone")
    parser.add_argument("--orders", type=int, default=20, help="pods of real processes")
    parser.add_argument("--without-row", help="as if the table lacked this one")
    options = parser.parse_args()
    options.first = first_seed(options.first)
    rows, failed = documented_rows() - {options.without_row}, False
    print("JAX", importlib.metadata.version("jax"))
    # Real processes first: the other part changes this process's environment.
    for name, part in (("orders", orders), ("settings", settings)):
        seeds = range(options.first, options.first + getattr(options, name))
        outcomes = collections.Counter()
        for seed, trial in zip(seeds, part.play(seeds), strict=True):
            outcomes[outcome := trial.judge(rows)] += 1
            if outcome == "FAILED":
                failed = True
                print(f"FAILED {name} seed {seed}: {trial}", flush=True)
        for outcome, number in sorted(outcomes.items()):
            print(f"{name}: {number:5} {outcome}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
