"""Applies every mutant of the checkout that the argument names. One whose target is gone raises."""

import importlib
import sys

sys.path.insert(0, sys.argv[1])
for name, mutant in importlib.import_module("evidence.mutants").MUTANTS.items():
    mutant.apply()
    assert len(mutant.seeds) == 6
    print("applied", name)
for name, mutant in importlib.import_module("evidence.supervised.mutants").MUTANTS.items():
    mutant.apply()
    print("applied", name)
