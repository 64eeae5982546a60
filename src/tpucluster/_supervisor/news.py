"""Logging each cause once, unless the command's own watch has said the same."""

from tpucluster._failure import report
from tpucluster._supervisor import causes
from tpucluster._supervisor.actions import Action, Say
from tpucluster._supervisor.attempt import Attempt
from tpucluster._supervisor.messages import Cause, Fate, Stage
from tpucluster._supervisor.pod import PodContact
from tpucluster._watch.timers import Timer

_WATCH_SECONDS = 0.5  # For the command's watch to speak first.
_OF_SIGNALS = (Fate.KILLED, Fate.CRASHED, Fate.ABORTED)


class News:
    """The causes of one attempt, on their way to the log."""

    def __init__(self, attempt: Attempt, pod: PodContact) -> None:
        self.timer = Timer()
        self._attempt = attempt
        self._pod = pod
        self._dealt_with: list[Cause] = []

    def cause_came(self, cause: Cause, now: float) -> None:
        process = self._attempt.process
        watch_may_say_it = cause.is_whole and process.is_alive and process.stage is Stage.JOINED
        self.timer.start(now + (_WATCH_SECONDS if watch_may_say_it else 0))

    def take_lines(self, *, is_about_to_kill: bool = False) -> list[Action]:
        """The lines for the causes so far."""
        self.timer.cancel()
        lines: list[Action] = []
        for cause in self._attempt.causes:
            # The roll call speaks of a failed bring-up itself, to whoever is waiting in it.
            may_be_said = cause.is_whole and cause.phase == report.BRING_UP
            if cause not in self._dealt_with and (is_about_to_kill or not may_be_said):
                self._dealt_with.append(cause)
                lines += [] if self._is_known(cause) else [self._line(cause)]
        return lines

    def _is_known(self, cause: Cause) -> bool:
        first = self._attempt.process.first_failure
        if first is not None and (cause.is_whole or cause.error == first.error):
            return True
        if self._pod.names is not None:
            return False
        # Off a pod, only a death says more than the command's own output and status.
        return (
            cause.fate not in _OF_SIGNALS or (cause.status or 0) - 128 not in causes.FATAL_SIGNALS
        )

    def _line(self, cause: Cause) -> Say:
        first = self._attempt.failure(self._pod.names)
        text = causes.sentence(cause, self._pod.names)
        is_first = first is not None and first.message.startswith(text)
        ending = cause.fix if is_first else "It came after the first failure."
        fields = {"error": cause.error, "retryable": cause.retryable, "ranks": [cause.rank]}
        return Say(f"{text} {ending}".rstrip(), "failure", fields)
