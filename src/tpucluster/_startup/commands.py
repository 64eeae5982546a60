"""What can follow ``python`` on a command line: a script, a module or some code."""

import os
from collections.abc import Sequence

from tpucluster._base.text import quoted
from tpucluster._errors import ConfigurationError

USAGE = "SCRIPT [ARGS], -m MODULE [ARGS] or -c CODE [ARGS]"


def check_command(command: Sequence[str]) -> None:
    """Raise ConfigurationError unless Python could run it."""
    first = command[0] if command else ""
    if not first or (first in ("-m", "-c") and len(command) == 1):
        raise ConfigurationError("There is nothing to run.", fix=f"Give {USAGE}.")
    if first.startswith("-") and first[:2] not in ("-m", "-c"):
        raise ConfigurationError(
            f"The option {quoted(first)} is not one of {USAGE}.",
            fix="Give interpreter options to Python itself: python -u -m tpucluster run SCRIPT",
        )
    if not first.startswith("-") and not os.access(first, os.R_OK):
        raise ConfigurationError(f"Cannot open the script {quoted(first)}.", fix="Check its path.")
