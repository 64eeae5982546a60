"""python -m evidence.supervised [--first SEED] [--runs N] [--mutants [NAME...]]"""

import argparse
import collections
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

from evidence import first_seed
from evidence.supervised.invariants import violations
from evidence.supervised.mutants import MUTANTS
from evidence.supervised.scenario import generate
from evidence.supervised.trial import play

PODS_AT_A_TIME = 4
PODS_A_MUTANT = 4


def outcome_of(seed):
    scenario = generate(seed)
    result = play(scenario)
    problems = violations(scenario, result)
    for name, text in dict(reversed(problems)).items():
        print(f"FAILED seed {seed} [{name}]: {text}\n  {scenario}\n  {result.said}", flush=True)
    if problems:
        return "FAILED"
    if not result.dealt:
        return "healthy"
    return "ended" if any(result.statuses) else "finished all the same"


def run(seeds):
    with ThreadPoolExecutor(PODS_AT_A_TIME) as pool:
        outcomes = collections.Counter(pool.map(outcome_of, seeds))
    for outcome, number in sorted(outcomes.items()):
        print(f"{number:5} {outcome}")
    print(f"{len(seeds)} pods, {sum(generate(seed).size for seed in seeds)} hosts", flush=True)
    return "FAILED" not in outcomes


def pods_for(name):
    reaching = filter(MUTANTS[name].reaches, map(generate, range(100_000)))
    return list(itertools.islice(reaching, PODS_A_MUTANT))


def is_caught(name):
    invariant = MUTANTS[name].invariant
    for pod in pods_for(name):
        text = dict(violations(pod, play(pod, name))).get(invariant)
        if text:
            print(f"{name}: [{invariant}] {text[:100]}", flush=True)
            return True
    print(f"{name}: DOES NOT BREAK {invariant}", flush=True)
    return False


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--first", type=int, help="the first seed; else a fresh one")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seeds", type=int, nargs="+", help="these, in place of a range")
    parser.add_argument("--mutants", nargs="*", help="break it on purpose, after a control")
    options = parser.parse_args()
    if not options.seeds:
        options.first = first_seed(options.first)
    if options.mutants is None:
        return int(not run(options.seeds or range(options.first, options.first + options.runs)))
    names = options.mutants or list(MUTANTS)
    if not run(sorted({pod.seed for name in names for pod in pods_for(name)})):
        return 1
    with ThreadPoolExecutor(PODS_AT_A_TIME) as pool:
        return int(not all(list(pool.map(is_caught, names))))


if __name__ == "__main__":
    sys.exit(main())
