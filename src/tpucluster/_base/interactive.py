"""Whether a person is typing at this Python."""

import sys


def is_interactive() -> bool:
    """Whether this is a prompt or a notebook, where an exception ends nothing."""
    return hasattr(sys, "ps1") or bool(sys.flags.inspect)
