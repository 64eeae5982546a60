"""A watching process's answers to `tpucluster status`, given on its socket loop."""

import time
from collections.abc import Callable, Sequence

from tpucluster._net.loop import Link, SocketLoop
from tpucluster._watch import messages, timing
from tpucluster._watch.surveys import Result


class StatusServer:
    """``ask`` gets the rows, which come back through ``answer`` or ``relay``."""

    def __init__(
        self,
        loop: SocketLoop,
        count: int,
        ask: Callable[[bool], None],
        without_hub: Callable[[], Result],
    ) -> None:
        self._loop, self._count, self._ask, self._without_hub = loop, count, ask, without_hub
        self._new: list[Link] = []
        self._callers: dict[Link, bool] = {}  # Whether each wants it brief.
        self._parts: list[messages.Message] = []
        self._timers = timing.Timers()

    @property
    def next_due(self) -> float | None:
        return self._timers.next_due

    def greeted(self, link: Link) -> None:
        self._new.append(link)
        self._timers.start("request", time.monotonic() + timing.REQUEST)

    def requested(self, link: Link, *, is_brief: bool) -> None:
        if link in self._new:
            self._new.remove(link)
            is_asked = is_brief in self._callers.values()
            self._callers[link] = is_brief
            self._timers.start("answer", time.monotonic() + timing.hub_answer(self._count))
            if not is_asked:
                self._ask(is_brief)

    def relay(self, part: messages.Shared | messages.Rows) -> None:
        self._parts.append(part)
        if isinstance(part, messages.Rows) and part.is_last:
            parts, self._parts = self._parts, []
            self._send(parts, is_brief=part.is_brief)

    def answer(self, result: Result) -> None:
        self._send(result.in_full, is_brief=False)

    def advance(self, now: float) -> None:
        if self._timers.is_due("request", now):
            for link in list(self._new):
                self.requested(link, is_brief=False)
        if self._timers.is_due("answer", now):
            self.answer(self._without_hub())

    def _send(self, parts: Sequence[messages.Message], *, is_brief: bool) -> None:
        served = [
            link for link, wants_brief in self._callers.items() if wants_brief or not is_brief
        ]
        self._loop.carry_out((link, part) for part in parts for link in served)
        for link in served:
            del self._callers[link]
        if not self._callers:
            self._timers.cancel("answer")
