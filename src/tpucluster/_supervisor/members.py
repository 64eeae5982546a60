"""The supervisors of a launch as the hub knows them, and what is to be sent to them."""

from collections.abc import Hashable
from dataclasses import dataclass

from tpucluster._bringup.rollcall.naming import RankNames
from tpucluster._failure.failure import Failure, Who
from tpucluster._supervisor.messages import Message, Stage


@dataclass(slots=True, eq=False)
class Member:
    """What the hub knows of one supervisor, in one attempt."""

    link: Hashable
    worker: Who  # By its own place in the pod.
    who: Who  # By its process's rank, once that is known. A framework may give another.
    stage: Stage = Stage.STARTED
    job: str = ""
    end: Failure | None = None  # What it has seen end its process.
    had_sigterm: bool = False
    was_asked: bool = False  # Why its command has not arrived.


class Members:
    """The loop sends ``outbox``: (link, message) pairs, where None means "close the link"."""

    def __init__(self, names: RankNames) -> None:
        self.names = names
        self.by_link: dict[Hashable, Member] = {}
        self.by_process: dict[int, Member] = {}  # By its rank. Those that have gone stay here.
        self.taken: set[int] = set()  # The workers' own ranks, likewise.
        self.outbox: list[tuple[Hashable, Message | None]] = []

    @property
    def is_complete(self) -> bool:
        return len(self.taken) == self.names.count

    def tell(self, link: Hashable, message: Message | None) -> None:
        self.outbox.append((link, message))

    def tell_all(self, message: Message) -> None:
        self.outbox += [(link, message) for link in self.by_link]
