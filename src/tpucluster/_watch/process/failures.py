"""What this process knows of the job's failures, and how it tells of them.

Without a supervisor it logs each failure as it learns of it. With one, it passes each on, and the
supervisors agree on one account, which they log. That comes back as a verdict, and takes the place
of the process's own. If none comes, the process speaks for itself again.
"""

from collections.abc import Hashable
from dataclasses import replace

from tpucluster._bringup.rollcall.naming import RankNames
from tpucluster._compare import wording as comparison
from tpucluster._compare.messages import Compared
from tpucluster._failure import wording
from tpucluster._failure.account import Account, Suspect, Suspects
from tpucluster._failure.failure import FAILED_STARTS, STALLS, Failure, Kind, Order, Who
from tpucluster._watch import timing
from tpucluster._watch.exit import channel
from tpucluster._watch.messages import Picture, Remark
from tpucluster._watch.process.log_lines import Line, LogLines
from tpucluster._watch.programs.messages import ProgramsCompared
from tpucluster._watch.timers import Timer
from tpucluster._watch.wording import failures, remarks


class KnownFailures:
    """See the module's docstring. The loop sends the supervisor what it finds in ``outbox``."""

    def __init__(self, lines: LogLines, names: RankNames, *, is_supervised: bool) -> None:
        self.names = names
        self.sigterm_time = ""
        self.compared: Compared | None = None  # The last comparison of the hosts.
        self.picture: Picture | None = None  # Of a job that stood still before its first failure.
        self.stood_still: Remark | None = None  # The same, as a line.
        self.outbox: list[channel.Message] = []
        self.verdict = channel.Verdict() if is_supervised else None
        self.verdict_timer = Timer()
        self._lines = lines
        self._account = Account()
        self._suspects = Suspects()
        self._logged: set[Hashable] = set()
        self._alike: Remark | None = None
        self._programs = ProgramsCompared()
        self._kept: tuple[Picture, float] | None = None  # With the time at which it was taken.

    @property
    def first(self) -> Failure | None:
        """The job's first failure, with all that this process knows of it."""
        first = self._account.first
        if self.verdict is not None and self.verdict.failures:
            first = self.verdict.failures[0]
        elif first is None or self._is_left_to_supervisor(first):
            return None
        if self._programs.finding and (self._programs.is_after_halt or first.kind in STALLS):
            first = first.with_notes(failures.as_note(self._programs.text))
        was_still = first.order is Order.FIRST_TO_GO and self.picture is not None
        odd = self.picture.ranks if self.picture and was_still else ()
        alike = self._alike
        if not odd and alike is None:
            return first
        culprit = {first.who.rank: first.who.host} if first.who else {}
        ranks = tuple(dict.fromkeys([*odd, *culprit, *(alike.ranks if alike else ())]))
        hosts = filter(None, (culprit.get(rank) or self.names.host(rank) for rank in ranks))
        first = replace(first, ranks=ranks, hosts=tuple(dict.fromkeys(hosts)))
        return first.with_notes(failures.as_note(alike.text)) if alike else first

    @property
    def has_learned_any(self) -> bool:
        return self._account.first is not None

    def keep_picture(self, picture: Picture | None, now: float) -> None:
        """It is logged only if the job dies."""
        self._kept = (picture, now) if picture else None

    def suspect(self, suspect: Suspect, now: float, lasts: float | None = None) -> None:
        if lasts is not None:
            self._suspects.take(suspect, now, lasts)
            return
        self._suspects.take(suspect, now)
        if self.verdict is not None:
            self.outbox.append(suspect)  # JAX's abort would leave no time to say it then.

    def learn(self, failure: Failure, now: float) -> None:
        """Take a failure, behind all that are settled."""
        is_first = not self._account.is_settled
        for each in self._suspects.with_cause(failure, now) if is_first else [failure]:
            is_first = not self._account.is_settled
            news = self._account.add(self._as_first(each, now) if is_first else each)
            if news is not None:
                self._tell(news, now)

    def settle(self) -> None:
        """Take what is known as first, since no coordinator will put anything before it."""
        if self._account.first is not None:
            self._account.add(replace(self._account.first, order=Order.UNKNOWN))

    def withdraw_backend_failure(self, rank: int) -> None:
        """Forget it. The coordinator then tells of the other failures again, if there are any."""
        failure = Failure(Kind.BACKEND, Who(rank, self.names.title(rank)))
        if self._account.withdraw(failure):
            self._alike = None
            self._logged.discard(failure.identity)
            self._lines.say(remarks.backend_started(rank, self.names))

    def count_alike(self, remark: Remark) -> None:
        self._alike = remark

    def take_programs(self, result: ProgramsCompared) -> None:
        if result.finding and result.finding != self._programs.finding:
            self._lines.say(remarks.programs(result))
        self._programs = result

    def take_verdict(self, verdict: channel.Verdict) -> None:
        self.verdict = verdict
        self.verdict_timer.cancel()
        for failure in verdict.failures:
            self._log(failure, is_first=failure is verdict.failures[0], is_shown=True)

    def speak_for_itself(self) -> None:
        """The supervisor has gone, does not answer, or follows another process."""
        self.verdict = None
        self.verdict_timer.cancel()
        for failure in self._account.failures:
            self._log(failure, is_first=failure is self._account.first)

    def _is_left_to_supervisor(self, failure: Failure) -> bool:
        return self.verdict is not None and failure.kind not in FAILED_STARTS

    def _as_first(self, failure: Failure, now: float) -> Failure:
        """The failure with what is known of the time before it."""
        if self.sigterm_time:
            failure = failure.with_notes(failures.sigterm_note(self.sigterm_time))
        if self.compared and (failure.says_programs_differ or failure.kind in STALLS):
            failure = failure.with_notes(comparison.reminder(self.compared))
        if self._kept is None:
            return failure
        self.picture, taken_at = self._kept
        self._kept = None
        if failure.kind not in STALLS:  # Those have had their remark.
            self.stood_still = remarks.stood_still(self.picture, now - taken_at)
        # As when the TPU runtime gives up on a hang, and aborts a process that did no wrong.
        may_be_innocent = failure.retryable and not failure.lasted
        is_placed = failure.order in (Order.LIKELY_CAUSE, Order.UNHEARD)
        is_first_to_go = may_be_innocent and not is_placed
        return replace(failure, order=Order.FIRST_TO_GO) if is_first_to_go else failure

    def _tell(self, failure: Failure, now: float) -> None:
        if self._is_left_to_supervisor(failure):
            self.outbox.append(channel.Learned(failure))
            self.verdict_timer.start(now + timing.VERDICT)
        else:
            self._log(failure, is_first=failure is self._account.first)

    def _log(self, failure: Failure, *, is_first: bool, is_shown: bool = False) -> None:
        if failure.identity in self._logged:
            return
        self._logged.add(failure.identity)
        text, fields = wording.line(failure, is_first=is_first)
        self._lines.unlogged.append(Line(text, fields, is_shown))
        if is_first and self.stood_still is not None:
            self._lines.say(self.stood_still, is_shown=is_shown)
            self.stood_still = None
