"""The thread, the sockets and the clock around a supervisor's state machine."""

import collections
import contextlib
import functools
import math
import os
import socket
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tpucluster._base import variables
from tpucluster._base.log import is_muted, never_failing, warn
from tpucluster._base.settings import Settings
from tpucluster._base.threads import HiddenThread, attempt
from tpucluster._bringup import internals
from tpucluster._bringup.rollcall.dialling import Kept
from tpucluster._failure import publishing
from tpucluster._failure.policy import Policy
from tpucluster._failure.policy_variables import policy_of
from tpucluster._failure.report import Report
from tpucluster._host import processes
from tpucluster._net import local_names, wire
from tpucluster._net.socket_loop import Link, SocketLoop
from tpucluster._supervisor import actions, leftovers, meeting, messages
from tpucluster._supervisor.autopsy import SAMPLE_SECONDS, Autopsy
from tpucluster._supervisor.edits import Edits
from tpucluster._supervisor.hub_server import HubLoop
from tpucluster._supervisor.machine import Phase, SupervisorMachine
from tpucluster._supervisor.parent import ChildEnded, Event, Parent, Setup
from tpucluster._supervisor.pod import PodStage
from tpucluster._supervisor.restarts import Check
from tpucluster._watch.exit import channel
from tpucluster._watch.timers import Timer

_PUBLISH_SECONDS = 2.0  # A network file system can hang.
_REAPING_SECONDS = 0.05  # From a child's going until the parent has told of its status.
_TURNS_FOR_LAST_WORDS = 3  # In which a dead command's connections are read to their ends.
_LOCAL_TYPES = channel.TYPES | messages.LOCAL_TYPES


class SupervisorLoop(SocketLoop):
    """Serves the command's processes, `status` and the link to the hub."""

    def __init__(self, parent: Parent, setup: Setup) -> None:
        super().__init__("supervisor", filter(None, [setup.listener]))
        settings = variables.well_formed(Settings())  # The command names the others.
        self._parent = parent
        self._setup = setup
        self._settings = settings
        self._machine = SupervisorMachine(
            policy_of(settings, is_recoverable=internals.is_recoverable()),
            setup.max_restarts,
            parent.command_pid,
            time.monotonic() - processes.own_age(),
            self._check_restart,
        )
        self._autopsy = Autopsy(setup.crash_file, setup.oom_kills)
        self._edits = Edits()
        self._next_sample = Timer()
        self._pids: dict[Link, int] = {}  # At the other end of each local link.
        self._locators: set[Link] = set()
        self._watches: set[Link] = set()
        self._later = collections.deque[Callable[[], object]]()  # One for each turn.
        self._launch: meeting.Launch | None = None
        self._hub_link: Link | None = None
        self._hub: HubLoop | None = None
        self._hub_port = 0

    def start(self) -> None:
        self._next_sample.start(time.monotonic() + SAMPLE_SECONDS)
        self._parent.listen(lambda event: self.post(lambda: self._take(event)))
        super().start()
        _in_background(self._meet)
        if self._setup.max_restarts:
            _in_background(lambda: self._edits.take_script_of(self._setup.words))

    def accepted(self, connection: socket.socket, address: Any) -> Link | None:
        caller = local_names.other_end(connection)
        if not caller.is_trusted:
            return None
        link = Link(connection, wire.Decoder(_LOCAL_TYPES, channel.MAX_LINE))
        self._pids[link] = caller.pid
        return link

    def received(self, link: Link, message: Any) -> None:
        now = time.monotonic()
        if link is self._hub_link:
            self._machine.hub_said(message, now)
        elif isinstance(message, messages.DescribeYourself):
            self.carry_out([(link, self._description(now))])
        elif isinstance(message, messages.NewerLaunch):
            self._machine.newer_launch_started(now - message.age / 1000)
        elif link in self._pids:
            self._process_said(link, message, now)

    def closed(self, link: Link) -> None:
        now = time.monotonic()
        pid = self._pids.pop(link, None)
        self._watches.discard(link)
        if link is self._hub_link:
            self._machine.hub_closed(timed_out=link.timed_out)
        elif link in self._locators:
            self._locators.remove(link)
        elif pid is not None and pid not in self._pids.values():
            self._machine.process_closed(pid, now)

    def after_events(self) -> float:
        machine = self._machine
        if self._later:
            self._later.popleft()()
        now = time.monotonic()
        if self._next_sample.expire(now):
            self._autopsy.sample()
            self._next_sample.start(now + SAMPLE_SECONDS)
        machine.advance(now)
        self._send_to_hub()
        while machine.actions:
            self._act(machine.actions.pop(0))
        return 0 if self._later else min(machine.next_due, self._next_sample.due)

    def ended(self, *, broke_down: bool) -> None:
        if broke_down:  # Even then, nobody may take the close for a lost host.
            self._parent.go_on_alone()
            self.carry_out([(self._hub_link, messages.Farewell())])
            if self._hub is not None:
                self._hub.stop()

    def _process_said(self, link: Link, message: channel.Message, now: float) -> None:
        pid = self._pids[link]
        if isinstance(message, channel.ImportedJax):
            self._locators.add(link)
            self._parent.look_at_command()
        elif isinstance(message, channel.Watching):
            self._watches.add(link)
        elif isinstance(message, channel.Runs):
            self._edits.take(message.sources)
        if isinstance(message, channel.Learned) and not self._machine.attempt.is_the_job(pid):
            self.close(link)  # It then speaks for itself.
        else:
            self._machine.process_said(pid, message, now)

    def _take(self, event: Event) -> None:
        machine = self._machine
        if not isinstance(event, ChildEnded):
            number, is_from_command, was_for_group = event
            self._after_last_words(
                lambda: machine.signal_came(
                    number, is_from_command=is_from_command, was_for_group=was_for_group
                )
            )
        elif event.pid in (self._parent.command_pid, machine.attempt.process.pid):
            death = self._autopsy.examine(event, machine.attempt)
            is_init = os.getpid() == 1
            self._after_last_words(
                lambda: machine.child_ended(event.pid, death, time.monotonic(), is_init=is_init)
            )

    def _after_last_words(self, event: Callable[[], object]) -> None:
        self._later += [lambda: None] * _TURNS_FOR_LAST_WORDS
        self._later.append(event)

    def _send_to_hub(self) -> None:
        outbox = self._machine.pod.outbox
        if self._hub_link is not None:
            self.carry_out([(self._hub_link, message) for message in outbox])
            outbox.clear()

    def _act(self, action: actions.Action) -> None:
        match action:
            case actions.Say(text, fields):
                warn(text, **fields)
            case actions.WriteReport(None):
                attempt(publishing.retract, _PUBLISH_SECONDS)
            case actions.WriteReport(Report() as report, policy):
                publishing.publish(report, policy)
            case actions.TellWatch(verdict):
                is_the_job = self._machine.attempt.is_the_job
                watches = [link for link in self._watches if is_the_job(self._pids[link])]
                self.carry_out([(link, verdict) for link in watches])
            case actions.AskWhere():
                self.carry_out([(link, channel.Locate()) for link in self._locators])
            case actions.AnswerProbe(pid):
                stat = processes.stat(pid)
                self.carry_out([(self._hub_link, messages.Present(bool(stat and stat.is_stopped)))])
            case actions.End(pids):
                _in_background(lambda: leftovers.end(pids))
            case actions.AwaitProcess(pid, number):
                self._parent.wait_longer(math.inf)
                leftovers.send([pid], *filter(None, [number]))
                _in_background(lambda: self._await(pid))
            case actions.Stay(seconds):
                self._parent.wait_longer(seconds)
            case actions.CleanUp(port):
                _in_background(lambda: self._clean_up(port))
            case actions.StartAgain(number):
                self._autopsy.begin_attempt()
                self._setup.standard_input.rewind()
                self._parent.restart(number, functools.partial(self._started_again, number))
            case actions.KeepClearOf(port):
                self._keep_hub_clear_of(port)
            case actions.LeavePod(is_superseded):
                self._close_hub_link()
                self._stop_hub(is_superseded=is_superseded)
            case actions.DialAgain() if self._launch is not None:
                self._close_hub_link()
                _in_background(functools.partial(self._find_hub, self._launch))
            case actions.Exit(status, frees_chips):
                self._parent.wait_longer(leftovers.FREE_SECONDS)
                if frees_chips:
                    leftovers.end_chip_holders(self._spared)
                self._parent.exit(status)

    @property
    def _spared(self) -> list[int]:
        return [*self._setup.other_children, *self._parent.witness_pids]

    def _check_restart(self, policy: Policy) -> Check:
        reason = self._setup.standard_input.why_not_again()
        return Check(reason) if reason else self._edits.check(policy)

    def _await(self, pid: int) -> None:
        """Runs on a thread of its own."""
        try:
            leftovers.wait_until_gone(pid)
            time.sleep(_REAPING_SECONDS)
        finally:
            self._parent.wait_longer(0)
            self.post(lambda: self._after_last_words(self._process_has_gone))

    def _process_has_gone(self) -> None:
        self._machine.attempt.process_has_gone(time.monotonic())

    def _clean_up(self, port: int) -> None:
        """Runs on a thread of its own."""
        try:
            leftovers.end_all(self._spared)
            leftovers.wait_until_free(port, self._settings)
        finally:
            self.post(lambda: self._machine.cleaned_up(time.monotonic()))

    def _started_again(self, number: int, error: OSError | None) -> None:
        """Runs on the parent's thread."""
        pid = self._parent.command_pid
        if error is None:
            self.post(lambda: self._machine.restarted(number, pid, time.monotonic()))
        else:
            self.post(lambda: self._machine.could_not_restart(error.strerror or str(error)))

    def _description(self, now: float) -> messages.Description:
        machine = self._machine
        is_running = machine.phase is Phase.RUNNING
        earlier = machine.restarts.earlier[-messages.MOST_EARLIER :]
        return messages.Description(
            pid=os.getpid(),
            command_pid=machine.attempt.command_pid if is_running else None,
            state=machine.attempt.process.stage.value if is_running else "ended",
            seconds=max(0, int(now - machine.attempt.began)),
            restarts=machine.attempt.number,
            max_restarts=self._setup.max_restarts,
            supervisors_met=machine.pod.stage is PodStage.MET,
            policy=machine.attempt.policy,
            earlier=tuple(replace(each, picture=()) for each in earlier),
        )

    # Meeting the other supervisors.

    def _meet(self) -> None:
        """Runs on a thread of its own."""
        launch = None
        try:
            launch = meeting.find_launch(self._settings, self._setup.words)
        finally:
            if launch is None:
                self.post(lambda: self._machine.placed(None))
        if launch is not None:
            meeting.tell_older_launches(launch)
            self.post(functools.partial(self._take_place, launch))
            self._find_hub(launch)

    def _find_hub(self, launch: meeting.Launch) -> None:
        """Runs on a thread of its own."""
        admission = None
        try:
            admission = meeting.dial_hub(launch, self._ports_to_dial(launch), self._is_looking)
        finally:
            self.post(lambda: self._take_admission(admission))

    def _is_looking(self) -> bool:
        return self._machine.pod.stage is PodStage.LOOKING

    def _ports_to_dial(self, launch: meeting.Launch) -> list[int]:
        """Worker 0 opens the hub first, and dials only that."""
        if launch.join.rank != 0:
            return list(launch.ports)
        opened = meeting.open_hub(launch) if self._is_looking() else None
        if opened is None:
            return []
        self._hub, self._hub_port = opened
        return [self._hub_port]

    def _take_place(self, launch: meeting.Launch) -> None:
        self._launch = launch
        self._machine.placed(launch.plan.names, launch.join.rank, launch.join.host)
        with contextlib.suppress(OSError):  # A sandbox may have no such names.
            self.listen(local_names.listen(f"{launch.local_prefix}{os.getpid()}"))

    def _take_admission(self, admission: tuple[Kept, messages.Admitted] | None) -> None:
        if admission is None:
            self._machine.met(None, time.monotonic())
            self._stop_hub(is_superseded=False)
            return
        (connection, decoder), admitted = admission
        self._hub_link = Link(connection, decoder)
        self.add(self._hub_link)
        if not self._is_looking():
            self._machine.pod.outbox[:] = [messages.Farewell(is_superseded=True)]
            self._machine.actions.append(actions.LeavePod())
            return
        self._machine.met(admitted, time.monotonic())
        for message in decoder.feed(b""):  # Whatever came in behind the admission.
            self.received(self._hub_link, message)

    def _keep_hub_clear_of(self, port: int) -> None:
        """The script has chosen a port of its own, which its roll call waits a moment for."""
        hub = self._hub
        if hub is not None and self._launch is not None and port == self._hub_port:
            self._hub_port = 0
            hub.post(functools.partial(hub.move_to, meeting.listen_for_hub(self._launch, port)))

    def _close_hub_link(self) -> None:
        link = self._hub_link
        self._hub_link = None
        if link is not None:
            self.close(link)

    def _stop_hub(self, *, is_superseded: bool) -> None:
        if self._hub is not None:
            self._hub.is_superseded = is_superseded
            self._hub.stop()
            self._hub = None


def _in_background(work: Callable[[], None]) -> None:
    """Do it on a thread that is muted, since nobody has asked for it."""

    def run() -> None:
        is_muted.set(True)
        with never_failing("supervisor"):
            work()

    HiddenThread("background", run).start()
