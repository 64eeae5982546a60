"""python -m evidence.chaos [--first SEED] [--runs N]"""

import argparse
import collections
import resource
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from evidence.chaos.scenario import generate
from evidence.chaos.trial import play, violations
from evidence.mutants import MUTANTS


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--parallel", type=int, default=6, help="pods at a time")
    parser.add_argument("--fail-fast", action="store_true")
    parser.add_argument("--mutant", choices=MUTANTS, help="break the library on purpose")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    began, failed = time.monotonic(), threading.Event()

    def trial(seed):
        if options.fail_fast and failed.is_set():
            return None
        scenario = generate(seed)
        reports = play(scenario, options.mutant)
        if problems := list(violations(scenario, reports)):
            failed.set()
            print(f"FAILED seed {seed}: {problems[0]}", flush=True)
            print(f"  replay: python -m evidence.chaos --first {seed} --runs 1", flush=True)
            return "FAILED", len(reports)
        return f"raised ({scenario.doom})" if scenario.doom else "connected", len(reports)

    with ThreadPoolExecutor(options.parallel) as pool:
        seeds = range(options.first, options.first + options.runs)
        results = list(filter(None, pool.map(trial, seeds)))
    for outcome, number in sorted(collections.Counter(kind for kind, _ in results).items()):
        print(f"{number:5} {outcome}")
    hosts = sum(size for _, size in results)
    print(f"{len(results)} pods, {hosts} hosts, {time.monotonic() - began:.0f} s")
    return int(failed.is_set())


if __name__ == "__main__":
    sys.exit(main())
