"""Whether a person is typing at this Python."""

import sys


def is_interactive() -> bool:
    """At a prompt or in a notebook, an exception ends nothing and standing still is normal."""
    return hasattr(sys, "ps1") or bool(sys.flags.inspect)
