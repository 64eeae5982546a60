"""`python -m tpucluster`, which is the same as the command."""

import sys

from tpucluster._cli import main

if __name__ == "__main__":
    sys.exit(main())
