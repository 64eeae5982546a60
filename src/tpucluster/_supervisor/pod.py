"""A supervisor's contact with the others of its launch.

LOOKING --admitted--> MET --the hub has gone, or this one leaves--> ALONE
   |   ^---------------'  (the hub was of an older launch)
   `--there is no pod, or no hub in time--> ALONE
"""

import enum

from tpucluster._bringup.rollcall.naming import RankNames
from tpucluster._supervisor.messages import Message, Reached


class PodStage(enum.Enum):
    """See the module's docstring."""

    LOOKING = enum.auto()
    MET = enum.auto()
    ALONE = enum.auto()


class PodContact:
    """What is known of the pod. Once it has met, the loop sends what it finds in ``outbox``."""

    def __init__(self) -> None:
        self.stage = PodStage.LOOKING
        self.names: RankNames | None = None  # None until it is known, and off a pod.
        self.rank = 0
        self.outbox: list[Message] = []
        self.is_complete = False
        self.hub_born = 0.0
        self.hub_had_sigterm = False
        self._last_stage: Reached | None = None

    @property
    def may_yet_be_dialled(self) -> bool:
        """Whether some host has not had this one's news, and may come for it."""
        is_open_hub = self.stage is PodStage.MET and self.rank == 0 and not self.is_complete
        return self.stage is PodStage.LOOKING or is_open_hub

    def look_again(self) -> None:
        """Forget the hub. The next one has yet to hear how far the command has come."""
        self.stage = PodStage.LOOKING
        self.outbox = [self._last_stage] if self._last_stage else []

    def tell(self, message: Message) -> None:
        if isinstance(message, Reached):
            self._last_stage = message
        if self.stage is not PodStage.ALONE:
            self.outbox.append(message)
