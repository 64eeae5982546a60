"""What a supervisor has set up before its command first starts."""

import socket
from collections.abc import Sequence
from typing import NamedTuple

NAME_PREFIX = "supervisor/"


class Setup(NamedTuple):
    """What is fixed before the command first starts."""

    words: Sequence[str]  # The command, as the user gave it.
    max_restarts: int
    listener: socket.socket | None  # For the command's processes, and for `status`.
    crash_file: int  # A descriptor.
    oom_kills: int  # The kernel's count, from before the command started.
    other_children: Sequence[int]  # This process had them before it became the supervisor.
