import sys

from tpucluster._cli import main

if __name__ == "__main__":
    sys.exit(main())
