"""The thread, the sockets and the clock around a supervisor's state machine."""

import collections
import contextlib
import functools
import os
import socket
import time
from collections.abc import Callable
from typing import Any

from tpucluster._base import variables
from tpucluster._base.deadline import Deadline
from tpucluster._base.log import is_muted, never_failing, warn
from tpucluster._base.settings import Settings
from tpucluster._base.threads import HiddenThread, attempt
from tpucluster._bringup.rollcall.dialling import Kept
from tpucluster._failure import publishing
from tpucluster._host.processes import own_age
from tpucluster._net import local_names, wire
from tpucluster._net.socket_loop import Link, SocketLoop
from tpucluster._supervisor import actions, leftovers, meeting, messages
from tpucluster._supervisor.autopsy import SAMPLE_SECONDS, Autopsy
from tpucluster._supervisor.events import CommandEnded, Event
from tpucluster._supervisor.hub_server import HubLoop
from tpucluster._supervisor.machine import Phase, SupervisorMachine
from tpucluster._supervisor.parent import Parent
from tpucluster._supervisor.pod import PodStage
from tpucluster._supervisor.restarts import Policy
from tpucluster._supervisor.setup import Setup
from tpucluster._watch.exit import channel
from tpucluster._watch.timers import Timer

_PUBLISH_SECONDS = 2.0  # A network file system can hang.
_TURNS_FOR_LAST_WORDS = 3  # In which a dead command's connections are read to their ends.
_LOCAL_TYPES = channel.TYPES | messages.LOCAL_TYPES


class SupervisorLoop(SocketLoop):
    """Serves the command's processes, `status` and the link to the hub."""

    def __init__(self, parent: Parent, setup: Setup) -> None:
        super().__init__("supervisor", filter(None, [setup.listener]))
        settings = Settings()
        settings = settings.without(*variables.malformed(settings))  # The command names those.
        policy = Policy(
            setup.max_restarts, settings.exit_after, settings.stall_exit, settings.retry_status
        )
        self._parent = parent
        self._setup = setup
        self._settings = settings
        self._machine = SupervisorMachine(policy, parent.command_pid, time.monotonic() - own_age())
        self._autopsy = Autopsy(setup.crash_file, setup.oom_kills)
        self._next_sample = Timer()
        self._pids: dict[Link, int] = {}  # At the other end of each local link.
        self._locators: set[Link] = set()
        self._later = collections.deque[Callable[[], object]]()  # One for each turn.
        self._launch: meeting.Launch | None = None
        self._hub_link: Link | None = None
        self._hub: HubLoop | None = None

    def start(self) -> None:
        self._next_sample.start(time.monotonic() + SAMPLE_SECONDS)
        self._parent.listen(lambda event: self.post(lambda: self._take(event)))
        super().start()
        _in_background(self._meet)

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
            self.carry_out([(link, self._description(now)), (link, None)])
        elif isinstance(message, messages.NewerLaunch):
            self._machine.newer_launch_started(now - message.age / 1000)
        elif link in self._pids:
            if isinstance(message, channel.ImportedJax):
                self._locators.add(link)
            self._machine.process_said(self._pids[link], message, now)

    def closed(self, link: Link) -> None:
        now = time.monotonic()
        pid = self._pids.pop(link, None)
        if link is self._hub_link:
            self._machine.hub_closed(now, timed_out=link.timed_out)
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

    def _take(self, event: Event) -> None:
        if not isinstance(event, CommandEnded):
            self._machine.signal_came(event.number)
            return
        death = self._autopsy.examine(event)
        self._later += [lambda: None] * _TURNS_FOR_LAST_WORDS
        self._later.append(lambda: self._machine.command_ended(death, time.monotonic()))

    def _send_to_hub(self) -> None:
        outbox = self._machine.pod.outbox
        if self._hub_link is not None:
            self.carry_out([(self._hub_link, message) for message in outbox])
            outbox.clear()

    def _act(self, action: actions.Action) -> None:
        spared = [*self._setup.other_children, self._parent.witness_pid]
        match action:
            case actions.Say(text, kind, fields):
                warn(text, kind, **fields)
            case actions.WriteReport():
                attempt(functools.partial(self._write_report, action), _PUBLISH_SECONDS)
            case actions.AskWhere():
                self.carry_out([(link, channel.Locate()) for link in self._locators])
            case actions.Kill(pid):
                leftovers.kill_family(pid or os.getpid(), spared)
            case actions.CleanUp(port, seconds):
                self._parent.wait_longer(seconds)
                _in_background(lambda: self._clean_up(port, spared))
            case actions.StartAgain(number):
                self._autopsy.begin_attempt()
                self._parent.restart(number, functools.partial(self._started_again, number))
            case actions.LeavePod(is_superseded):
                self._close_hub_link()
                self._stop_hub(is_superseded=is_superseded)
            case actions.DialAgain() if self._launch is not None:
                self._close_hub_link()
                _in_background(functools.partial(self._find_hub, self._launch))
            case actions.Exit(status):
                self._parent.exit(status)

    def _write_report(self, action: actions.WriteReport) -> None:
        settings = self._settings
        if action.path:
            settings = Settings({**settings.environ, "TPUCLUSTER_REPORT": action.path})
        publishing.take_over(settings)
        if action.report is None:
            publishing.retract()
        else:
            publishing.publish(action.report, settings)

    def _clean_up(self, port: int | None, spared: list[int | None]) -> None:
        try:
            deadline = Deadline(leftovers.FREE_SECONDS)
            leftovers.kill_all(spared, deadline)
            if port is not None:
                leftovers.wait_until_free(port, self._settings, deadline)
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
        return messages.Description(
            pid=os.getpid(),
            command_pid=machine.attempt.command_pid if is_running else None,
            state=machine.attempt.process.stage.value if is_running else "ended",
            seconds=max(0, int(now - machine.attempt.began)),
            restarts=machine.attempt.number,
            max_restarts=self._setup.max_restarts,
            supervisors_met=machine.pod.stage is PodStage.MET,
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
        self._hub, port = opened
        return [port]

    def _take_place(self, launch: meeting.Launch) -> None:
        self._launch = launch
        self._machine.placed(launch.plan.names, launch.join.rank)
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
