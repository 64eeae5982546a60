"""One supervisor, as a state machine without I/O.

    RUNNING --the attempt is over--> SETTLING --a restart may follow--> PAUSING
       ^                                |                                  |
       |                                `--none does--> DONE <--+          | its pause is over
       |                                                        |          v
       `-- STARTING <--all are clean-- CLEANING <--all are ready-+------ READY
                                                  an objection, or no word in time

What the command has left is ended only once every host has agreed to a restart. After each call the
loop carries out ``actions``, and sends ``pod.outbox`` if the supervisors have met.
"""

import enum
import math
import signal
from collections.abc import Callable
from dataclasses import replace

from tpucluster._base.text import duration
from tpucluster._bringup.rollcall.naming import RankNames
from tpucluster._failure import wording
from tpucluster._failure.failure import EXITS, Failure, Kind, preempted
from tpucluster._failure.policy import Policy
from tpucluster._supervisor import actions, deaths, messages
from tpucluster._supervisor.attempt import Attempt
from tpucluster._supervisor.deaths import Death
from tpucluster._supervisor.failures import ECHO
from tpucluster._supervisor.messages import Stage, Step
from tpucluster._supervisor.pod import PodContact, PodStage
from tpucluster._supervisor.restarts import OBJECTIONS, Check, Restarts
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
    PAUSING = "pausing"
    READY = "ready"
    CLEANING = "cleaning"
    STARTING = "starting"
    DONE = "done"


class SupervisorMachine:
    """See the module's docstring. ``check`` looks whether the command would run as before."""

    def __init__(
        self,
        policy: Policy,
        max_restarts: int,
        command_pid: int,
        born: float,
        check: Callable[[Policy], Check] = lambda _: Check(),
    ) -> None:
        self.phase = Phase.RUNNING
        self.actions: list[actions.Action] = []
        self.pod = PodContact()
        self.restarts = Restarts(max_restarts)
        policy = replace(policy, max_restarts=max_restarts)
        self.attempt = Attempt(0, command_pid, born, policy, self.pod, self.actions)
        self._policy = policy
        self._born = born
        self._check = check
        self._timer = Timer()  # For the end of the phase.
        self._ended_at = math.inf  # When the attempt did.
        self._reported: object = None  # All that the last report was made of.

    @property
    def next_due(self) -> float:
        return min(self._timer.due, self.attempt.next_due)

    # The command.

    def process_said(self, pid: int, message: channel.Message, now: float) -> None:
        if self.phase is not Phase.RUNNING:
            return
        self.attempt.process_said(pid, message, now)
        if pid != self.attempt.process.pid:
            return
        match message:
            case channel.Arrived(uses_mtls=True):
                self._go_on_alone()  # Our links are not authenticated.
            case channel.Arrived(processes, port=port):
                self.actions.append(actions.KeepClearOf(port))
                self._leave_if_other_cluster(processes)
            case channel.Joined(_, processes):
                self._leave_if_other_cluster(processes)
            case channel.GaveWay():
                self._give_way()
            case channel.GotSigterm() if not self.attempt.end.is_near(now):
                self.restarts.had_sigterm = True
                self._object("a process of the job has got SIGTERM")

    def process_closed(self, pid: int, now: float) -> None:
        if self.phase is Phase.RUNNING:
            self.attempt.process_closed(pid, now)

    def child_ended(self, pid: int, death: Death, now: float, *, is_init: bool = False) -> None:
        if self.phase is not Phase.RUNNING:
            return
        attempt = self.attempt
        attempt.child_ended(pid, death, now, is_init=is_init)
        is_our_doing = attempt.was_killed or attempt.has_sent_own_sigterm
        if pid == attempt.command_pid and death.signal in OBJECTIONS and not is_our_doing:
            self._object(f"the command has died of {signal.Signals(death.signal).name}")

    def signal_came(
        self, number: int, *, is_from_command: bool = False, was_for_group: bool = False
    ) -> None:
        attempt = self.attempt
        if number == signal.SIGTERM and is_from_command and not attempt.process.is_alive:
            attempt.has_sent_own_sigterm = True
            return
        if number == signal.SIGTERM:
            self.restarts.had_sigterm = True
            self.pod.tell(messages.HadSigterm())
        if number in OBJECTIONS:
            attempt.signal_came(number, has_process_got_it=was_for_group)
            self._object(OBJECTIONS[signal.Signals(number)])

    def cleaned_up(self, now: float) -> None:
        if self.phase is Phase.CLEANING:
            self._be_ready_for(Step.START, now)

    def restarted(self, number: int, command_pid: int, now: float) -> None:
        self.phase = Phase.RUNNING
        self.attempt = Attempt(number, command_pid, now, self._policy, self.pod, self.actions)

    def could_not_restart(self, reason: str) -> None:
        self.restarts.earlier.pop()
        self._object(f"the command cannot be started: {reason}")
        self._finish()

    # The pod.

    def placed(self, names: RankNames | None, rank: int = 0, host: str = "") -> None:
        """This host's place is known. ``names`` is None off a pod."""
        if names is None:
            self.pod.stage = PodStage.ALONE
        elif self.pod.stage is PodStage.LOOKING:
            self.pod.place(names, rank, host)

    def met(self, admitted: messages.Admitted | None, now: float) -> None:
        """``admitted`` is None if no hub was found in time."""
        if self.pod.stage is PodStage.LOOKING:
            self.pod.stage = PodStage.MET if admitted else PodStage.ALONE
            self.pod.hub_born = now - (admitted.age if admitted else 0) / 1000

    def newer_launch_started(self, started: float) -> None:
        attempt = self.attempt
        is_waiting = attempt.process.stage in (Stage.STARTED, Stage.ARRIVED)
        if started > self._born and is_waiting:
            self._give_way()

    def hub_said(self, message: messages.Message, now: float) -> None:
        if self.pod.stage is not PodStage.MET:
            return
        match message:
            case messages.Complete():
                self.pod.is_complete = True
            case messages.Worker0Is(who):
                self.pod.worker_0 = who
            case messages.HadSigterm(rank):
                self.restarts.had_sigterm = True
                self.pod.hub_had_sigterm |= rank == 0
            case messages.NoRestart(reason):
                self.restarts.pods_objection = self.restarts.pods_objection or reason
            case messages.Edited(text):
                self._say_edited(text)
            case messages.Proceed(number, step) if self.phase is Phase.READY:
                self._proceed(step, number + 1)
            case messages.Farewell(is_superseded=True) if self._may_be_of_newer_launch():
                self.pod.look_again()
                self.restarts.pods_objection = ""
                self.actions.append(actions.DialAgain())
            case messages.Farewell():
                worker_0 = wording.label(self.pod.worker_0)
                self._lose_hub(f"the command on {worker_0} has ended for good")
            case _:
                self.attempt.hub_said(message, now)

    def hub_closed(self, *, timed_out: bool = False) -> None:
        pod = self.pod
        if pod.stage is not PodStage.MET or pod.worker_0 is None:
            return
        self._lose_hub(f"the supervisor of {wording.label(pod.worker_0)} is lost")
        if not pod.has_hub and not timed_out:
            lost = deaths.of_lost_host(pod.worker_0, had_sigterm=pod.hub_had_sigterm)
            self.attempt.failures.hub_is_lost(lost)

    def advance(self, now: float) -> None:
        self.attempt.advance(now)
        if self.phase is Phase.RUNNING and self.attempt.is_over:
            self.phase = Phase.SETTLING
            self._ended_at = now
        if self.phase is Phase.SETTLING:
            self._timer.cancel()
            self._timer.start(self._settled_at())
        if self.phase in (Phase.RUNNING, Phase.SETTLING, Phase.PAUSING, Phase.READY):
            self._write_report(self.attempt.failures.to_report)
        has_expired = self._timer.expire(now)
        if self.phase is Phase.SETTLING and has_expired:
            self._decide(now)
        elif self.phase in (Phase.PAUSING, Phase.READY) and self._obstacle():
            self._finish()
        elif self.phase is Phase.PAUSING and has_expired:
            self._be_ready_for(Step.CLEAN_UP, now)
        elif self.phase is Phase.READY and has_expired:
            self._object("the other hosts were not ready in time")
            self._finish()

    @property
    def _failure(self) -> Failure | None:
        return self.attempt.failures.account.first

    @property
    def _deciding_failure(self) -> Failure | None:
        """The first, unless libtpu blames the program on a host whose news came later."""
        failures = self.attempt.failures.account.failures
        return next((each for each in failures if each.blames_program), self._failure)

    def _obstacle(self) -> str:
        attempt = self.attempt
        failure = self._deciding_failure
        if failure is None:
            return "it has finished"
        if attempt.policy.is_recoverable:
            return "the rest of the job lives on under jax_enable_recoverability"
        return self.restarts.obstacle(failure, attempt.number, attempt.policy.retry_on)

    def _object(self, reason: str) -> None:
        if not self.restarts.own_objection:
            self.restarts.own_objection = reason
            self.pod.tell(messages.NoRestart(reason))

    def _give_way(self) -> None:
        self._leave_pod(is_superseded=True)
        self._object(_NEWER_LAUNCH)

    def _leave_if_other_cluster(self, processes: int) -> None:
        """The script may have given initialize() a cluster that is not the pod."""
        if processes and self.pod.names is not None and processes != self.pod.names.count:
            self._go_on_alone()

    def _go_on_alone(self) -> None:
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
        is_fresh = self.phase is Phase.RUNNING and not (attempt.number or attempt.failures.has_told)
        return is_fresh and self._born > self.pod.hub_born + _LAUNCH_SPREAD

    def _settled_at(self) -> float:
        """When the command's end has been passed on, and its cause has come back."""
        failures = self.attempt.failures
        if failures.is_waiting:
            return math.inf
        has_news = self._failure is not None and not self.restarts.own_objection
        if has_news and self.pod.may_yet_be_dialled:
            return max(min(self._ended_at + LINGER, self._born + EARLY), self._ended_at + ECHO)
        return self._ended_at

    def _decide(self, now: float) -> None:
        if self._is_preempted_exit():
            self._finish_preempted()
            return
        attempt = self.attempt
        lasted = self._ended_at - attempt.began
        if self._failure is not None:
            self.restarts.count(self._failure, lasted, has_got_going=attempt.has_got_going)
        if self._obstacle():
            self._finish()
            return
        self.phase = Phase.PAUSING
        self.actions.append(actions.Stay(3 * self._agreement_seconds))
        self._timer.start(now + self.restarts.pause_after(lasted))

    @property
    def _agreement_seconds(self) -> float:
        return AGREEMENT + (self.attempt.policy.exit_after or 0)

    def _be_ready_for(self, step: Step, now: float) -> None:
        attempt = self.attempt
        obstacle, remark = self._check(attempt.policy)
        if obstacle:
            self._object(obstacle)
            self._finish()
            return
        if remark and self.pod.stage is PodStage.MET:
            self.pod.tell(messages.Edited(remark))
        elif remark:
            self._say_edited(remark)
        failure = self._failure
        is_vague = failure is not None and failure.kind in (Kind.CLOSED, Kind.VANISHED)
        may_have_finished = is_vague and attempt.may_have_finished
        self.phase = Phase.READY
        self._timer.start(now + self._agreement_seconds)
        if self.pod.stage is PodStage.MET:
            self.pod.tell(messages.Ready(attempt.number, step, may_have_finished))
            return
        self._leave_pod(is_superseded=False)  # A hub that came now would be an attempt behind.
        self._proceed(Step.FINISH if may_have_finished else step, attempt.number + 1)

    def _say_edited(self, text: str) -> None:
        self.actions.append(actions.Say(f"{text}.", {"kind": "edited"}))

    def _proceed(self, step: Step, number: int) -> None:
        failure = self._failure
        if failure is None or self._obstacle():
            return
        self._timer.cancel()
        if step is Step.FINISH:
            text = (
                "the command has ended with status 0 on every host, so the job counts as finished."
            )
            self.actions.append(actions.Say(text, {"kind": "no-restart"}))
            self._write_report(None)
            self._exit(0)
        elif step is Step.CLEAN_UP:
            self.phase = Phase.CLEANING
            self.actions.append(actions.CleanUp(self.attempt.process.port))
        else:
            self._start_again(self.attempt.failures.to_report or failure, number)

    def _start_again(self, failure: Failure, number: int) -> None:
        self.phase = Phase.STARTING
        self.restarts.earlier.append(self.attempt.report(failure).as_earlier())
        self._write_report(None)
        lasted = duration(self._ended_at - self.attempt.began)
        text = (
            f"starting the command again, as restart {number} of at most "
            f"{self.restarts.most}. The last attempt failed after {lasted}."
        )
        self.actions += [actions.Say(text, {"kind": "restart"}), actions.StartAgain(number)]

    def _is_preempted_exit(self) -> bool:
        """Whether the command has exited after a SIGTERM, with no error but its own status."""
        outcome = self.attempt.outcome
        first = self._failure
        is_exit = first is None or first.kind in (*EXITS, Kind.VANISHED)
        return self.restarts.had_sigterm and outcome is not None and not outcome.signal and is_exit

    def _finish_preempted(self) -> None:
        attempt = self.attempt
        own_status = attempt.death.status if attempt.death else 0
        status = attempt.policy.supervisors_status_after_sigterm(own_status)
        failure = preempted("a host got SIGTERM", status)
        is_news = status != own_status or self._failure is None
        if is_news and not attempt.failures.was_said_to_be_preempted:
            text = wording.preemption(failure, attempt.policy)
            self.actions.append(actions.Say(text, {"kind": "preempted"}))
        self._write_report(failure)
        self._exit(status)

    def _finish(self) -> None:
        attempt = self.attempt
        failure = self._deciding_failure
        status = attempt.death.status if attempt.death else 0
        if failure is None:
            self._exit(status)
            return
        if self.restarts.most:
            reason = self._obstacle()
            self.pod.tell(messages.NoRestart(reason))
            text = f"the command is not started again, because {reason}."
            self.actions.append(actions.Say(text, {"kind": "no-restart"}))
        # These say only that the job has failed, and a shell passes them on.
        ended_by_us = (128 + signal.SIGTERM, 128 + signal.SIGKILL) * attempt.process.was_ended
        if attempt.was_killed or status in (1, attempt.policy.retry_status, *ended_by_us):
            status = attempt.policy.exit_status(1, retryable=failure.retryable)
        self._write_report(attempt.failures.to_report)
        self._exit(status, frees_chips=attempt.policy.may_end and not attempt.end.may_be_saving)

    def _exit(self, status: int, *, frees_chips: bool = False) -> None:
        self.phase = Phase.DONE
        self._timer.cancel()
        self._leave_pod(is_superseded=False)
        self.actions.append(actions.Exit(status, frees_chips))

    def _write_report(self, failure: Failure | None) -> None:
        """Write it, or with None remove it, unless that has been done."""
        attempt = self.attempt
        earlier = tuple(self.restarts.earlier)
        report = replace(attempt.report(failure), earlier=earlier) if failure else None
        timeless = report and replace(report, time="")
        if timeless != self._reported:
            self._reported = timeless
            self.actions.append(actions.WriteReport(report, attempt.policy))
