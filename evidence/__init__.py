"""Evidence that anyone can rerun. Everything here stays on loopback; see docs/evidence.md."""

import os
import random
import runpy
from pathlib import Path

from harness import GUARD

ROOT = Path(__file__).parent.parent

if "LOOPBACK_GUARD_LOG" not in os.environ:
    runpy.run_path(str(GUARD / "sitecustomize.py"))
    os.environ["LOOPBACK_GUARD_LOG"] = ""
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(GUARD), os.getenv("PYTHONPATH")]))


def first_seed(given):
    """The one that was given, or else a fresh one. It is printed, so that a run can be repeated."""
    seed = random.SystemRandom().randrange(10**9) if given is None else given
    print(f"seeds from --first {seed}", flush=True)
    return seed
