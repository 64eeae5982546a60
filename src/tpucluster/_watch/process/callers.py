"""Answering `tpucluster status`, without I/O."""

from collections.abc import Callable, Hashable, Sequence

from tpucluster._bringup.rollcall.messages import Absent
from tpucluster._watch import messages, timing
from tpucluster._watch.messages import Message, Snapshot, State
from tpucluster._watch.overview import Overview
from tpucluster._watch.process.contact import ContactStage
from tpucluster._watch.process.machine import ProcessWatch
from tpucluster._watch.programs.messages import ComparePrograms, ProgramsCompared
from tpucluster._watch.sampling.groups import grouped
from tpucluster._watch.sampling.messages import Profile, Sample, Sampled
from tpucluster._watch.timers import Timer


class Callers:
    """Relays the coordinator's answer, or else gives what this process knows by itself.

    The loop sends ``outbox``. It calls ``saw`` when ``needs_own_view``, and ``heard`` once it has
    asked the roll call, which it does when ``needs_roll_call``.
    """

    def __init__(self, watch: ProcessWatch, start_sample: Callable[[float, float], None]) -> None:
        self.outbox: list[tuple[Hashable, Message]] = []
        self.needs_own_view = False
        self.needs_roll_call = False
        self.patience = Timer()
        self._watch = watch
        self._start_sample = start_sample
        self._waiting: dict[Hashable, bool] = {}  # Whether each wants it brief.
        self._parts: list[Message] = []
        self._await_programs: list[Hashable] = []
        self._await_sample: list[Hashable] = []
        self._sample: Sample | None = None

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

    def asked_for_programs(self, link: Hashable) -> None:
        if self._watch.contact.stage is not ContactStage.LINKED:
            self.outbox.append((link, ProgramsCompared()))
            return
        self._watch.contact.tell(ComparePrograms())
        self._await_programs.append(link)

    def programs_compared(self, result: ProgramsCompared) -> None:
        while self._await_programs:
            self.outbox.append((self._await_programs.pop(), result))

    def asked_for_sample(self, link: Hashable, question: Sample, now: float) -> None:
        """Without a coordinator, this process samples itself."""
        contact = self._watch.contact
        if self._await_sample and question != self._sample:
            self.outbox.append((link, Sampled()))
            return
        is_first = not self._await_sample
        self._sample = question
        self._await_sample.append(link)
        if is_first and contact.stage is ContactStage.LINKED:
            contact.tell(question)
        elif is_first:
            self._start_sample(question.seconds, now)

    def own_sample_ended(self, profile: Profile) -> None:
        watch = self._watch
        watch.contact.tell(profile)
        if watch.contact.stage is not ContactStage.LINKED:
            self.sampled(grouped({watch.own.hello.rank: profile}, watch.own.names))

    def sampled(self, result: Sampled) -> None:
        while self._await_sample:
            self.outbox.append((self._await_sample.pop(), result))

    def hung_up(self, link: Hashable) -> None:
        for links in (self._await_programs, self._await_sample):
            links[:] = [each for each in links if each != link]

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
