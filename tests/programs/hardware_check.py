"""`tpucluster hardware-check`, with short waits, and a stand-in where it needs libtpu."""

import sys
from pathlib import Path

from tpucluster._cli import main
from tpucluster._cli.hardware import script, steps

stand_in = '    if step == "unconnected":\n        importlib.import_module("stand_in_tpu").use()\n'
text = Path(script.__file__).read_text().replace("    is_last = ", f"{stand_in}    is_last = ")
script.__file__ = f"{sys.argv[-1]}.py"
Path(script.__file__).write_text(text)
steps.LATENESS = 0
steps.STALL_EXIT = 6
sys.exit(main())
