"""python -m evidence.parent_parity [--first SEED] [--runs N] [--without-row TEXT]"""

import argparse
import collections
import functools
import sys
from concurrent.futures import ThreadPoolExecutor

from evidence import first_seed
from evidence.parent_parity.commands import generate
from evidence.parent_parity.differences import ROWS
from evidence.parent_parity.trial import run

COMMANDS_AT_A_TIME = 6


def verdict_on(seed, rows):
    command = generate(seed)
    plain = run(command, is_supervised=False)
    supervised = run(command, is_supervised=True)
    if supervised == plain:
        return "the same"
    for text in rows:
        if ROWS[text](command, plain, supervised) == supervised:
            return f"documented: {text}"
    print(f"FAILED {command}\n  plain      {plain}\n  supervised {supervised}", flush=True)
    return "FAILED"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--first", type=int, help="the first seed; else a fresh one")
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--without-row", help="leave it out of the table, to see the run fail")
    options = parser.parse_args()
    first = first_seed(options.first)
    rows = [text for text in ROWS if text != options.without_row]
    with ThreadPoolExecutor(COMMANDS_AT_A_TIME) as pool:
        seeds = range(first, first + options.runs)
        verdicts = collections.Counter(pool.map(functools.partial(verdict_on, rows=rows), seeds))
    for verdict, number in sorted(verdicts.items()):
        print(f"{number:5} {verdict}")
    return int("FAILED" in verdicts)


if __name__ == "__main__":
    sys.exit(main())
