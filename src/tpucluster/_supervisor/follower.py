"""Following one attempt while its command runs: its facts, its causes and its certain end."""

import math
import signal
from dataclasses import replace

from tpucluster._failure import report
from tpucluster._supervisor import causes, messages
from tpucluster._supervisor.actions import Action, AskWhere, Kill, Say
from tpucluster._supervisor.attempt import Attempt, JobProcess
from tpucluster._supervisor.causes import Death
from tpucluster._supervisor.hub import unseen
from tpucluster._supervisor.messages import Cause, Fate, Stage
from tpucluster._supervisor.news import News
from tpucluster._supervisor.pod import PodContact, PodStage
from tpucluster._supervisor.restarts import Policy
from tpucluster._watch.exit import channel
from tpucluster._watch.timers import Timer

KILL_GRACE = 5.0  # For a process to begin to end by itself.
ENDING_GRACE = 45.0  # For one that has begun: to print, to flush and to wait for its peers.
ECHO = 0.7  # For the hub to give a cause its place.

_LOCATE_SECONDS = 0.5
_STALLED = "Stalled"


class CertainEnd:
    """When the command gets SIGKILL, if it has not ended by then."""

    def __init__(self) -> None:
        self._due = math.inf
        self._not_before = 0.0

    @property
    def due(self) -> float:
        return max(self._due, self._not_before)

    def plan(self, due: float) -> None:
        self._due = min(self._due, due)

    def put_off(self, until: float) -> None:
        self._not_before = until

    def cancel(self) -> None:
        self._due = math.inf


class Follower:
    """Turns what one attempt's processes and the hub say into ``actions``."""

    def __init__(
        self, attempt: Attempt, policy: Policy, pod: PodContact, actions: list[Action]
    ) -> None:
        self.attempt = attempt
        self.has_imported_jax = False
        self._policy = policy
        self._pod = pod
        self._actions = actions
        self._news = News(attempt, pod)
        self._end = CertainEnd()
        self._echo = Timer()
        self._location = Timer()
        self._no_hub = Timer()

    @property
    def next_due(self) -> float:
        timers = (self._news.timer, self._echo, self._location, self._no_hub)
        return min(self._end.due, *(timer.due for timer in timers))

    def process_said(self, pid: int, message: channel.Message, now: float) -> None:
        attempt = self.attempt
        process = attempt.process
        if process.is_alive and pid != process.pid:
            return  # It is a loader's child or a helper, and not the job.
        is_the_job = pid in (process.pid, attempt.command_pid)
        match message:
            case channel.ImportedJax():
                self.has_imported_jax = True
            case channel.Located(location) if self._location.is_running:
                self._say_why_not_there(location, now)
            case channel.Arrived(patience=patience):
                attempt.process = JobProcess(pid, is_alive=True)
                self._reach(Stage.ARRIVED, "", now, patience)
                self._no_hub.start(now + patience / 1000)
            case channel.Joined(job, port=port) if is_the_job:
                process.port = port
                self._reach(Stage.JOINED, job, now)
            case channel.Left() if is_the_job:
                self._reach(Stage.LEFT, process.token, now)
            case channel.FirstFailure(failure) if is_the_job:
                process.first_failure = failure
                self._take_causes(now)
            case channel.ProgramFailed(ending):
                attempt.last_error = ending
                if is_the_job:
                    self._tell_of_error(now)
            case channel.WillEnd(milliseconds) if is_the_job:
                self._end.plan(now + milliseconds / 1000 + KILL_GRACE)
                self._tell_of_error(now)
            case channel.IsEnding() if is_the_job:
                self._end.put_off(now + ENDING_GRACE)

    def process_closed(self, pid: int, now: float) -> None:
        process = self.attempt.process
        if pid != process.pid:
            return
        process.is_alive = False
        if process.stage is Stage.LEFT and process.first_failure is None:
            self.attempt.process = JobProcess()  # A shell may go on to its next step.
            self._reach(Stage.STARTED, "", now)

    def hub_said(self, message: messages.Message, now: float) -> None:
        attempt = self.attempt
        match message:
            case Cause() if message.attempt == attempt.number:
                attempt.heard.append(message)
                self._take_causes(now)
            case messages.WhyNotThere() if attempt.death is None:
                self._location.start(now + _LOCATE_SECONDS * self.has_imported_jax)
                self._actions.append(AskWhere())
            case messages.Absence():
                self._say_absence(message)

    def command_ended(self, death: Death, now: float) -> None:
        attempt = self.attempt
        attempt.death = death
        self._end.cancel()
        self._no_hub.cancel()
        if attempt.was_killed:
            return
        # A shell shows its last command's death as 128 plus the signal.
        is_shells = death.status - 128 in causes.FATAL_SIGNALS and attempt.last_error is None
        number = death.signal or (death.status - 128 if is_shells else 0)
        is_explained = bool(attempt.told or attempt.causes or attempt.process.first_failure)
        if number and not (is_explained and number in (signal.SIGABRT, signal.SIGINT)):
            self._tell(causes.of_signal(death, number), now)
        elif death.status or attempt.process.stage is Stage.JOINED:
            self._tell_of_error(now)

    def advance(self, now: float) -> None:
        if self._echo.expire(now) or (self._echo.is_running and self._pod.stage is PodStage.ALONE):
            self.stop_waiting_for_hub(now)
        if self._news.timer.expire(now):
            self._actions += self._news.take_lines()
        if self._location.expire(now):
            self._say_why_not_there("", now)
        if self._no_hub.expire(now):
            self._say_if_no_hub()
        if now >= self._end.due:
            self._kill()

    def stop_waiting_for_hub(self, now: float) -> None:
        """Take this supervisor's own causes as they are, and log what is known."""
        self._echo.cancel()
        for cause in self.attempt.told:
            if not self.attempt.causes or cause.fate in (Fate.KILLED, Fate.CRASHED):
                self._take(replace(cause, rank=self._pod.rank), now)
        self._actions += self._news.take_lines()

    def _reach(self, stage: Stage, token: str, now: float, patience: int = 0) -> None:
        attempt = self.attempt
        attempt.process.stage = stage
        attempt.process.token = token
        self._pod.tell(messages.Reached(stage, token if stage is not Stage.LEFT else "-", patience))
        if stage is Stage.JOINED and token:
            self._forget_other_jobs(token)
        self._take_causes(now)

    def _forget_other_jobs(self, token: str) -> None:
        """The command has got into a job, so what failed outside that has not stopped it."""
        attempt = self.attempt
        attempt.causes[:] = [cause for cause in attempt.causes if cause.job == token]
        attempt.heard[:] = [cause for cause in attempt.heard if cause.job]
        attempt.told.clear()
        attempt.absences.clear()
        attempt.last_error = None
        if not attempt.causes:
            self._end = CertainEnd()

    def _tell_of_error(self, now: float) -> None:
        """Tell the best that is known of why the command fails, unless that is known already."""
        attempt = self.attempt
        if attempt.told:
            return
        if attempt.process.first_failure is not None:
            self._tell(causes.of_report(attempt.process.first_failure), now)
        elif attempt.last_error is not None:
            self._tell(causes.of_ending(attempt.last_error), now)
        elif attempt.death is not None and not attempt.causes:
            is_retry_status = attempt.death.status == self._policy.retry_status
            self._tell(causes.of_status(attempt.death.status, is_retry_status=is_retry_status), now)

    def _tell(self, cause: Cause, now: float) -> None:
        attempt = self.attempt
        process = attempt.process
        has_begun = process.stage in (Stage.JOINED, Stage.LEFT)
        cause = replace(
            cause,
            attempt=attempt.number,
            job=process.token,
            phase=cause.phase or (report.RUNNING if has_begun else report.BRING_UP),
            retryable=cause.retryable or (cause.status or 0) == self._policy.retry_status,
        )
        attempt.told.append(cause)
        self._pod.tell(cause)
        self._echo.start(now + ECHO)

    def _take_causes(self, now: float) -> None:
        for cause in self.attempt.heard:
            is_own = cause.rank == self._pod.rank and bool(self.attempt.told)
            if is_own or self.attempt.concerns_us(cause):
                self._take(cause, now)

    def _take(self, cause: Cause, now: float) -> None:
        attempt = self.attempt
        if any((each.rank, each.text) == (cause.rank, cause.text) for each in attempt.causes):
            return
        attempt.causes.append(cause)
        self._news.cause_came(cause, now)
        grace = self._policy.exit_after
        if cause.error == _STALLED and self._policy.stall_exit is not None:
            grace = 0
        if grace is not None and attempt.death is None:
            may_end_itself = cause.is_whole or attempt.process.stage is Stage.JOINED or attempt.told
            self._end.plan(now + grace + (KILL_GRACE if may_end_itself else 0))

    def _kill(self) -> None:
        self._end = CertainEnd()
        process = self.attempt.process
        if process.pid and not process.is_alive:
            return  # It has ended by itself, and its shell may have more to do.
        self.attempt.was_killed = True
        self._actions += self._news.take_lines(is_about_to_kill=True)
        text = "the job has failed and this process has not ended, so it is killed."
        self._actions += [Say(text, "ending"), Kill(process.pid)]

    def _say_why_not_there(self, location: str, now: float) -> None:
        self._location.cancel()
        seconds = int(now - self.attempt.began)
        self._pod.tell(messages.NotThereYet(seconds, self.has_imported_jax, location))

    def _say_if_no_hub(self) -> None:
        names = self._pod.names
        is_waiting = self.attempt.process.stage is Stage.ARRIVED
        if is_waiting and self._pod.stage is PodStage.LOOKING and names is not None:
            self._say_absence(unseen([0], names))

    def _say_absence(self, absence: messages.Absence) -> None:
        if self.attempt.process.stage is not Stage.JOINED and len(self.attempt.absences) < 16:
            self.attempt.absences.append(absence.text)
            self._actions.append(Say(absence.text, "not-arrived", {"ranks": list(absence.ranks)}))
