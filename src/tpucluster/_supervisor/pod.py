"""A supervisor's contact with the others of its launch.

LOOKING --admitted--> MET --the hub has gone, or this one leaves--> ALONE
   |   ^---------------'  (the hub was of an older launch)
   `--there is no pod, or no hub in time--> ALONE
"""

import enum
import math

from tpucluster._bringup.rollcall.naming import RankNames
from tpucluster._failure.failure import Who
from tpucluster._supervisor.messages import Message, Reached, Stage


class PodStage(enum.Enum):
    """See the module's docstring."""

    LOOKING = enum.auto()
    MET = enum.auto()
    ALONE = enum.auto()


class PodContact:
    """What is known of the pod. Once it has met, the loop sends what it finds in ``outbox``."""

    def __init__(self) -> None:
        self.stage = PodStage.LOOKING
        self.names: RankNames | None = None  # These three are None until known, and off a pod.
        self.worker: Who | None = None  # This host, by its place in the pod.
        self.worker_0: Who | None = None  # By its process's rank, once that is known.
        self.is_complete = False
        self.hub_born = 0.0
        self.hub_had_sigterm = False
        self.probed_at = -math.inf
        self._last_stage = Reached(Stage.STARTED)
        self.outbox: list[Message] = [self._last_stage]  # The hub counts us from our first word.

    @property
    def has_hub(self) -> bool:
        return self.worker is not None and self.worker.rank == 0

    @property
    def may_yet_be_dialled(self) -> bool:
        """Whether some host has not had this one's news, and may come for it."""
        is_open_hub = self.stage is PodStage.MET and self.has_hub and not self.is_complete
        return self.stage is PodStage.LOOKING or is_open_hub

    def place(self, names: RankNames, rank: int, host: str) -> None:
        self.names = names
        self.worker = Who(rank, names.title(rank), names.host(rank) or host)
        self.worker_0 = Who(0, names.title(0), names.host(0))

    def look_again(self) -> None:
        """Forget the hub. The next one has yet to hear how far the command has come."""
        self.stage = PodStage.LOOKING
        self.outbox = [self._last_stage]

    def tell(self, message: Message) -> None:
        if isinstance(message, Reached):
            self._last_stage = message
        if self.stage is not PodStage.ALONE:
            self.outbox.append(message)
