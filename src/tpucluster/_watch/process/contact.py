"""This process's contact with the coordinator.

    MEETING --> LINKED <--no answer, an answer--> SILENT
       |          |  (and from SILENT alike)
       |          |--process 0 has finished or is lost, or this one has left--> ON_ITS_OWN
       |          `--only the watch has gone--> UNWATCHED
       |--a job of one--> ON_ITS_OWN
       `--there is no link--> UNWATCHED

A process judges its own stall while it is SILENT or ON_ITS_OWN. While it is UNWATCHED it does not,
since it may be waiting for a host that works and that it cannot see.
"""

import enum
import math

from tpucluster._bringup.rollcall.messages import Hello
from tpucluster._watch.messages import Message, State
from tpucluster._watch.timers import Timer
from tpucluster._watch.timing import Limits


class ContactStage(enum.Enum):
    """See the module's docstring."""

    MEETING = enum.auto()
    LINKED = enum.auto()
    SILENT = enum.auto()
    ON_ITS_OWN = enum.auto()
    UNWATCHED = enum.auto()


class Contact:
    """See the module's docstring. The loop sends what it finds in ``outbox``."""

    def __init__(self, limits: Limits) -> None:
        self.stage = ContactStage.MEETING
        self.outbox: list[Message] = []
        self.process_0: Hello | None = None
        self.state_of_process_0 = State.UNKNOWN  # As far as this process knows by itself.
        self.last_heard = -math.inf  # Kept only while an answer is expected, or none can come.
        self.answer = Timer()
        self._limits = limits

    @property
    def is_linked(self) -> bool:
        return self.stage in (ContactStage.LINKED, ContactStage.SILENT)

    def tell(self, message: Message) -> None:
        if self.is_linked:
            self.outbox.append(message)

    def link(self, process_0: Hello) -> None:
        self.stage = ContactStage.LINKED
        self.process_0 = process_0
        self.state_of_process_0 = State.NO_ANSWER  # Or else it would speak for itself.

    def unlink(
        self, stage: ContactStage, now: float, state_of_process_0: State = State.UNKNOWN
    ) -> None:
        self.stage = stage
        self.last_heard = now
        self.state_of_process_0 = state_of_process_0
        self.answer.cancel()

    def expect_answer(self, now: float, seconds: float) -> None:
        if self.stage is ContactStage.LINKED:
            self.last_heard = now
            self.answer.cancel()
            self.answer.start(now + seconds + self._limits.tick)
