"""What kind of Python process this is."""

import os
import sys

_FIRST_PID = os.getpid()


def is_interactive() -> bool:
    """Whether this is a prompt or a notebook, where an exception ends nothing."""
    return hasattr(sys, "ps1") or bool(sys.flags.inspect)


def is_forked() -> bool:
    return os.getpid() != _FIRST_PID


def is_multiprocessing_child() -> bool:
    module = sys.modules.get("multiprocessing.process")
    return module is not None and module.parent_process() is not None
