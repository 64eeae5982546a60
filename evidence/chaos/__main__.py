"""python -m evidence.chaos [--first SEED] [--runs N]"""

import argparse
import collections
import resource
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from evidence import first_seed
from evidence.chaos.invariants import violations
from evidence.chaos.scenario import generate
from evidence.chaos.trial import play
from evidence.mutants import MUTANTS


def kinds_of(scenario):
    yield (
        f"raised ({scenario.blocker})"
        if scenario.blocker
        else f"connected ({scenario.mishap or 'healthy'})"
    )
    if scenario.leftovers:
        yield f"with an earlier launch, {'with' if scenario.has_run_id else 'without'} a run id"
    if scenario.is_unconnected:
        yield "without initialize()"
    if not scenario.is_watched:
        yield "without the watch"
    if scenario.forks:
        yield "with forks"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--first", type=int, help="the first seed; else a fresh one")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seeds", type=int, nargs="+", help="these, in place of a range")
    parser.add_argument("--parallel", type=int, default=6, help="pods at a time")
    parser.add_argument("--mutant", choices=MUTANTS, help="break the library on purpose")
    options = parser.parse_args()
    if not options.seeds:
        options.first = first_seed(options.first)
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    began, failed = time.monotonic(), threading.Event()

    def trial(seed):
        scenario = generate(seed)
        reports, leftovers = play(scenario, options.mutant)
        if problems := list(violations(scenario, reports, leftovers)):
            failed.set()
            for name, text in dict(reversed(problems)).items():
                print(f"FAILED seed {seed} [{name}]: {text}", flush=True)
            print(f"  replay: python -m evidence.chaos --seeds {seed}", flush=True)
            return ["FAILED"], len(scenario.starts)
        return kinds_of(scenario), len(scenario.starts)

    with ThreadPoolExecutor(options.parallel) as pool:
        seeds = options.seeds or range(options.first, options.first + options.runs)
        results = list(pool.map(trial, seeds))
    for outcome, number in sorted(
        collections.Counter(k for kinds, _ in results for k in kinds).items()
    ):
        print(f"{number:5} {outcome}")
    hosts = sum(size for _, size in results)
    print(f"{len(results)} pods, {hosts} hosts, {time.monotonic() - began:.0f} s")
    return int(failed.is_set())


if __name__ == "__main__":
    sys.exit(main())
