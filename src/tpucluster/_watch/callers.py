"""A process's answers to `tpucluster status`, as a state machine without I/O.

It passes on the coordinator's rows. Without those, it says what this process knows by itself.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from tpucluster._rollcall.messages import Absent
from tpucluster._watch import messages, timing
from tpucluster._watch.messages import Message, Row, Snapshot
from tpucluster._watch.process import ProcessWatch, Stage
from tpucluster._watch.surveys import Overview
from tpucluster._watch.timing import Timer


class Callers:
    """The loop calls ``saw`` if ``needs_own_view``, and ``heard`` if ``needs_roll_call``."""

    def __init__(self, watch: ProcessWatch) -> None:
        self.outbox: list[tuple[Hashable, Message]] = []
        self.needs_own_view = self.needs_roll_call = False
        self._watch, self._timers = watch, watch.timers
        self._new: list[Hashable] = []
        self._waiting: dict[Hashable, bool] = {}  # Whether each wants it brief.
        self._parts: list[Message] = []

    def came(self, link: Hashable, now: float) -> None:
        self._new.append(link)
        self._timers.start(Timer.STATUS_REQUEST, now + timing.REQUEST)

    def asked(self, link: Hashable, now: float, *, is_brief: bool) -> None:
        if link not in self._new:
            return
        self._new.remove(link)
        if is_brief not in self._waiting.values():
            self._watch.tell(messages.Survey(is_brief))
        self._waiting[link] = is_brief
        self.needs_own_view |= self._watch.stage is Stage.ALONE
        self.needs_roll_call |= self._watch.stage is Stage.ROLL_CALL
        self._timers.start(Timer.STATUS_ANSWER, now + timing.survey_result(self._watch.own.count))

    def relay(self, part: messages.Shared | messages.Rows) -> None:
        self._parts.append(part)
        if isinstance(part, messages.Rows) and part.is_last:
            parts, self._parts = self._parts, []
            self._send(parts, is_brief=part.is_brief)

    def advance(self, now: float) -> None:
        if self._timers.is_due(Timer.STATUS_REQUEST, now):
            for link in list(self._new):
                self.asked(link, now, is_brief=False)
        self.needs_own_view |= self._timers.is_due(Timer.STATUS_ANSWER, now)

    def saw(self, location: str, snapshot: Snapshot) -> None:
        watch, self.needs_own_view = self._watch, False
        known = {0: messages.NO_ANSWER} if watch.stage is Stage.WATCHING else {}
        if (first := watch.first) and first.kind not in (messages.STALLED, messages.LEFT_EARLY):
            known[first.rank] = messages.LOST if first.kind == messages.LOST else messages.FAILED
        rows = self._rows({**known, watch.own.rank: watch.state})
        rows[watch.own.rank] = replace(rows[watch.own.rank], location=location, snapshot=1)
        self._send(Overview(rows, {1: snapshot}).in_full.messages, is_brief=False)

    def heard(self, absent: Absent | None, *, is_coordinator_missing: bool) -> None:
        """Who is missing from the roll call, if that is known."""
        missing, rest = [0] if is_coordinator_missing else [], messages.UNKNOWN
        if absent is not None:
            missing = list(self._watch.names.ranks(absent))
            if len(missing) == absent.total and (absent.came or not absent.gave_up):
                rest = messages.WAITING
        known = {**dict.fromkeys(missing, messages.MISSING), self._watch.own.rank: messages.WAITING}
        self._send(Overview(self._rows(known, rest), {}).in_full.messages, is_brief=False)

    def _rows(self, known: dict[int, str], rest: str = messages.UNKNOWN) -> list[Row]:
        names, own = self._watch.names, self._watch.own
        rows = [
            Row(rank, names.title(rank), known.get(rank, rest), names.host(rank) or "")
            for rank in range(own.count)
        ]
        rows[own.rank] = replace(rows[own.rank], host=rows[own.rank].host or own.host, pid=own.pid)
        return rows

    def _send(self, parts: Sequence[Message], *, is_brief: bool) -> None:
        for link, wants_brief in list(self._waiting.items()):
            if wants_brief or not is_brief:
                del self._waiting[link]
                self.outbox += [(link, part) for part in parts]
        if not self._waiting:
            self._timers.cancel(Timer.STATUS_ANSWER)
