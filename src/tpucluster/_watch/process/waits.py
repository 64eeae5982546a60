"""This process's own long waits: for its backend to start, in shutdown(), and after a halt."""

from dataclasses import replace

from tpucluster._bringup import slow_backend
from tpucluster._bringup.rollcall.naming import RankNames
from tpucluster._failure.account import Suspect
from tpucluster._failure.failure import Failure, Kind
from tpucluster._watch import messages, timing
from tpucluster._watch.process.contact import Contact, ContactStage
from tpucluster._watch.process.failures import KnownFailures
from tpucluster._watch.process.log_lines import LogLines
from tpucluster._watch.timers import Timer
from tpucluster._watch.wording import remarks


class BackendWait:
    """The wait for the backend. If it is long, the coordinator is asked who has not reached it."""

    def __init__(self, contact: Contact, lines: LogLines) -> None:
        self.has_reached_backend = False
        self._contact = contact
        self._lines = lines
        self._is_explained = False
        self._slow = Timer()
        self._explanation = Timer()

    @property
    def next_due(self) -> float:
        return min(self._slow.due, self._explanation.due)

    def began(self, now: float) -> None:
        self.has_reached_backend = True
        if self._contact.stage is not ContactStage.MEETING:
            self._slow.start(now + slow_backend.SECONDS)

    def is_slow(self, now: float) -> None:
        self._slow.start(now)

    def ended(self) -> None:
        self.has_reached_backend = True
        self._slow.cancel()
        self._explanation.cancel()

    def explained(self) -> None:
        self._is_explained = True
        self._explanation.cancel()

    def advance(self, names: RankNames, now: float) -> None:
        if self._slow.expire(now) and not self._is_explained and self._contact.is_linked:
            self._contact.tell(messages.BackendIsSlow())
            self._explanation.start(now + timing.survey_result(names.count))
        if self._explanation.expire(now):
            self._lines.say(remarks.backend_is_slow(f"{names.label(0)} does not answer."))


class ShutdownWait:
    """The wait in shutdown() with an exception in hand. It is only a remark."""

    def __init__(self, contact: Contact, lines: LogLines, failures: KnownFailures) -> None:
        self.timer = Timer()
        self._contact = contact
        self._lines = lines
        self._failures = failures
        self._in_hand: Failure | None = None

    def began(self, in_hand: Failure, now: float) -> None:
        seconds = timing.EXCEPTION_IN_SHUTDOWN
        self._in_hand = replace(
            in_hand, kind=Kind.RAISED_BEFORE_SHUTDOWN, lasted=int(seconds), status=None
        )
        self.timer.start(now + seconds)

    def advance(self, now: float) -> None:
        if not self.timer.expire(now) or self._in_hand is None:
            return
        if self._contact.is_linked:
            self._contact.tell(messages.InShutdown(self._in_hand))
        else:
            self._lines.say(remarks.exception_in_shutdown(self._in_hand))
        self._failures.suspect(Suspect(self._in_hand.rank or 0, self._in_hand), now)


class HaltWait:
    """The wait for the programs to be compared after a halt. Until then the process stays."""

    def __init__(self, contact: Contact) -> None:
        self.timer = Timer()
        self._contact = contact
        self._has_had_result = False

    @property
    def is_waiting(self) -> bool:
        return self.timer.is_running and self._contact.is_linked

    def halted(self, now: float, *, is_own: bool) -> None:
        if is_own or not self._has_had_result:
            self.timer.start(now + timing.PROGRAMS)

    def result_came(self) -> None:
        self._has_had_result = True
        self.timer.cancel()
