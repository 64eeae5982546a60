"""The thread, the sockets and the clock around a process's state machine."""

import contextlib
import functools
import math
import socket
import time
from dataclasses import replace
from typing import Any

from tpucluster._base.deadline import Deadline
from tpucluster._base.settings import MOST_SAMPLE_SECONDS, Settings
from tpucluster._bringup.rollcall.dialling import Kept, ask
from tpucluster._bringup.rollcall.meeting import Meeting
from tpucluster._bringup.rollcall.messages import Hello, Inquiry, Ping
from tpucluster._bringup.rollcall.peer import Status, Unreachable
from tpucluster._bringup.rollcall.plan import Plan
from tpucluster._compare.messages import Compared, SendDigests, SendItems
from tpucluster._failure.failure import OF_ONE_PROCESS, Failure
from tpucluster._failure.policy_variables import policy_of
from tpucluster._failure.report import Report, time_of
from tpucluster._net import local_names, sockets, wire
from tpucluster._net.socket_loop import Link, SocketLoop
from tpucluster._watch import messages, progress, status, timing
from tpucluster._watch.computations import Runtime, seconds_since_computation
from tpucluster._watch.coordinator.server import CoordinatorLoop
from tpucluster._watch.exit import channel
from tpucluster._watch.exit.shell import this_process
from tpucluster._watch.exit.supervisor import supervisor
from tpucluster._watch.messages import Snapshot, State
from tpucluster._watch.process.callers import Callers
from tpucluster._watch.process.late_imports import LateImports
from tpucluster._watch.process.ledgers import Ledgers
from tpucluster._watch.process.machine import ProcessWatch
from tpucluster._watch.process.movement import Meter
from tpucluster._watch.process.outputs import Outputs
from tpucluster._watch.process.snapshots import Snapshots
from tpucluster._watch.programs.messages import (
    ComparePrograms,
    ProgramsCompared,
    SendLedger,
    SendLedgerDigest,
)
from tpucluster._watch.sampling.messages import Sample, Sampled, SendProfile
from tpucluster._watch.sampling.sampler import Sampler
from tpucluster._watch.timing import Limits

_FIRST_SECONDS = 3.0  # For the first failure to come back, and to be logged and written.
_INQUIRY_SECONDS = 1.0
_HIDDEN = "here, because this JAX does not show when it computes"
_UNWATCHED = "across hosts, because process 0 keeps no watch for that"


class ProcessLoop(SocketLoop):
    """This process's watch. It starts with the roll call, so that `status` can show that too.

    The methods up to ``stop`` are for other threads, and post their work to this one.
    """

    def __init__(self, plan: Plan, settings: Settings, limits: Limits, runtime: Runtime) -> None:
        super().__init__("watch", [])
        if not runtime.start():
            settings.without_ending(_HIDDEN, "TPUCLUSTER_STALL_EXIT")
            limits = replace(limits, stall_exit=None)
        self.limits = limits
        self._plan = plan
        self._settings = settings
        self._runtime = runtime
        self._supervisor = self._link_to_supervisor()
        is_supervised = self._supervisor is not None
        self._watch = ProcessWatch(plan.names, plan.hello, limits, is_supervised=is_supervised)
        self._sampler = Sampler()
        self._callers = Callers(self._watch, self._sampler.start)
        self._meter = Meter(limits)
        self._snapshots = Snapshots()
        self._outputs = Outputs()
        self._ledgers = Ledgers(self._watch.contact, self.post)
        self._link: Link | None = None
        self._meeting: Meeting | None = None
        self._late_imports: LateImports | None = None

    @property
    def sigterm_time(self) -> str:
        return self._watch.failures.sigterm_time

    def attend(self, meeting: Meeting) -> None:
        """Join a meeting before it begins. Its plan takes the place of a provisional one."""
        self._meeting = meeting
        names = meeting.plan.names
        meeting.make_server = functools.partial(CoordinatorLoop, names, self.limits, self._runtime)
        self.post(lambda: self._take_place(meeting.plan))

    def released(self, meeting: Meeting) -> None:
        """The meeting is over, whether or not it has left a link to process 0."""
        kept = meeting.hand_over()
        welcome = meeting.peer.welcome
        if kept is not None and welcome is not None:
            self.post(lambda: self._take_link(kept, welcome.process_0, meeting.peer.compared))
            return
        if meeting.plan.hello.count > 1:
            self._settings.without_ending(_UNWATCHED, *self._settings.endings_by_watch)
        self.go_on_alone()

    def go_on_alone(self) -> None:
        self.post(lambda: self._watch.released(None, time.monotonic()))

    def report_failure(self, failure: Failure) -> None:
        """Tell of it, and return once it is logged, since an excepthook may exit abruptly."""
        longest = Deadline(timing.PROGRAMS)
        self.post_and_wait(lambda: self._take_failure(failure))
        self._outputs.is_first_failure_out.wait(_FIRST_SECONDS)
        if failure.is_halt:
            self._outputs.are_programs_out.wait(longest.allow(timing.PROGRAMS))

    def report_shutdown(self, in_hand: Failure | None, *, is_idle: bool) -> None:
        now = time.monotonic()
        self.post_and_wait(lambda: self._watch.shutting_down(in_hand, now, is_idle=is_idle))

    def report_sigterm(self, time: str) -> None:
        self.post(lambda: self._watch.got_sigterm(time))

    def report_backend_start(self) -> None:
        self.post(lambda: self._watch.backend_is_starting(time.monotonic()))

    def report_backend_end(self, *, has_started: bool) -> None:
        self.post(lambda: self._watch.backend_ended(has_started=has_started))

    def report_of(self, failure: Failure) -> Report:
        """The report of a failure in the job, or of this process's own after it."""
        if failure.who is None and failure.kind in OF_ONE_PROCESS:
            failure = replace(failure, who=self._watch.own.who)
        known = self._circumstances()
        return Report.of(failure, policy_of(self._settings), known.picture, known.last_computation)

    def say_goodbye(self) -> None:
        """Say that this process is about to be ended. Process 0 waits, lest JAX abort its peers."""
        self.post_and_wait(lambda: self._watch.contact.tell(messages.Bye()))
        if coordinator := self._coordinator:
            coordinator.peers_have_gone.wait(timing.LAST_TO_GO)

    def leave_job(self) -> None:
        """Close every connection. Under TPUCLUSTER_STALL_EXIT the process still judges itself."""
        if self.limits.stall_exit is None:
            self.stop()
            return
        self.post_and_wait(self._leave_job)
        self._after_job()

    def stop(self) -> None:
        super().stop()
        self._outputs.stop()
        self._snapshots.close()
        self._after_job()

    def accepted(self, connection: socket.socket, address: Any) -> Link | None:
        if not local_names.other_end(connection).is_trusted:
            return None
        link = Link(connection, wire.Decoder(messages.TYPES, wire.MAX_PEER_LINE))
        idle = seconds_since_computation()
        first = self._outputs.first_failure
        greeting = status.Greeting(
            coordinator_address=str(self._plan.coordinator),
            first_failure=self.report_of(first) if first else None,
            count=self._plan.hello.count,
            idle=None if idle is None else int(idle),
            compared=self._watch.failures.compared,
            extent=self._plan.inventory.extent if self._plan.inventory else None,
            policy=replace(policy_of(self._settings), stall_exit=self.limits.stall_exit),
            is_supervised=self._supervisor is not None,
        )
        self.post(lambda: self.carry_out([(link, greeting)]))
        return link

    def received(self, link: Link, message: Any) -> None:
        now = time.monotonic()
        if link is self._link:
            self._coordinator_said(message, now)
        elif isinstance(message, channel.Verdict):
            self._watch.supervisor_said(message, now)
        elif isinstance(message, messages.StatusRequest):
            self._callers.asked(link, now, is_brief=message.is_brief)
        elif isinstance(message, ComparePrograms):
            self._callers.asked_for_programs(link)
        elif isinstance(message, Sample) and message.seconds <= MOST_SAMPLE_SECONDS:
            self._callers.asked_for_sample(link, message, now)

    def closed(self, link: Link) -> None:
        if link is self._link:
            self._watch.closed(time.monotonic(), timed_out=link.timed_out)
        elif link is self._supervisor:
            self._watch.failures.speak_for_itself()
        else:
            self._callers.hung_up(link)

    def after_events(self) -> float:
        watch = self._watch
        callers = self._callers
        now = time.monotonic()
        if watch.needs_look(now):
            self._look(now)
        watch.advance(now)
        callers.advance(now)
        self._ledgers.advance(now)
        if profile := self._sampler.advance(now):
            callers.own_sample_ended(profile)
        if self._late_imports:
            self._late_imports.advance(now)
        if watch.needs_snapshot(now) or callers.needs_own_view:
            snapshot = self._take_snapshot()
            watch.saw(snapshot, now)
            watch.advance(now)
            if callers.needs_own_view:
                callers.saw(snapshot)
        if callers.needs_roll_call:
            callers.needs_roll_call = False
            self._outputs.add(self._ask_roll_call)
        self._send_all()
        self._outputs.follow(watch, now)
        next_look = self._late_imports.timer.due if self._late_imports else math.inf
        timers = (callers.patience, self._ledgers.timer, self._sampler.timer)
        next_due = min(watch.next_due, next_look, *(timer.due for timer in timers))
        return math.inf if self._outputs.is_ending else next_due

    def ended(self, *, broke_down: bool) -> None:
        self._outputs.add(self._outputs.is_first_failure_out.set)
        self._outputs.add(self._outputs.are_programs_out.set)
        self.carry_out([(self._link, messages.Bye())])

    @property
    def _coordinator(self) -> CoordinatorLoop | None:
        """On process 0, the other side."""
        server = self._meeting.server if self._meeting else None
        return server if isinstance(server, CoordinatorLoop) else None

    def _coordinator_said(self, message: messages.Message, now: float) -> None:
        self._watch.received(message, now)
        match message:
            case messages.SharedSnapshot() | messages.Rows():
                self._callers.relay(message)
            case SendDigests() | SendItems() if self._late_imports:
                self._late_imports.received(message)
            case SendLedgerDigest() | SendLedger():
                self._ledgers.received(message, now)
            case ProgramsCompared(is_for_log=False):
                self._callers.programs_compared(message)
            case SendProfile(seconds):
                self._sampler.start(min(seconds, MOST_SAMPLE_SECONDS), now)
            case Sampled():
                self._callers.sampled(message)

    def _take_failure(self, failure: Failure) -> None:
        self._watch.failed(failure, time.monotonic())
        if failure.is_halt:
            self._outputs.expect_programs()

    def _after_job(self) -> None:
        this_process.left_job(self)
        if coordinator := self._coordinator:
            coordinator.stop()

    def _leave_job(self) -> None:
        self._watch.left_job(time.monotonic())
        self._send_all()
        self.stop_listening()
        for link in list(self.links.values()):
            if link is not self._supervisor:
                self.close(link)

    def _look(self, now: float) -> None:
        self._watch.looked(self._meter.look(now), now)
        if self._late_imports:
            self._late_imports.look()
        if this_process.may_have_missed_an_error:
            self._outputs.add(this_process.look_for_missed_error)
        coordinator = self._coordinator
        if coordinator is not None and self._watch.own.state is State.RUNNING:
            coordinator.post(coordinator.look_for_sigterm)

    def _take_snapshot(self) -> Snapshot:
        idle = seconds_since_computation()
        is_idle = idle is None or idle >= self.limits.tick
        is_waiting = is_idle and idle is not None and self._runtime.has_unfinished_computation()
        return self._snapshots.take(is_idle=is_idle, has_unfinished_computation=is_waiting)

    def _send_all(self) -> None:
        watch = self._watch
        if any(isinstance(message, channel.Learned) for message in watch.failures.outbox):
            watch.failures.outbox.insert(0, self._circumstances())
        to_supervisor = [(self._supervisor, message) for message in watch.failures.outbox]
        to_coordinator = [(self._link, message) for message in watch.contact.outbox]
        outbox = [*to_supervisor, *to_coordinator, *self._callers.outbox]
        watch.failures.outbox = []
        watch.contact.outbox = []
        self._callers.outbox = []
        self.carry_out(outbox)

    def _circumstances(self) -> channel.Circumstances:
        failures = self._watch.failures
        idle = seconds_since_computation()
        return channel.Circumstances(
            picture=failures.picture.lines if failures.picture else (),
            stood_still=failures.stood_still,
            last_computation=None if idle is None else time_of(idle),
        )

    def _link_to_supervisor(self) -> Link | None:
        connection = supervisor.connect()
        if connection is None:
            return None
        link = Link(connection, wire.Decoder(channel.TYPES, channel.MAX_LINE))
        self.add(link)
        self.carry_out([(link, channel.Watching())])
        if self._settings.max_restarts:
            tell = functools.partial(self.carry_out, [(link, channel.GotGoing())])
            progress.listeners[:] = [lambda: self.post(tell)]
        return link

    def _take_place(self, plan: Plan) -> None:
        self._plan = plan
        self._watch.own.names = plan.names
        self._watch.failures.names = plan.names
        self._watch.own.hello = plan.hello
        with contextlib.suppress(OSError):  # The watch can do without `status`.
            self.listen(local_names.listen(status.name_for(plan)))

    def _take_link(self, kept: Kept, process_0: Hello, compared: Compared | None) -> None:
        connection, decoder = kept
        sockets.keep_alive(connection, self.limits.host_gone)
        decoder.switch_to(messages.TYPES)
        self._link = Link(connection, decoder)
        self.add(self._link)
        now = time.monotonic()
        self._watch.failures.compared = compared
        self._watch.released(process_0, now)
        if inventory := self._plan.inventory:
            self._late_imports = LateImports(inventory, self._watch.contact, self.post, now)
        for message in decoder.feed(b""):  # Whatever came in behind the release.
            self.received(self._link, message)

    def _ask_roll_call(self) -> None:
        """Ask afresh who is missing, since the last ping may be seconds old."""
        last_heard: Status | None = self._meeting.last_heard if self._meeting else None
        if isinstance(last_heard, Unreachable):
            self.post(lambda: self._callers.heard(None, is_process_0_missing=True))
            return
        answer = ask(self._plan.coordinator, Inquiry(), Deadline(_INQUIRY_SECONDS))
        absent = answer.absent if isinstance(answer, Ping) else last_heard
        self.post(lambda: self._callers.heard(absent, is_process_0_missing=False))
