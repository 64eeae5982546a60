"""A pod's supervisors and their hub, on a made-up clock."""

import signal

import pytest

from tpucluster._base.settings import Settings
from tpucluster._bringup.rollcall.plan import make_plan
from tpucluster._detect.resolver import Resolver
from tpucluster._failure.report import Report
from tpucluster._supervisor import actions, messages
from tpucluster._supervisor.causes import Death
from tpucluster._supervisor.hub import Hub
from tpucluster._supervisor.machine import AGREEMENT, SupervisorMachine
from tpucluster._supervisor.pod import PodStage
from tpucluster._supervisor.restarts import Policy, Restarts
from tpucluster._watch.exit import channel

KILLED = Death(137, signal.SIGKILL)
STEP = 0.05


def join(rank, key="key", command=(("a", "a"),), age=0):
    return messages.Join(key, rank, command, age)


class Supervisors:
    """Commands die when they are killed, and hosts clean up at once, apart from ``stuck``."""

    def __init__(self, size=3, max_restarts=9):
        values = {"coordinator_address": "a:1", "num_processes": size, "process_id": 0}
        self.names = make_plan(Resolver(Settings({}), values), 10).names
        self.now = 0.0
        self.hub = Hub(join(0), self.names, 0)
        policy = Policy(max_restarts, exit_after=0)
        self.machines = [SupervisorMachine(policy, 100, 0) for _ in range(size)]
        self.done = [[] for _ in range(size)]
        self.stuck = set()
        for rank, machine in enumerate(self.machines):
            machine.placed(self.names, rank)
            machine.met(messages.Admitted(0), 0)
            self.hub.received(rank, join(rank), 0)

    def run(self, seconds):
        for _ in range(int(seconds / STEP)):
            self.now += STEP
            self.hub.advance(self.now)
            while self.hub.members.outbox:
                rank, message = self.hub.members.outbox.pop(0)
                self.machines[rank].hub_said(message, self.now)
            for rank, machine in enumerate(self.machines):
                machine.advance(self.now)
                while machine.pod.outbox:
                    self.hub.received(rank, machine.pod.outbox.pop(0), self.now)
                while machine.actions:
                    self.act(rank, machine, machine.actions.pop(0))

    def act(self, rank, machine, action):
        self.done[rank].append((self.now, action))
        if isinstance(action, actions.Kill):
            machine.command_ended(KILLED, self.now)
        elif isinstance(action, actions.CleanUp) and rank not in self.stuck:
            machine.cleaned_up(self.now)
        elif isinstance(action, actions.StartAgain):
            machine.restarted(action.restart_count, 100, self.now)

    def times(self, rank, kind):
        return [at for at, action in self.done[rank] if isinstance(action, kind)]

    def said(self, rank):
        return [action.text for _, action in self.done[rank] if isinstance(action, actions.Say)]


def test_attempts_that_fail_quickly_back_off_and_every_host_starts_together():
    pod = Supervisors()
    pauses = []
    for _ in range(7):
        killed_at = pod.now
        pod.machines[1].command_ended(KILLED, killed_at)
        pod.run(40 if len(pauses) < 6 else 65)
        pauses.append(int(pod.times(0, actions.StartAgain)[-1] - killed_at))
    assert pauses == [0, 2, 4, 8, 16, 32, 60]
    assert pod.times(0, actions.StartAgain) == pod.times(2, actions.StartAgain)


def test_an_attempt_that_has_lasted_ends_the_backoff():
    restarts = Restarts(Policy())
    assert [restarts.pause_after(seconds) for seconds in (1, 1, 1, 600, 1)] == [0, 2, 4, 0, 0]


def test_nobody_waits_for_ever_for_a_host_that_is_never_ready():
    pod = Supervisors()
    pod.stuck = {2}
    pod.machines[1].command_ended(KILLED, 0)
    pod.run(AGREEMENT + 5)
    for rank in (0, 1):
        assert pod.times(rank, actions.StartAgain) == []
        assert pod.times(rank, actions.Exit) == [pytest.approx(AGREEMENT, abs=2)]
        assert pod.said(rank)[-1].endswith("the other hosts were not ready in time.")


def test_a_sigterm_during_the_pause_keeps_every_host_from_starting_again():
    pod = Supervisors()
    for seconds in (5, 1):
        pod.machines[1].command_ended(KILLED, pod.now)
        pod.run(seconds)
    pod.machines[2].signal_came(signal.SIGTERM)
    pod.run(5)
    for rank in range(3):
        assert len(pod.times(rank, actions.StartAgain)) == 1
        assert "SIGTERM" in pod.said(rank)[-1]


@pytest.mark.parametrize("watch_speaks_after", [0, 1])
def test_a_death_just_before_the_word_of_joining_explains_the_lost_contact(watch_speaks_after):
    pod = Supervisors()
    for machine, job in zip(pod.machines, ["a", "a", ""], strict=True):
        machine.process_said(100, channel.Arrived(3, 9000), 0)
        machine.process_said(100, channel.Joined(job, 3), 0)
    pod.machines[2].command_ended(KILLED, 0)
    pod.run(watch_speaks_after)
    lost = Report(
        phase="running",
        error="LostContact",
        message="",
        fix="",
        retryable=True,
        ranks=(2,),
        hosts=(),
    )
    pod.machines[0].process_said(100, channel.FirstFailure(lost), pod.now)
    pod.run(1)
    assert "was killed by SIGKILL" in pod.said(0)[0]
    assert pod.machines[0].attempt.failure(pod.names).error == "Killed"
    assert pod.said(1) == []


def test_a_death_in_another_job_is_not_this_ones():
    pod = Supervisors()
    for machine, job in zip(pod.machines, "aab", strict=True):
        machine.process_said(100, channel.Arrived(3, 9000), 0)
        machine.process_said(100, channel.Joined(job, 3), 0)
    pod.machines[2].command_ended(KILLED, 0)
    pod.run(20)
    assert (pod.done[0], "SIGKILL" in pod.said(2)[0]) == ([], True)


@pytest.mark.parametrize(
    ("caller", "is_admitted"),
    [
        (join(1, age=5000), True),
        (join(1, age=5000, command=(("b", "a"),)), True),
        (join(1, age=5000, command=(("b", "b"),)), False),
        (join(1, age=5000, key="other"), False),
        (join(1, age=1000), False),  # It started after the job had begun.
        (join(0, age=5000), False),
        (join(3, age=5000), False),
    ],
)
def test_the_hub_admits_only_its_own_launch(caller, is_admitted):
    hub = Hub(join(0), Supervisors().names, 0)
    hub.received("own", join(0), 0)
    hub.received("own", messages.Reached(messages.Stage.JOINED, "job"), 3)
    hub.received("caller", caller, 5)
    assert ("caller" in hub.members.by_link) == is_admitted


def test_a_newer_hub_hears_how_far_the_command_has_come():
    machine = SupervisorMachine(Policy(), 100, born=50)
    machine.placed(Supervisors().names, 1)
    machine.met(messages.Admitted(50_000), 50)
    machine.process_said(100, channel.Arrived(3, 9000), 51)
    machine.pod.outbox.clear()
    machine.hub_said(messages.Farewell(is_superseded=True), 52)
    assert (machine.pod.stage, machine.actions) == (PodStage.LOOKING, [actions.DialAgain()])
    assert machine.pod.outbox == [messages.Reached(messages.Stage.ARRIVED, "", 9000)]
