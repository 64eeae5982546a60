"""What the hosts send each other for a sample."""

from typing import Annotated

from tpucluster._failure.failure import MOST_RANKS, Text
from tpucluster._net.wire import Record

MOST_LINES = 6
MOST_GROUPS = 8


class Share(Record):
    """The part of the time that was spent at a line."""

    location: str
    function: str
    percent: int


Shares = Annotated[tuple[Share, ...], MOST_LINES]  # The largest first.


class Sample(Record):
    """The question of `tpucluster status`. It is answered with Sampled."""

    seconds: float


class SendProfile(Record):
    """Sample your main thread for that long. It is answered with Profile."""

    seconds: float


class Profile(Record):
    """The answer to SendProfile."""

    shares: Shares = ()


class Group(Record):
    """Processes whose time goes alike. Without ``shares``, they have not answered."""

    who: Text
    count: int
    ranks: Annotated[tuple[int, ...], MOST_RANKS]
    shares: Shares = ()


class Sampled(Record):
    """The groups, the odd one first. There are none while a sample of another length is taken."""

    groups: Annotated[tuple[Group, ...], MOST_GROUPS + 1] = ()


Message = Sample | SendProfile | Profile | Sampled
