"""A pod's supervisors and their hub, on a made-up clock."""

import signal

import pytest

from tpucluster._base.settings import Settings
from tpucluster._bringup.rollcall.plan import make_plan
from tpucluster._detect.resolver import Resolver
from tpucluster._failure.account import Suspect
from tpucluster._failure.failure import Failure, Kind, Order, Who
from tpucluster._failure.policy import Policy
from tpucluster._supervisor import actions, messages
from tpucluster._supervisor.deaths import Death
from tpucluster._supervisor.hub import Hub
from tpucluster._supervisor.machine import AGREEMENT, SupervisorMachine
from tpucluster._supervisor.pod import PodStage
from tpucluster._supervisor.restarts import Restarts
from tpucluster._watch.exit import channel

KILLED = Death(137, signal.SIGKILL)
ABORTED = Death(134, signal.SIGABRT)
STARTED = messages.Reached(messages.Stage.STARTED)
STEP = 0.05


def join(rank, key="key", command=(("a", "a"),), age=0):
    return messages.Join(key, rank, command, age)


def who(rank):
    return Who(rank, f"process {rank}")


def closed(rank):
    return channel.Learned(Failure(Kind.CLOSED, who(rank), retryable=True, order=Order.FIRST))


class Supervisors:
    """Commands die when they are ended, and hosts clean up at once, apart from ``stuck``."""

    def __init__(self, size=3, max_restarts=9, exit_after=0):
        values = {"coordinator_address": "a:1", "num_processes": size, "process_id": 0}
        self.names = make_plan(Resolver(Settings({}), values), 10).names
        self.now = 0.0
        self.hub = Hub(join(0), self.names, 0)
        policy = Policy(exit_after=exit_after)
        self.machines = [SupervisorMachine(policy, max_restarts, 100, 0) for _ in range(size)]
        self.done = [[] for _ in range(size)]
        self.stuck = set()
        self.frozen = set()
        self._inboxes = [[] for _ in range(size)]
        for rank, machine in enumerate(self.machines):
            machine.placed(self.names, rank)
            machine.met(messages.Admitted(0), 0)
            self.hub.received(rank, join(rank), 0)
        self.run(STEP)

    def join_jobs(self, jobs="aaa"):
        for rank, job in enumerate(jobs):
            self.says(rank, channel.Arrived(3, 9000, who(rank)))
            self.says(rank, channel.Joined(job.strip(), 3, who(rank)))
        self.run(STEP)

    def says(self, rank, message):
        self.machines[rank].process_said(100, message, self.now)

    def dies(self, rank, death=KILLED):
        self.machines[rank].child_ended(100, death, self.now)

    def run(self, seconds):
        for _ in range(round(seconds / STEP)):
            self.now += STEP
            if 0 not in self.frozen:
                self.hub.advance(self.now)
            while self.hub.members.outbox:
                rank, message = self.hub.members.outbox.pop(0)
                self._inboxes[rank].append(message)
            for rank, machine in enumerate(self.machines):
                if rank not in self.frozen:
                    self._turn(rank, machine)

    def _turn(self, rank, machine):
        while self._inboxes[rank]:
            machine.hub_said(self._inboxes[rank].pop(0), self.now)
        machine.advance(self.now)
        while machine.pod.outbox and 0 not in self.frozen:
            self.hub.received(rank, machine.pod.outbox.pop(0), self.now)
        while machine.actions:
            self.act(rank, machine, machine.actions.pop(0))

    def act(self, rank, machine, action):
        self.done[rank].append((self.now, action))
        if isinstance(action, actions.End):
            self.dies(rank)
        elif isinstance(action, actions.AnswerProbe):
            machine.pod.tell(messages.Present())
        elif isinstance(action, actions.CleanUp) and rank not in self.stuck:
            machine.cleaned_up(self.now)
        elif isinstance(action, actions.StartAgain):
            machine.restarted(action.restart_count, 100, self.now)

    def times(self, rank, kind):
        return [at for at, action in self.done[rank] if isinstance(action, kind)]

    def said(self, rank, kind=None):
        lines = [action for _, action in self.done[rank] if isinstance(action, actions.Say)]
        return [line.text for line in lines if kind in (None, line.fields["kind"])]

    def accounts(self):
        return [self.said(rank, "failure") for rank in range(len(self.machines))]


def test_attempts_that_fail_quickly_back_off_and_every_host_starts_together():
    pod = Supervisors()
    pauses = []
    for _ in range(7):
        killed_at = pod.now
        for rank in range(3):
            pod.says(rank, channel.GotGoing())
        pod.dies(1)
        pod.run(40 if len(pauses) < 6 else 65)
        pauses.append(int(pod.times(0, actions.StartAgain)[-1] - killed_at))
    assert pauses == [0, 2, 4, 8, 16, 32, 60]
    assert pod.times(0, actions.StartAgain) == pod.times(2, actions.StartAgain)


@pytest.mark.parametrize(
    ("errors", "seconds", "has_got_going", "gives_up"),
    [
        ("AAA", 59, None, True),
        ("AAA", 60, None, False),
        ("AAA", 599, False, True),
        ("AAA", 600, False, False),
        ("AAA", 1, True, False),
        ("AABAA", 1, False, False),
        ("BAAA", 1, False, True),
    ],
)
def test_three_alike_without_progress(errors, seconds, has_got_going, gives_up):
    restarts = Restarts(50)
    for error in errors:
        failure = Failure(Kind.RAISED, error=error, retryable=True)
        restarts.count(failure, seconds, has_got_going=has_got_going)
    assert ("failed alike" in restarts.obstacle(failure, len(errors))) == gives_up


def test_an_attempt_that_has_lasted_ends_the_backoff():
    restarts = Restarts(0)
    assert [restarts.pause_after(seconds) for seconds in (1, 1, 1, 600, 1)] == [0, 2, 4, 0, 0]


def test_nobody_waits_for_ever_for_a_host_that_is_never_ready():
    pod = Supervisors()
    pod.stuck = {2}
    pod.dies(1)
    pod.run(AGREEMENT + 5)
    for rank in (0, 1):
        assert pod.times(rank, actions.StartAgain) == []
        assert pod.times(rank, actions.Exit) == [pytest.approx(AGREEMENT, abs=2)]
        assert pod.said(rank)[-1].endswith("the other hosts were not ready in time.")


def test_a_sigterm_during_the_pause_keeps_every_host_from_starting_again():
    pod = Supervisors()
    for seconds in (5, 1):
        pod.dies(1)
        pod.run(seconds)
    pod.machines[2].signal_came(signal.SIGTERM)
    pod.run(5)
    for rank in range(3):
        assert len(pod.times(rank, actions.StartAgain)) == 1
        assert "SIGTERM" in pod.said(rank)[-1]


@pytest.mark.parametrize("watch_speaks_after", [0, 1])
def test_a_death_just_before_the_word_of_joining_explains_the_lost_contact(watch_speaks_after):
    pod = Supervisors()
    pod.join_jobs("aa ")
    pod.dies(2)
    pod.run(watch_speaks_after)
    pod.says(0, closed(2))
    pod.run(1)
    for (line,) in pod.accounts():
        assert line.startswith("process 2 was killed by SIGKILL.")


@pytest.mark.parametrize(("delay", "lines"), [(0, 1), (0.8, 1), (3, 2)])
def test_a_closed_connection_waits_a_moment_to_be_explained(delay, lines):
    pod = Supervisors(exit_after=30)
    pod.join_jobs()
    pod.says(0, closed(2))
    pod.says(1, closed(2))
    pod.run(delay)
    pod.dies(2)
    pod.run(2)
    account, *others = pod.accounts()
    assert others == [account, account]
    assert len(account) == lines
    assert account[-1].startswith("process 2 was killed by SIGKILL. This is the job's first")


@pytest.mark.parametrize("frozen", [0, 2])
def test_a_silent_host_is_the_cause_of_the_aborts(frozen):
    pod = Supervisors(exit_after=None, max_restarts=0)
    pod.join_jobs()
    pod.frozen = {frozen}
    for rank in {0, 1, 2} - pod.frozen:
        pod.dies(rank, ABORTED)
    pod.run(10)
    pod.frozen = set()
    pod.dies(frozen, ABORTED)
    pod.run(10)
    for (line,) in pod.accounts():
        assert line.startswith(f"lost contact with process {frozen}"), line


def test_a_supervisor_that_was_frozen_itself_reads_before_it_blames_the_hub():
    pod = Supervisors()
    pod.join_jobs()
    pod.says(2, closed(0))
    pod.frozen = {2}
    pod.dies(0)
    pod.run(20)
    pod.machines[2].advance(pod.now)
    pod.frozen = set()
    pod.run(1)
    for (line,) in pod.accounts():
        assert "was killed by SIGKILL" in line


def test_an_abort_is_its_own_cause_when_every_host_answers():
    pod = Supervisors()
    pod.join_jobs()
    pod.dies(1, ABORTED)
    pod.run(1)
    for (line,) in pod.accounts():
        assert line.startswith("process 1 aborted with SIGABRT. This is the job's first failure.")


def test_a_wait_at_the_barrier_is_the_cause_of_the_aborts():
    pod = Supervisors()
    pod.join_jobs()
    for rank in range(3):
        pod.says(rank, Suspect(2, Failure(Kind.FINISHED_EARLY, who(2), lasted=30), 240))
    pod.run(270)
    for rank in range(3):
        pod.dies(rank, ABORTED)
    pod.run(1)
    for (line,) in pod.accounts():
        assert line.startswith("process 2 finished, and waited for the rest")


def test_the_sigterm_with_which_a_job_is_ended_is_no_preemption():
    pod = Supervisors()
    pod.join_jobs()
    pod.dies(1)
    pod.run(5)
    pod.says(0, channel.GotSigterm())
    pod.run(2)
    assert pod.times(0, actions.StartAgain)


@pytest.mark.parametrize(("kind", "is_ended"), [(Kind.RAISED, False), (Kind.JOB_STALLED, True)])
def test_after_a_sigterm_only_a_stall_is_ended(kind, is_ended):
    pod = Supervisors()
    pod.says(0, Policy(exit_after=0, stall_exit=60))
    pod.join_jobs()
    pod.machines[0].signal_came(signal.SIGTERM)
    pod.says(1, channel.Learned(Failure(kind, who(1))))
    pod.run(600)
    assert bool(pod.times(0, actions.End)) == is_ended


def test_a_caller_that_gave_up_before_its_admission_is_not_lost():
    hub = Hub(join(0), Supervisors().names, 0)
    for link in ("given up", "second"):
        hub.received(link, join(1), 8)
    hub.closed("given up", 8)
    hub.received("second", STARTED, 8)
    hub.advance(9)
    assert [type(message) for _, message in hub.members.outbox] == [messages.Admitted] * 2
    assert list(hub.members.by_link) == ["second"]


def test_a_death_in_another_job_is_not_this_ones():
    pod = Supervisors()
    pod.join_jobs("aab")
    pod.dies(2)
    pod.run(20)
    assert (pod.said(0), pod.times(0, actions.End)) == ([], [])
    assert "SIGKILL" in pod.said(2)[0]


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
    hub.received("caller", STARTED, 5)
    assert ("caller" in hub.members.by_link) == is_admitted


def test_a_newer_hub_hears_how_far_the_command_has_come():
    machine = SupervisorMachine(Policy(), 0, 100, born=50)
    machine.placed(Supervisors().names, 1)
    machine.met(messages.Admitted(50_000), 50)
    machine.process_said(100, channel.Arrived(3, 9000), 51)
    machine.pod.outbox.clear()
    machine.actions.clear()
    machine.hub_said(messages.Farewell(is_superseded=True), 52)
    assert (machine.pod.stage, machine.actions) == (PodStage.LOOKING, [actions.DialAgain()])
    assert machine.pod.outbox == [messages.Reached(messages.Stage.ARRIVED, "", 9000)]
