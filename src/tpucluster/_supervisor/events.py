"""What the parent sees happen."""

from typing import NamedTuple


class CommandEnded(NamedTuple):
    """The command has exited or died."""

    status: int  # As a shell gives it: 128 plus the signal, after one.
    signal: int  # 0 if it has exited.
    peak_memory: int  # In bytes.


class SignalCame(NamedTuple):
    """The supervisor has got a signal, which the command has got too."""

    number: int


Event = CommandEnded | SignalCame
