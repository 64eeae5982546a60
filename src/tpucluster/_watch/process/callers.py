"""Answering `tpucluster status`, without I/O."""

from collections.abc import Hashable, Sequence

from tpucluster._bringup.rollcall.messages import Absent
from tpucluster._watch import messages, timing
from tpucluster._watch.messages import Message, Snapshot, State
from tpucluster._watch.overview import Overview
from tpucluster._watch.process.contact import ContactStage
from tpucluster._watch.process.machine import ProcessWatch
from tpucluster._watch.timers import Timer


class Callers:
    """Relays the coordinator's answer, or else gives what this process knows by itself.

    The loop sends ``outbox``. It calls ``saw`` when ``needs_own_view``, and ``heard`` once it has
    asked the roll call, which it does when ``needs_roll_call``.
    """

    def __init__(self, watch: ProcessWatch) -> None:
        self.outbox: list[tuple[Hashable, Message]] = []
        self.needs_own_view = False
        self.needs_roll_call = False
        self.patience = Timer()
        self._watch = watch
        self._waiting: dict[Hashable, bool] = {}  # Whether each wants it brief.
        self._parts: list[Message] = []
        self._askers: dict[type, list[Hashable]] = {}  # By the type of their question.

    def asked(self, link: Hashable, now: float, *, is_brief: bool) -> None:
        contact = self._watch.contact
        if is_brief not in self._waiting.values():
            contact.tell(messages.StatusRequest(is_brief))
        self._waiting[link] = is_brief
        if contact.stage is ContactStage.MEETING:
            self.needs_roll_call = True
        elif not contact.is_linked:
            self.needs_own_view = True
        self.patience.start(now + timing.survey_result(self._watch.own.hello.count))

    def relay(self, part: messages.SharedSnapshot | messages.Rows) -> None:
        self._parts.append(part)
        if isinstance(part, messages.Rows) and part.is_last:
            self._send(self._parts, is_brief=part.is_brief)
            self._parts = []

    def pass_on(self, link: Hashable, question: Message, without_coordinator: Message) -> None:
        """Ask the coordinator something that one message answers."""
        if self._watch.contact.stage is ContactStage.LINKED:
            self._watch.contact.tell(question)
            self._askers.setdefault(type(question), []).append(link)
        else:
            self.outbox.append((link, without_coordinator))

    def answer(self, question: type, answer: Message) -> None:
        self.outbox += [(link, answer) for link in self._askers.pop(question, ())]

    def advance(self, now: float) -> None:
        if self.patience.expire(now):
            self.needs_own_view = True

    def saw(self, snapshot: Snapshot) -> None:
        self.needs_own_view = False
        self._send(self._watch.own_overview(snapshot).in_full.messages, is_brief=False)

    def heard(self, absent: Absent | None, *, is_process_0_missing: bool) -> None:
        """``absent`` is who is missing from the roll call, if that is known."""
        own = self._watch.own
        missing = [0] if is_process_0_missing else []
        rest = State.UNKNOWN
        if absent is not None:
            missing = list(own.names.ranks(absent))
            if len(missing) == absent.total and (absent.came or not absent.gave_up):
                rest = State.WAITING
        known = {**dict.fromkeys(missing, State.MISSING), own.hello.rank: State.WAITING}
        self._send(Overview(own.rows(known, rest), {}).in_full.messages, is_brief=False)

    def _send(self, parts: Sequence[Message], *, is_brief: bool) -> None:
        """A full answer also serves those who wanted a brief one."""
        for link, wants_brief in list(self._waiting.items()):
            if wants_brief or not is_brief:
                del self._waiting[link]
                self.outbox += [(link, part) for part in parts]
        if not self._waiting:
            self.patience.cancel()
