"""Evidence that anyone can rerun. Everything here stays on loopback; see docs/evidence.md."""

import os
import runpy
from pathlib import Path

from harness import GUARD

ROOT = Path(__file__).parent.parent

if "LOOPBACK_GUARD_LOG" not in os.environ:
    runpy.run_path(str(GUARD / "sitecustomize.py"))
    os.environ["LOOPBACK_GUARD_LOG"] = ""
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(GUARD), os.getenv("PYTHONPATH")]))
