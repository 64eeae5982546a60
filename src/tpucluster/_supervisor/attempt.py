"""One start of the command: how far its job's process has come, and what has become of it.

The job's process is the one that calls initialize() or starts the TPU backend. Under a shell it is
not the command itself, and either may outlive the other.
"""

import math
import signal
from dataclasses import dataclass, replace

from tpucluster._failure.account import Suspect
from tpucluster._failure.failure import EXITS, Failure, Kind, Phase, Who
from tpucluster._failure.policy import Policy
from tpucluster._failure.report import Report
from tpucluster._supervisor import actions, deaths, messages
from tpucluster._supervisor.certain_end import CertainEnd
from tpucluster._supervisor.deaths import Death
from tpucluster._supervisor.failures import AttemptFailures
from tpucluster._supervisor.messages import Stage
from tpucluster._supervisor.pod import PodContact, PodStage
from tpucluster._supervisor.stragglers import unseen
from tpucluster._watch.exit import channel
from tpucluster._watch.timers import Timer

_LOCATE_SECONDS = 0.5
_ERROR_SECONDS = 5.0  # A shell that ends within this of a Python's error has probably ended of it.
_MOST_ABSENCES = 16


@dataclass
class JobProcess:
    """See the module's docstring."""

    pid: int = 0  # 0 until one has arrived.
    is_alive: bool = False
    stage: Stage = Stage.STARTED
    port: int = 0  # The coordinator's, if it listens there.
    libtpu_logs: str = ""
    has_failed: bool = False  # It has said so.
    was_ended: bool = False  # For a variable's sake, by itself or by the supervisor.
    death: Death | None = None  # Known only if it was this supervisor's child by then.


class Attempt:
    """Turns what the command's processes and the hub say into ``actions``."""

    def __init__(
        self,
        number: int,
        command_pid: int,
        began: float,
        policy: Policy,
        pod: PodContact,
        todo: list[actions.Action],
    ) -> None:
        self.number = number
        self.command_pid = command_pid
        self.began = began
        self.policy = policy  # The supervisor's own, until a process says what is in force.
        self.process = JobProcess()
        self.failures = AttemptFailures(number, pod, todo)
        self.end = CertainEnd()
        self.death: Death | None = None  # The command's.
        self.is_over = False  # The command has ended, and there is no process to wait for.
        self.has_finished = False  # Its job has, and so cannot fail any more.
        self.was_killed = False  # The command was, by this supervisor.
        self.has_sent_own_sigterm = False  # To its group, as an exit trap does with `kill 0`.
        self.has_got_going: bool | None = None  # Only a watch can tell.
        self._pod = pod
        self._actions = todo
        self._importers: set[int] = set()  # Of JAX.
        self._last_error: tuple[int, Failure, float] | None = None  # Another Python's, and when.
        self._outside_signal = 0  # The last that asked for an end.
        self._has_process_got_it = False
        self._verdict = channel.Verdict()
        self._owes_verdict = False
        self._absences: list[str] = []
        self._location = Timer()
        self._no_hub = Timer()

    @property
    def next_due(self) -> float:
        end = math.inf if self.is_over else self.end.due
        return min(end, self.failures.next_due, self._location.due, self._no_hub.due)

    @property
    def outcome(self) -> Death | None:
        """The end that counts: the process's, if its shell went ahead of it on a signal."""
        return self.process.death or self.death

    @property
    def may_have_finished(self) -> bool:
        """Whether nothing on this host says that the job has failed, as after os._exit(0)."""
        death = self.death
        if death is None or death.status or death.has_crash_dump or death.was_memory_short:
            return False
        return not (self.process.has_failed or self.process.was_ended)

    def report(self, failure: Failure) -> Report:
        if failure.phase is Phase.BRING_UP and self._absences:
            notes = (text[0].upper() + text[1:] for text in self._absences if text)
            failure = replace(failure, notes=(*failure.notes, "Earlier:", *notes))
        known = self.failures.circumstances
        return Report.of(failure, self.policy, known.picture, known.last_computation)

    # The command's processes.

    def is_the_job(self, pid: int) -> bool:
        return pid == (self.process.pid if self.process.is_alive else self.command_pid)

    def process_said(self, pid: int, message: channel.Message, now: float) -> None:
        process = self.process
        failures = self.failures
        if process.is_alive and pid != process.pid:
            return  # It is a loader's child or a helper, and not the job.
        match message:
            case Policy():
                self.policy = message
            case channel.Watching():
                self.has_got_going = bool(self.has_got_going)
            case channel.GotGoing():
                self.has_got_going = True
            case channel.ImportedJax():
                self._importers.add(pid)
                self._last_error = None
            case channel.Located(location) if self._location.is_running:
                self._say_why_not_there(location, now)
            case channel.Arrived(_, patience, who, port, libtpu_logs=folder):
                self.process = JobProcess(pid, is_alive=True, port=port, libtpu_logs=folder)
                self.has_finished = False
                self._last_error = None
                self._reach(Stage.ARRIVED, "", who, patience)
                self._no_hub.start(now + patience / 1000)
            case channel.ToReport(failure):
                failures.process_would_report(failure)
            case channel.ProgramFailed(failure) if not self.is_the_job(pid):
                self._last_error = (pid, failure, now)
            case _ if self.is_the_job(pid):
                self._job_process_said(message, now)

    def process_closed(self, pid: int, now: float) -> None:
        process = self.process
        if self._last_error is not None and self._last_error[0] == pid:
            self._last_error = (*self._last_error[:2], now)
        if pid != process.pid or not process.is_alive:
            return
        process.is_alive = False
        if process.stage is Stage.LEFT and not (process.has_failed or self.failures.account.first):
            self.has_finished = True
            self.failures.has_finished()
            self._pod.tell(messages.Reached(Stage.STARTED))

    def signal_came(self, number: int, *, has_process_got_it: bool) -> None:
        """Somebody outside asks the command to end."""
        self._outside_signal = number
        self._has_process_got_it |= has_process_got_it
        self.end.may_be_saving |= number == signal.SIGTERM

    def child_ended(self, pid: int, death: Death, now: float, *, is_init: bool = False) -> None:
        """``is_init`` says that every process of the container ends with the supervisor."""
        process = self.process
        if pid == process.pid:
            self.process_closed(pid, now)
            process.death = death
            if self.has_finished and death.status:
                self.failures.has_left()  # It had only left its job, and has failed since.
        if pid != self.command_pid:
            return
        self.death = death
        self._no_hub.cancel()
        must_stay = self._has_process_got_it or self.policy.may_end or is_init
        if not process.is_alive:
            self._judge(death, now)
            self.is_over = True
        elif (death.status or self._outside_signal) and must_stay:
            # A shell dies of a signal at once. Its Python may save, or work on.
            number = 0 if self._has_process_got_it else self._outside_signal
            self._actions.append(actions.AwaitProcess(process.pid, number))
        else:
            self.is_over = True  # The command has left it running, as it would without us.

    def process_has_gone(self, now: float) -> None:
        """The wait of AwaitProcess is over."""
        self.process_closed(self.process.pid, now)
        self.process.death = self.process.death or Death(0)
        self._judge(self.process.death, now)
        self.is_over = True

    # The hub and the time.

    def hub_said(self, message: messages.Message, now: float) -> None:
        match message:
            case messages.WhyNotThere() if self.death is None:
                self._location.start(now + _LOCATE_SECONDS * bool(self._importers))
                self._actions.append(actions.AskWhere())
            case messages.Absence():
                self._say_absence(message)
            case messages.Probe():
                self._pod.probed_at = now
                pid = self.process.pid if self.process.is_alive else 0
                self._actions.append(actions.AnswerProbe(pid))
            case _:
                self.failures.hub_said(message, now)

    def advance(self, now: float) -> None:
        failures = self.failures
        failures.advance(now)
        account = failures.account.failures
        # In the roll call, a process hears of another's failed bring-up, and raises.
        is_bring_up = any(each.kind is Kind.BRING_UP for each in account)
        may_end_itself = self.process.stage is Stage.JOINED or failures.has_told or is_bring_up
        self.end.follow(account, self.policy, now, may_end_itself=may_end_itself)
        verdict = channel.Verdict(account, self.end.may_be_saving)
        is_news = bool(account) and verdict != self._verdict
        if is_news or (self._owes_verdict and not failures.is_waiting):
            self._verdict = verdict
            self._owes_verdict = False
            self._actions.append(actions.TellWatch(verdict))
        if self._location.expire(now):
            self._say_why_not_there("", now)
        if self._no_hub.expire(now):
            self._say_if_no_hub()
        if now >= self.end.due and not self.is_over:
            self._end_job()

    def _job_process_said(self, message: channel.Message, now: float) -> None:
        failures = self.failures
        match message:
            case channel.Joined(job, _, who):
                self._reach(Stage.JOINED, job, who)
                self._absences.clear()
            case channel.Left():
                self.process.stage = Stage.LEFT
                failures.has_left()
                self._pod.tell(messages.Reached(Stage.LEFT, messages.AFTER_ITS_JOB))
            case channel.Circumstances():
                failures.circumstances = message
            case Suspect():
                failures.suspects.take(message, now)
            case channel.Learned(failure) | channel.ProgramFailed(failure) if (
                failure.kind in EXITS and self.end.is_near(now)
            ):
                # It only answers the SIGTERM with which the job is ended.
                self._owes_verdict = True
            case channel.Learned(failure):
                self._owes_verdict = True
                failures.tell(failure, now)
            case channel.ProgramFailed(failure):
                self.process.has_failed = True
                self._tell_of_own(failure, now)
            case channel.IsEnding():
                self.process.was_ended = True
                self.end.has_begun_by_itself(now)

    def _reach(self, stage: Stage, job: str, who: Who | None, patience: int = 0) -> None:
        worker = self._pod.worker
        if who is not None and worker is not None:
            who = replace(who, host=worker.host)
        self.process.stage = stage
        self._pod.tell(messages.Reached(stage, job, patience, who))
        self.failures.is_in(job, who)

    def _judge(self, death: Death, now: float) -> None:
        """Tell of the best that is known of why the command has ended, if that is a failure."""
        process = self.process
        is_own_doing = self.has_sent_own_sigterm and death.status == 128 + signal.SIGTERM
        if is_own_doing:
            death = Death(0)
        is_explained = process.has_failed and death.fatal_signal in (0, signal.SIGINT)
        if self.was_killed or process.was_ended or is_explained:
            return
        _, error, error_at = self._last_error or (0, None, -math.inf)
        if death.fatal_signal:
            self._tell_of_own(deaths.of_signal(death), now)
        elif error and error.status == death.status and now < error_at + _ERROR_SECONDS:
            self._tell_of_own(error, now)
        elif death.status:
            self._tell_of_status(death.status, now)
        elif process.stage is Stage.JOINED:
            # Status 0 is no failure, if it is the process's own and nobody has cut the job short.
            is_finish = process.death is not None and not self._outside_signal
            self._tell_of_own(deaths.vanished(0 if is_finish else None), now)

    def _tell_of_status(self, status: int, now: float) -> None:
        """A bare status adds nothing to another host's failure, or to a preemption."""
        if self.failures.was_said_to_be_preempted:
            return
        first = self.failures.account.first
        who = self.failures.who
        if first is None or (first.who and who and first.who.name == who.name):
            self._tell_of_own(deaths.of_status(status), now)

    def _tell_of_own(self, failure: Failure, now: float) -> None:
        has_begun = self.process.stage in (Stage.JOINED, Stage.LEFT)
        is_early = not has_begun and failure.phase is Phase.RUNNING
        asks_for_retry = failure.status is not None and failure.status == self.policy.retry_status
        failure = replace(
            failure,
            phase=Phase.BRING_UP if is_early else failure.phase,
            retryable=failure.retryable or asks_for_retry,
        )
        self.failures.tell(failure, now)

    def _end_job(self) -> None:
        """End the job's process, or the command if that has yet to start one."""
        self.end.carried_out()
        process = self.process
        if process.pid and not process.is_alive:
            return  # It has ended by itself, and its shell may have more to do.
        process.was_ended = True
        self.was_killed = process.pid in (0, self.command_pid)
        self.failures.log_the_rest()
        text = (
            "the job has failed and this process has not ended, so it gets SIGTERM, then SIGKILL."
        )
        pids = [process.pid] if process.pid else [self.command_pid, *self._importers]
        self._actions += [actions.Say(text, {"kind": "ending"}), actions.End(pids)]

    def _say_why_not_there(self, location: str, now: float) -> None:
        self._location.cancel()
        seconds = int(now - self.began)
        self._pod.tell(messages.NotThereYet(seconds, bool(self._importers), location))

    def _say_if_no_hub(self) -> None:
        names = self._pod.names
        is_waiting = self.process.stage is Stage.ARRIVED
        if is_waiting and self._pod.stage is PodStage.LOOKING and names is not None:
            self._say_absence(unseen([0], names))

    def _say_absence(self, absence: messages.Absence) -> None:
        if self.process.stage is not Stage.JOINED and len(self._absences) < _MOST_ABSENCES:
            self._absences.append(absence.text)
            fields = {"kind": "not-arrived", "ranks": list(absence.ranks)}
            self._actions.append(actions.Say(absence.text, fields))
