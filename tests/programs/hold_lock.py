"""Opens the files that follow its first argument, and locks the first of them."""

import contextlib
import fcntl
import sys
import time

with contextlib.ExitStack() as stack:
    files = [stack.enter_context(open(path, "a")) for path in sys.argv[2:]]
    fcntl.lockf(files[0], fcntl.LOCK_EX)
    print("holding")
    time.sleep(120)
