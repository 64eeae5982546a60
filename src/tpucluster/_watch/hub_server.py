"""Process 0's server, which goes on to serve the ``Hub`` over the roll call's own connections."""

import socket
import time
from collections.abc import Callable, Iterable
from typing import Any

from tpucluster._net import sockets, wire
from tpucluster._net.loop import Link
from tpucluster._rollcall.naming import RankNames
from tpucluster._rollcall.roster import Roster
from tpucluster._rollcall.server import Server
from tpucluster._watch import messages, timing
from tpucluster._watch.hub import Hub


class HubServer(Server):
    def __init__(
        self,
        listeners: Iterable[socket.socket],
        roster: Roster,
        service_is_up: Callable[[], bool],
        *,
        names: RankNames,
        limits: timing.Limits,
    ) -> None:
        super().__init__(listeners, roster, service_is_up)
        self._names, self._limits = names, limits
        self._encoded: dict[int, tuple[object, list[bytes]]] = {}  # The last replies, by identity.
        self._hub: Hub | None = None

    def roll_call_ended(self) -> None:
        kept = {link: rank for link, rank in self.roster.kept.items() if link in self.links}
        if not kept:
            self.finish()
            return
        self.name = "watch"
        self._hub = Hub(
            self._names, self.roster.table.attendance, kept, self._limits, time.monotonic()
        )
        for link in map(self.links.__getitem__, kept):
            link.decoder = wire.Decoder(messages.TYPES, messages.MAX_LINE)
            sockets.keep_alive(link.socket, self._limits.host_gone)

    def received(self, link: Link, message: Any) -> None:
        if self._hub is None:
            super().received(link, message)
        elif link in self._hub.links:
            self._hub.received(link, message, time.monotonic())

    def closed(self, link: Link) -> None:
        if self._hub is None:
            super().closed(link)
        else:
            self._hub.closed(link, time.monotonic(), timed_out=link.timed_out)

    def after_events(self) -> float | None:
        if (hub := self._hub) is None:
            return super().after_events()
        hub.advance(time.monotonic())
        while hub.outbox:
            outbox, hub.outbox = hub.outbox, []
            self.carry_out(outbox)
        while hub.replies:
            key, reply = hub.replies.pop()
            if key in self.links:
                self.send_when_free(self.links[key], self._encode_once(reply))
        return None if (due := hub.next_due) is None else max(0, due - time.monotonic())

    def _encode_once(self, reply: tuple[messages.Message, ...]) -> list[bytes]:
        """One reply may go to every process."""
        if id(reply) not in self._encoded:
            last = list(self._encoded.items())[-1:]  # Its brief or full twin.
            self._encoded = {**dict(last), id(reply): (reply, [*map(wire.encode, reply)])}
        return self._encoded[id(reply)][1]

    def ended(self, *, broke_down: bool) -> None:
        super().ended(broke_down=broke_down)
        if self._hub is not None:
            # Even after a fault of ours, nobody may take the close for process 0's death.
            if not broke_down:
                self._hub.flush(time.monotonic())
                self.carry_out(self._hub.outbox)
            self.carry_out((link, messages.Bye()) for link in list(self.links))
