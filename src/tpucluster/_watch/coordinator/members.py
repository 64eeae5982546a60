"""The job's processes as the coordinator knows them, and what is to be sent to them."""

from collections.abc import Hashable, Mapping

from tpucluster._bringup.rollcall.messages import Hello
from tpucluster._bringup.rollcall.naming import RankNames
from tpucluster._net.wire import Batch
from tpucluster._watch.messages import Message, State


class Members:
    """Each process's hello, link and state. The loop sends what it finds in ``outbox``."""

    def __init__(
        self, names: RankNames, hellos: Mapping[int, Hello], links: Mapping[Hashable, int]
    ) -> None:
        self.names = names.with_hellos(hellos)
        self.hellos = hellos
        self.links = dict(links)  # The rank at the other end of each.
        self.states = {
            rank: State.RUNNING if hello.watch else State.NOT_WATCHING
            for rank, hello in hellos.items()
        }
        self.outbox: list[tuple[Hashable, Message | Batch]] = []

    @property
    def count(self) -> int:
        return len(self.hellos)

    @property
    def is_any_running(self) -> bool:
        return State.RUNNING in self.states.values()

    def tell(self, link: Hashable, message: Message | Batch) -> None:
        self.outbox.append((link, message))

    def tell_all(self, message: Message) -> None:
        self.outbox += [(link, message) for link in self.links]
