"""The threads, sockets and clock around the watch's two state machines."""

import contextlib
import functools
import queue
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tpucluster._exit import report
from tpucluster._exit.machine import Ending
from tpucluster._exit.shell import this_process
from tpucluster._log import never_failing, warn
from tpucluster._net import local_names, sockets, wire
from tpucluster._net.loop import Link, SocketLoop
from tpucluster._rollcall.channel import Kept, RollCallLoop, ask
from tpucluster._rollcall.meeting import Meeting
from tpucluster._rollcall.messages import Inquiry, Ping, Welcome
from tpucluster._rollcall.peer import Status, Unreachable
from tpucluster._rollcall.plan import Plan
from tpucluster._settings import Settings
from tpucluster._threads import HiddenThread, call_within
from tpucluster._values.deadline import Deadline
from tpucluster._watch import messages, process, status, text, timing
from tpucluster._watch.computations import Runtime, seconds_since_computation
from tpucluster._watch.coordinator import CoordinatorWatch
from tpucluster._watch.messages import Activity
from tpucluster._watch.movement import Meter
from tpucluster._watch.snapshots import Snapshots
from tpucluster._watch.timing import Limits, Timer

_SEND_SECONDS = 0.5
_FIRST_SECONDS = 3.0  # For the first failure to come back, and to be logged and written.
_STOP_SECONDS = 3.0
_INQUIRY_SECONDS = 1.0
_HIDDEN = "here, because this JAX does not show when it computes"
_UNWATCHED = "across hosts, because process 0 keeps no watch for that"
_PHASES = {messages.CONNECT: report.BRING_UP, messages.BACKEND: report.BACKEND}


class CoordinatorLoop(RollCallLoop):
    """Process 0's roll call, which goes on to serve the watch over the same connections."""

    def __init__(self, plan: Plan, limits: Limits, runtime: Runtime, *roll_call: Any) -> None:
        super().__init__(*roll_call)
        self._names, self._limits, self._runtime = plan.names, limits, runtime
        self._watch: CoordinatorWatch | None = None
        self._sigterm, self._has_asked_at_close = "", False

    def look_for_sigterm(self, *, may_wait: bool = False) -> None:
        """The peers are told in good time, since JAX's record goes with process 0."""
        if self._watch is not None and not self._sigterm:
            ask = functools.partial(self._runtime.sigterm_time, may_wait=may_wait)
            with contextlib.suppress(TimeoutError):
                self._sigterm = call_within(_SEND_SECONDS, ask)
            self._watch.tell_all([messages.Sigterm(self._sigterm)] if self._sigterm else [])

    def roll_call_ended(self) -> None:
        kept = {link: rank for link, rank in self.roster.kept.items() if link in self.links}
        if not kept:
            self.finish()
            return
        self._names.hellos = self.roster.table.attendance
        self._watch = CoordinatorWatch(self._names, kept, self._limits, time.monotonic())
        for link in map(self.links.__getitem__, kept):
            link.decoder = wire.Decoder(messages.TYPES, messages.MAX_LINE)
            sockets.keep_alive(link.socket, self._limits.host_gone)

    def received(self, link: Link, message: Any) -> None:
        if self._watch is None:
            super().received(link, message)
        elif link in self._watch.links:
            self._watch.received(link, message, time.monotonic())

    def closed(self, link: Link) -> None:
        if self._watch is None:
            super().closed(link)
        else:
            self._watch.closed(link, time.monotonic(), timed_out=link.timed_out)
            if self._watch.timers.is_running(Timer.SETTLE) and not self._has_asked_at_close:
                self._has_asked_at_close = True
                self.look_for_sigterm(may_wait=True)

    def after_events(self) -> float | None:
        if (watch := self._watch) is None:
            return super().after_events()
        watch.advance(time.monotonic())
        while watch.outbox:
            outbox, watch.outbox = watch.outbox, []
            self.carry_out(outbox)
        if len(self.links) <= 1:
            self.peers_have_gone.set()
        return watch.timers.next_due

    def ended(self, *, broke_down: bool) -> None:
        super().ended(broke_down=broke_down)
        if self._watch is not None:
            # Even after a fault of ours, nobody may take the close for process 0's death.
            if not broke_down:
                self._watch.settle(time.monotonic())
                self.carry_out(self._watch.outbox)
            self.carry_out((link, messages.Bye()) for link in list(self.links))


class ProcessLoop(SocketLoop):
    """It starts with the roll call, so that `tpucluster status` can show that too.

    The methods up to ``stop`` are for other threads, and post their work to this one. What may
    block is an errand for a second thread, which starts now: Python 3.12 starts none at exit.
    """

    def __init__(self, plan: Plan, settings: Settings, limits: Limits, runtime: Runtime) -> None:
        super().__init__("watch", [])
        if not runtime.start():
            settings.without_ending(_HIDDEN, "TPUCLUSTER_STALL_EXIT")
            limits = replace(limits, stall_exit=None)
        self._plan, self._settings, self.limits, self._runtime = plan, settings, limits, runtime
        self._watch = process.ProcessWatch(plan.names, plan.hello, limits)
        self._callers, self._snapshots = process.Callers(self._watch), Snapshots()
        self._meter = Meter(limits)
        self._looked_at = 0.0
        self._link: Link | None = None
        self._last_heard: Status | None = None
        self._coordinator: CoordinatorLoop | None = None
        self._first: report.Report | None = None
        self._reported: object = (None, process.Findings())
        self._is_ending, self._has_first = False, threading.Event()
        self._errands: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._errand_thread = HiddenThread("errands", self._run_errands)
        self._errand_thread.start()

    def attend(self, meeting: Meeting) -> None:
        """Before the meeting begins. Its plan takes the place of a provisional one."""
        facts = (meeting.plan, self.limits, self._runtime)
        meeting.make_server = functools.partial(CoordinatorLoop, *facts)
        meeting.on_news = lambda news: self.post(lambda: setattr(self, "_last_heard", news))
        self.post(lambda: self._take_place(meeting.plan))

    def released(self, meeting: Meeting) -> None:
        """The meeting is over, whether or not it has left a link to process 0."""
        kept, welcome = meeting.take_connection(), meeting.peer.welcome
        if isinstance(meeting.server, CoordinatorLoop):
            self._coordinator = meeting.server
        if meeting.plan.hello.count > 1 and not kept:
            self._settings.without_ending(_UNWATCHED)
        self.post(lambda: self._take_link(kept, welcome))

    def go_on_alone(self) -> None:
        self.post(lambda: self._take_link(None, None))

    def report_failure(self, ending: Ending, kind: str = messages.RAISED) -> None:
        """It returns once that is sent and logged, since an excepthook may well exit abruptly."""
        self.post_and_wait(lambda: self._watch.failed(ending, time.monotonic(), kind))
        self._has_first.wait(_FIRST_SECONDS)

    def report_shutdown(self, in_hand: Ending | None, *, is_idle: bool) -> None:
        now = time.monotonic()
        self.post_and_wait(lambda: self._watch.shutting_down(in_hand, now, is_idle=is_idle))

    def report_backend(self, *, is_starting: bool) -> None:
        self.post(lambda: self._watch.backend_is_starting(is_starting, time.monotonic()))

    def report_of(self, ending: Ending) -> report.Report:
        return self._report_of(self._watch.failure_of(ending), process.Findings())

    def say_goodbye(self) -> None:
        """Process 0 goes last: JAX would abort a peer that outlived it, whatever its status."""
        self.post_and_wait(lambda: self._watch.tell(messages.Bye()))
        if self._coordinator is not None:
            self._coordinator.peers_have_gone.wait(timing.LAST_TO_GO)

    def stop(self) -> None:
        super().stop()
        self._errands.put(None)
        self._errand_thread.join(_STOP_SECONDS)
        self._snapshots.close()
        this_process.watch_ended(self)
        if self._coordinator is not None:
            self._coordinator.stop()

    def accepted(self, connection: socket.socket, address: Any) -> Link | None:
        if not local_names.other_end(connection).is_trusted:
            return None
        link = Link(connection, wire.Decoder(messages.TYPES, wire.MAX_PEER_LINE))
        failures = (self._first,) if self._first else ()
        idle = None if (seconds := seconds_since_computation()) is None else int(seconds)
        address, count = str(self._plan.coordinator), self._plan.hello.count
        greeting = status.Greeting(address, failures, count, idle)
        self.post(lambda: self.carry_out([(link, greeting)]))
        self._callers.came(link, time.monotonic())
        return link

    def received(self, link: Link, message: Any) -> None:
        if link is self._link:
            self._watch.received(message, time.monotonic())
            if isinstance(message, messages.Shared | messages.Rows):
                self._callers.relay(message)
        elif isinstance(message, messages.Survey):
            self._callers.asked(link, time.monotonic(), is_brief=message.is_brief)

    def closed(self, link: Link) -> None:
        if link is self._link:
            self._watch.closed(time.monotonic(), timed_out=link.timed_out)

    def after_events(self) -> float | None:
        watch, callers, now = self._watch, self._callers, time.monotonic()
        if watch.needs_look(now):
            watch.looked(self._look(now), now)
            if self._coordinator is not None and watch.state == messages.RUNNING:
                self._coordinator.post(self._coordinator.look_for_sigterm)
        watch.advance(now)
        callers.advance(now)
        if watch.questions or callers.needs_own_view:
            is_idle = (seconds_since_computation() or 0) >= self.limits.tick
            is_computing = is_idle and self._runtime.has_unfinished_computation()
            snapshot = self._snapshots.take(has_unfinished_computation=is_computing)
            location = snapshot.location
            watch.saw(location, snapshot, now)
            if callers.needs_own_view:
                callers.saw(location, snapshot)
        if callers.needs_roll_call:
            callers.needs_roll_call = False
            self._errands.put(functools.partial(self._ask_roll_call, self._last_heard))
        self._pass_on(now)
        return None if self._is_ending else watch.next_due

    def ended(self, *, broke_down: bool) -> None:
        self._errands.put(self._has_first.set)
        self.carry_out([(self._link, messages.Bye())])

    def _look(self, now: float) -> process.Sign | None:
        movement = self._meter.look(now)
        last_look = self._looked_at
        self._looked_at = now
        is_computing = movement.activity in (Activity.COMPUTING, Activity.UNMEASURED)
        is_excused = movement.activity in (Activity.IN_MAY_TAKE, Activity.COMPILING)
        is_recent = (
            now - movement.at < self.limits.idle if is_computing else movement.at > last_look
        )
        if is_recent:
            return process.Sign(movement.at, movement.activity.value, is_computing, is_excused)
        return process.Sign(movement.at) if movement.measured_since == now else None

    def _pass_on(self, now: float) -> None:
        watch, errand = self._watch, self._errands.put
        outbox = [*((self._link, message) for message in watch.outbox), *self._callers.outbox]
        watch.outbox, self._callers.outbox = [], []
        self.carry_out(outbox)
        if watch.ends_at is not None:
            this_process.will_end(watch.ends_at)
        while watch.lines:
            line = watch.lines.pop(0)
            errand(functools.partial(warn, line.text, **line.facts))
        if watch.first is not None and self._reported != (watch.first, watch.findings):
            self._reported = (watch.first, watch.findings)
            first = self._first = self._report_of(watch.first, watch.findings)
            errand(lambda: this_process.failed(first, self._settings, is_first=True))
            errand(self._has_first.set)
        if watch.is_to_end(now) and not self._is_ending:
            self._is_ending = True
            errand(this_process.grace_ended)

    def _take_place(self, plan: Plan) -> None:
        self._plan, self._watch.names, self._watch.own = plan, plan.names, plan.hello
        with contextlib.suppress(OSError):  # The watch can do without `status`.
            self.listen(local_names.listen(status.name_for(plan)))

    def _take_link(self, kept: Kept | None, welcome: Welcome | None) -> None:
        self._watch.released(welcome if kept else None, time.monotonic())
        if kept is not None:
            connection, decoder = kept
            sockets.keep_alive(connection, self.limits.host_gone)
            decoder.classes, decoder.last = messages.TYPES, ()
            self._link = Link(connection, decoder)
            self.add(self._link)
            for message in decoder.feed(b""):  # Whatever came in behind the release.
                self.received(self._link, message)

    def _report_of(self, failure: messages.Failure, findings: process.Findings) -> report.Report:
        names, is_stall = self._plan.names, failure.kind == messages.STALLED
        problem = text.problem_of(failure, names)
        ranks = tuple(dict.fromkeys([*findings.ranks, *process.culprits_of(failure)]))
        hosts = (names.host(rank) or {failure.rank: failure.host}.get(rank) for rank in ranks)
        idle = seconds_since_computation()
        return report.Report(
            error=process.error_of(failure),
            message=" ".join([problem.message, *findings.notes, findings.alike]).rstrip(),
            fix=problem.fix,
            retryable=problem.retryable,
            ranks=ranks,
            hosts=tuple(filter(None, hosts)),
            phase=_PHASES.get(failure.kind, report.RUNNING),
            status=self._settings.failure_status(retryable=True) if is_stall else failure.status,
            picture=findings.picture,
            last_computation=None if idle is None else report.time_of(idle),
        ).of_launch(self._settings)

    def _ask_roll_call(self, last_heard: Status | None) -> None:
        """Afresh, since its last ping may be seconds old."""
        is_missing, absent = isinstance(last_heard, Unreachable), None
        if not isinstance(last_heard, Unreachable):
            answer = ask(self._plan.coordinator, Inquiry(), Deadline(_INQUIRY_SECONDS))
            absent = answer.absent if isinstance(answer, Ping) else last_heard
        self.post(lambda: self._callers.heard(absent, is_coordinator_missing=is_missing))

    def _run_errands(self) -> None:
        while (errand := self._errands.get()) is not None:
            with never_failing():
                errand()
