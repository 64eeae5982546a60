"""One supervisor, as a state machine without I/O.

    RUNNING --the command ends--> SETTLING --the cause is known and passed on--> CLEANING
       ^                              |                                             |
       |                              `--nothing failed, or nothing is to be ended--+--> DONE
       |                                                                            |     ^
       `--every host is ready-- READY <--its pause is over-- PAUSING <--a restart---'     |
                                  `--an objection, or no word in time---------------------'

While the command runs, a ``Follower`` gathers the attempt's facts. After each call the loop carries
out ``actions``, and sends ``pod.outbox`` if the supervisors have met.
"""

import enum
import math
import signal
from dataclasses import replace

from tpucluster._base.text import duration
from tpucluster._bringup.rollcall.naming import RankNames
from tpucluster._failure import report
from tpucluster._failure.report import Report
from tpucluster._supervisor import actions, causes, messages
from tpucluster._supervisor.attempt import Attempt
from tpucluster._supervisor.causes import Death
from tpucluster._supervisor.follower import ECHO, Follower
from tpucluster._supervisor.messages import Fate, Stage
from tpucluster._supervisor.pod import PodContact, PodStage
from tpucluster._supervisor.restarts import OBJECTIONS, Policy, Restarts
from tpucluster._watch.exit import channel
from tpucluster._watch.timers import Timer

LINGER = 10.0  # After an early failure, for the other hosts to come and hear of it.
EARLY = 30.0  # After this long, a supervisor that has not come is not waited for.
AGREEMENT = 180.0  # For every host to be ready, beyond TPUCLUSTER_EXIT_AFTER.

_LAUNCH_SPREAD = 1.0
_NEWER_LAUNCH = "it has given way to a newer launch"


class Phase(str, enum.Enum):
    """See the module's docstring."""

    RUNNING = "running"
    SETTLING = "settling"
    CLEANING = "cleaning"
    PAUSING = "pausing"
    READY = "ready"
    DONE = "done"


class SupervisorMachine:
    """See the module's docstring."""

    def __init__(self, policy: Policy, command_pid: int, born: float) -> None:
        self.phase = Phase.RUNNING
        self.actions: list[actions.Action] = []
        self.pod = PodContact()
        self.restarts = Restarts(policy)
        self._policy = policy
        self._born = born
        self._follower = Follower(Attempt(0, command_pid, born), policy, self.pod, self.actions)
        self._timer = Timer()  # For the end of the phase.
        self._ended_at = math.inf  # When the command did.
        self._written: tuple[Report | None, Report | None] = (None, None)  # Ours and the command's.
        self._report_path = ""

    @property
    def attempt(self) -> Attempt:
        return self._follower.attempt

    @property
    def next_due(self) -> float:
        return min(self._timer.due, self._follower.next_due)

    # The command.

    def process_said(self, pid: int, message: channel.Message, now: float) -> None:
        if self.phase is not Phase.RUNNING:
            return
        self._follower.process_said(pid, message, now)
        if pid != self.attempt.process.pid:
            return
        match message:
            case channel.Arrived(processes, _, report_path):
                self._report_path = report_path
                self._leave_if_other_cluster(processes)
            case channel.Joined(_, processes):
                self._leave_if_other_cluster(processes)
            case channel.GaveWay():
                self._give_way()
            case channel.GotSigterm():
                self.restarts.had_sigterm = True
                self._object("a process of the job has got SIGTERM")

    def process_closed(self, pid: int, now: float) -> None:
        if self.phase is Phase.RUNNING:
            self._follower.process_closed(pid, now)

    def command_ended(self, death: Death, now: float) -> None:
        self.phase = Phase.SETTLING
        self._ended_at = now
        if death.signal in OBJECTIONS:
            self._object(f"the command has died of {signal.Signals(death.signal).name}")
        self._follower.command_ended(death, now)

    def signal_came(self, number: int) -> None:
        if number == signal.SIGTERM:
            self.restarts.had_sigterm = True
            self.pod.tell(messages.HadSigterm(self.pod.rank))
        if number in OBJECTIONS:
            self._object(OBJECTIONS[signal.Signals(number)])

    def cleaned_up(self, now: float) -> None:
        if self._obstacle():
            self._finish()
            return
        self.phase = Phase.PAUSING
        self._timer.start(now + self.restarts.pause_after(self._ended_at - self.attempt.began))

    def restarted(self, number: int, command_pid: int, now: float) -> None:
        self.phase = Phase.RUNNING
        attempt = Attempt(number, command_pid, now)
        self._follower = Follower(attempt, self._policy, self.pod, self.actions)

    def could_not_restart(self, reason: str) -> None:
        self.restarts.earlier.pop()
        self._object(f"the command cannot be started: {reason}")
        self._finish()

    # The pod.

    def placed(self, names: RankNames | None, rank: int = 0) -> None:
        """This host's place is known. ``names`` is None off a pod."""
        if self.pod.stage is PodStage.LOOKING:
            self.pod.names = names
            self.pod.rank = rank
        if names is None:
            self.pod.stage = PodStage.ALONE

    def met(self, admitted: messages.Admitted | None, now: float) -> None:
        """``admitted`` is None if no hub was found in time."""
        if self.pod.stage is PodStage.LOOKING:
            self.pod.stage = PodStage.MET if admitted else PodStage.ALONE
            self.pod.hub_born = now - (admitted.age if admitted else 0) / 1000

    def newer_launch_started(self, started: float) -> None:
        if started > self._born and self.attempt.process.stage in (Stage.STARTED, Stage.ARRIVED):
            self._give_way()

    def hub_said(self, message: messages.Message, now: float) -> None:
        names = self.pod.names
        if self.pod.stage is not PodStage.MET or names is None:
            return
        match message:
            case messages.Cause(rank=rank) if rank >= names.count:
                return
            case messages.Complete():
                self.pod.is_complete = True
            case messages.HadSigterm(rank):
                self.restarts.had_sigterm = True
                self.pod.hub_had_sigterm |= rank == 0
            case messages.NoRestart(reason):
                self.restarts.pods_objection = self.restarts.pods_objection or reason
            case messages.Restart(number) if self.phase is Phase.READY:
                self._start_again(number)
            case messages.Farewell(is_superseded=True) if self._may_be_of_newer_launch():
                self.pod.look_again()
                self.restarts.pods_objection = ""
                self.actions.append(actions.DialAgain())
            case messages.Farewell():
                self._lose_hub(f"the command on {names.label(0)} has ended for good")
            case _:
                self._follower.hub_said(message, now)

    def hub_closed(self, now: float, *, timed_out: bool = False) -> None:
        if self.pod.stage is not PodStage.MET or self.pod.names is None:
            return
        self._lose_hub(f"the supervisor of {self.pod.names.label(0)} is lost")
        if self.pod.rank != 0 and not timed_out:
            cause = causes.of_lost_host(0, had_sigterm=self.pod.hub_had_sigterm)
            cause = replace(cause, attempt=self.attempt.number, job=self.attempt.process.token)
            self._follower.hub_said(cause, now)

    def advance(self, now: float) -> None:
        self._follower.advance(now)
        if self.phase is Phase.SETTLING:
            self._timer.cancel()
            self._timer.start(self._settled_at())
        has_expired = self._timer.expire(now)
        if self.phase is Phase.SETTLING and has_expired:
            self._decide(now)
        elif self.phase in (Phase.PAUSING, Phase.READY) and self._obstacle():
            self._finish()
        elif self.phase is Phase.PAUSING and has_expired:
            self._be_ready(now)
        elif self.phase is Phase.READY and has_expired:
            self._object("the other hosts were not ready in time")
            self._finish()
        if self.phase in (Phase.RUNNING, Phase.SETTLING):
            self._write_report(self._failure() if self.attempt.causes else None)

    @property
    def _agreement_seconds(self) -> float:
        return AGREEMENT + (self._policy.exit_after or 0)

    def _failure(self) -> Report | None:
        return self.attempt.failure(self.pod.names)

    def _obstacle(self) -> str:
        failure = self._failure()
        return (
            self.restarts.obstacle(failure, self.attempt.number) if failure else "it has finished"
        )

    def _object(self, reason: str) -> None:
        if not self.restarts.own_objection:
            self.restarts.own_objection = reason
            self.pod.tell(messages.NoRestart(reason))

    def _give_way(self) -> None:
        self._leave_pod(is_superseded=True)
        self._object(_NEWER_LAUNCH)

    def _leave_if_other_cluster(self, processes: int) -> None:
        """The script has given initialize() a cluster that is not the pod."""
        if processes and self.pod.names is not None and processes != self.pod.names.count:
            self._leave_pod(is_superseded=False)
            self.restarts.pods_objection = ""

    def _leave_pod(self, *, is_superseded: bool) -> None:
        if self.pod.stage is PodStage.MET:
            self.pod.tell(messages.Farewell(is_superseded))
        self.actions.append(actions.LeavePod(is_superseded))
        self.pod.stage = PodStage.ALONE

    def _lose_hub(self, reason: str) -> None:
        self.pod.stage = PodStage.ALONE
        self.restarts.pods_objection = self.restarts.pods_objection or reason

    def _may_be_of_newer_launch(self) -> bool:
        attempt = self.attempt
        is_fresh = self.phase is Phase.RUNNING and not (attempt.number or attempt.told)
        return is_fresh and self._born > self.pod.hub_born + _LAUNCH_SPREAD

    def _settled_at(self) -> float:
        """When the command's end has been passed on, and its cause has had time to come back."""
        attempt = self.attempt
        if self.pod.stage is PodStage.ALONE or not (attempt.told or attempt.causes):
            return self._ended_at
        if self.pod.may_yet_be_dialled and not self.restarts.own_objection:
            linger = min(self._ended_at + LINGER, self._born + EARLY)
            return max(linger, self._ended_at + ECHO)
        is_known = attempt.heard and attempt.causes and not attempt.is_loss_unexplained
        return self._ended_at if is_known else self._ended_at + 2 * ECHO

    def _decide(self, now: float) -> None:
        self._follower.stop_waiting_for_hub(now)
        if self._is_preempted_exit():
            self._finish_preempted()
        elif self._failure() is None or not (self._policy.may_end or self.attempt.was_killed):
            self._finish()
        else:
            self.phase = Phase.CLEANING
            self._write_report(self._failure())
            port = None if self._obstacle() else self.attempt.process.port
            self.actions.append(actions.CleanUp(port, 2 * self._agreement_seconds))

    def _be_ready(self, now: float) -> None:
        self.phase = Phase.READY
        self._timer.start(now + self._agreement_seconds)
        if self.pod.stage is PodStage.MET:
            self.pod.tell(messages.Ready(self.attempt.number))
            return
        self._leave_pod(is_superseded=False)  # A hub that came now would be an attempt behind.
        self._start_again(self.attempt.number + 1)

    def _start_again(self, number: int) -> None:
        failure = self._failure()
        if failure is None or self._obstacle():
            return
        self.phase = Phase.CLEANING  # Until the command has started.
        self._timer.cancel()
        self.restarts.earlier.append(failure.as_record())
        self._written = (None, None)
        lasted = duration(self._ended_at - self.attempt.began)
        text = (
            f"starting the command again, as restart {number} of at most "
            f"{self._policy.max_restarts}. The last attempt failed after {lasted}."
        )
        self.actions.append(actions.WriteReport(None, self._report_path))
        self.actions += [actions.Say(text, "restart"), actions.StartAgain(number)]

    def _is_preempted_exit(self) -> bool:
        """Whether the command has exited after a SIGTERM, with no error but its own status."""
        death = self.attempt.death
        first = self.attempt.causes[0] if self.attempt.causes else None
        is_exit = first is None or (first.fate is Fate.FAILED and first.error == "SystemExit")
        return self.restarts.had_sigterm and death is not None and not death.signal and is_exit

    def _finish_preempted(self) -> None:
        own_status = self.attempt.death.status if self.attempt.death else 0
        status = self._policy.retry_status or own_status
        message = "a host got SIGTERM, as in a preemption, so this exit may not be the job's end."
        if status != own_status:
            text = f"{message} Exiting with status {status} (TPUCLUSTER_RETRY_STATUS)."
            self.actions.append(actions.Say(text, "preempted"))
        self._write_report(report.of_preemption(message, status))
        self._exit(status)

    def _finish(self) -> None:
        failure = self._failure()
        status = self.attempt.death.status if self.attempt.death else 0
        if failure is not None and self._policy.max_restarts:
            reason = self._obstacle()
            self.pod.tell(messages.NoRestart(reason))
            text = f"the command is not started again, because {reason}."
            self.actions.append(actions.Say(text, "no-restart"))
        retry_status = self._policy.retry_status
        if failure is not None and (self.attempt.was_killed or status in (1, retry_status)):
            status = (retry_status or 1) if failure.retryable else 1
        self._write_report(failure)
        self._exit(status)

    def _exit(self, status: int) -> None:
        self.phase = Phase.DONE
        self._timer.cancel()
        self._leave_pod(is_superseded=False)
        self.actions.append(actions.Exit(status))

    def _write_report(self, failure: Report | None) -> None:
        """Write it if it has changed, or if the command has written its own over it."""
        ours, commands = self._written
        now_commands = self.attempt.process.first_failure
        is_same = replace(failure, time=ours.time) == ours if failure and ours else failure is ours
        if not is_same or (failure is not None and commands != now_commands):
            self._written = (failure, now_commands)
            whole = self.restarts.with_earlier(failure) if failure else None
            self.actions.append(actions.WriteReport(whole, self._report_path))
