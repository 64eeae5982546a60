"""tpucluster stop, as the user whose number is the argument."""

import os
import sys

from tpucluster._cli import arguments, stop

options = arguments.build_parser().parse_args(["stop"])
os.setuid(int(sys.argv[1]))
sys.exit(stop.stop(options))
