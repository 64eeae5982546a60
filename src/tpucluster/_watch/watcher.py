"""The socket loop around this process's ``Witness``: its link to the hub, and `tpucluster status`.

It starts with the roll call, so that `status` can show that too, and is given the link at the
release. Its public methods are for other threads, and post their work to this one. Whatever may
block goes to ``Errands``.
"""

import contextlib
import functools
import socket
import threading
import time
from dataclasses import replace
from typing import Any

from tpucluster._errors import Problem
from tpucluster._exit.act import this_process
from tpucluster._exit.decide import Decision
from tpucluster._exit.observe import is_interactive
from tpucluster._exit.report import Report, publish
from tpucluster._log import say
from tpucluster._net import local_names, sockets, wire
from tpucluster._net.loop import Link, SocketLoop
from tpucluster._rollcall.meeting import Meeting
from tpucluster._settings import Settings
from tpucluster._threads import attempt
from tpucluster._values.deadline import Deadline
from tpucluster._watch import messages, reports, status, timing
from tpucluster._watch.errands import Errands
from tpucluster._watch.messages import Failure, Row
from tpucluster._watch.movement import Movement
from tpucluster._watch.rows import roll_call_rows, rows_with
from tpucluster._watch.snapshots import Snapshots, current_location
from tpucluster._watch.status_server import StatusServer
from tpucluster._watch.surveys import Result
from tpucluster._watch.witness import Phase, Witness

_PUBLISH_SECONDS = 2.0  # A network file system can hang.
_SEND_SECONDS = 0.5


class Watcher(SocketLoop):
    def __init__(self, meeting: Meeting, settings: Settings, limits: timing.Limits) -> None:
        listeners = []
        with contextlib.suppress(OSError):  # The watch can do without `status`.
            listeners.append(local_names.listen(status.name_for(meeting.plan)))
        super().__init__("watch", listeners)
        self.first: Report | None = None
        self._state = messages.RUNNING
        self._has_reached_backend = False
        self._meeting, self._plan, self._settings = meeting, meeting.plan, settings
        self._witness = Witness(self._plan.names, self._plan.hello, limits)
        self._limits, self._snapshots = limits, Snapshots()
        self._snapshots.start()
        self._errands = Errands()
        self._hub: Link | None = None
        self._status = StatusServer(
            self, self._plan.hello.count, self._ask_for_rows, self._rows_without_hub
        )
        self._movement: Movement | None = None
        self._next_look: float | None = None
        self._reported: Failure | None = None
        self._is_ending = False
        self._has_first = threading.Event()
        self._has_ended = threading.Event()

    def released(self) -> None:
        self.post(self._take_link)

    def report_failure(self, kind: str, error: BaseException, problem: Problem, where: str) -> None:
        self._send_failure(reports.failure_of(self._plan.hello, kind, error, problem, where))

    def report_ending(self, decision: Decision) -> None:
        self._state = messages.FAILED
        self._send_failure(reports.ending_of(self._plan.hello, decision))

    def report_shutdown(self, in_hand: Decision | None, *, is_idle: bool) -> None:
        held = in_hand and reports.ending_of(self._plan.hello, in_hand)
        if held is None and self._state != messages.FAILED:
            self._state = messages.FINISHED
        self.post(lambda: self._witness.shutting_down(held, time.monotonic(), is_idle=is_idle))

    def backend_starting(self) -> None:
        self._state, self._has_reached_backend = messages.STARTING_BACKEND, True

    def backend_start_over(self) -> None:
        if self._state == messages.STARTING_BACKEND:
            self._state = messages.RUNNING

    def report_slow_backend(self) -> None:
        self.post(lambda: self._witness.stuck_in_backend(time.monotonic()))

    def report_for(self, decision: Decision) -> Report:
        return reports.report_of(reports.ending_of(self._plan.hello, decision), self._plan.names)

    def wait_for_first_failure(self) -> None:
        """After reporting one, so that our own log and report have it before we exit."""
        self._has_first.wait(timing.ECHO + _PUBLISH_SECONDS)

    def end_if_asked(self, *, at_once: bool) -> None:
        """Keep the exiting main thread out of JAX's barrier, if a variable says how to end."""
        if self._witness.ends_at is not None:
            self._has_ended.wait()
        elif at_once:
            self.post(self._end_process)
            self._has_ended.wait()

    def stop(self) -> None:
        super().stop()
        self._errands.stop()
        self._snapshots.stop()

    def leave(self) -> None:
        """Say goodbye for a process that exits without ``shutdown()``."""
        self.stop()
        self._meeting.close()

    def accepted(self, connection: socket.socket, address: Any) -> Link | None:
        if not local_names.other_end(connection).is_trusted:
            return None
        link = Link(connection, wire.Decoder(messages.TYPES, wire.MAX_PEER_LINE))
        failures = (self.first,) if self.first else ()
        job = status.Job(str(self._plan.coordinator), failures, self._plan.hello.count)
        self.post(lambda: self.carry_out([(link, job)]))
        self._status.greeted(link)
        return link

    def received(self, link: Link, message: Any) -> None:
        if link is not self._hub:
            if isinstance(message, messages.Survey):
                self.post(lambda: self._status.requested(link, is_brief=message.is_brief))
            return
        self._witness.received(message, time.monotonic())
        if isinstance(message, messages.Where):
            snapshot = self._snapshots.take() if message.wants_snapshot else None
            here = (self._state, current_location(), self._has_reached_backend, snapshot)
            self._witness.tell(messages.Here(message.number, *here))
        elif isinstance(message, messages.Shared | messages.Rows):
            self._status.relay(message)

    def closed(self, link: Link) -> None:
        if link is self._hub and self._plan.hello.rank == 0:
            self._witness.received(messages.Bye(), time.monotonic())  # It has not lost itself.
        elif link is self._hub:
            self._witness.closed(time.monotonic(), timed_out=link.timed_out)

    def after_events(self) -> float | None:
        witness, now = self._witness, time.monotonic()
        if self._next_look is not None and now >= self._next_look:
            self._next_look = now + self._limits.tick
            witness.looked_at_itself(
                self._movement.seconds_still(now) if self._movement else 0, now
            )
        witness.advance(now)
        self._status.advance(now)
        self._pass_on()
        if witness.ends_at is not None and now >= witness.ends_at and self.first is not None:
            self._end_process()
        dues = [witness.next_due, self._status.next_due, self._next_look]
        due = min(filter(None, dues), default=None)
        return None if due is None or self._is_ending else max(0, due - time.monotonic())

    def ended(self, *, broke_down: bool) -> None:
        if self._movement is not None:
            self._movement.close()
        self._errands.add(self._has_first.set)
        self._errands.add(self._has_ended.set)
        self.carry_out([(self._hub, messages.Bye())])

    def _send_failure(self, failure: Failure) -> None:
        """It returns once that is sent, since an excepthook may well call ``os._exit``."""
        is_sent = threading.Event()
        self.post(lambda: self._witness.failed(failure, time.monotonic()))
        self.post(self._pass_on)
        self.post(is_sent.set)
        is_sent.wait(_SEND_SECONDS)

    def _pass_on(self) -> None:
        """Send, log and report what the witness has for that."""
        witness = self._witness
        outbox, witness.outbox = witness.outbox, []
        self.carry_out((self._hub, message) for message in outbox)
        while witness.lines:
            self._errands.add(functools.partial(say, witness.lines.pop(0)))
        if witness.first is not None and witness.first is not self._reported:
            self._reported = witness.first
            self.first = self._report_of(witness.first)
            write = functools.partial(publish, self.first, self._settings)
            self._errands.add(lambda: attempt(write, _PUBLISH_SECONDS))
            self._errands.add(self._has_first.set)

    def _take_link(self) -> None:
        kept, welcome = self._meeting.take_connection(), self._meeting.peer.welcome
        self._witness.released(
            welcome.pid if kept and welcome else None,
            knows_stalls=bool(welcome and welcome.knows_stalls),
        )
        self._start_looking(is_alone=kept is None)
        if kept is not None:
            connection, decoder = kept
            sockets.keep_alive(connection, self._limits.host_gone)
            decoder.classes, decoder.last = messages.TYPES, ()
            self._hub = Link(connection, decoder)
            self.add(self._hub)
            for message in decoder.feed(b""):  # Whatever came in behind the release.
                self.received(self._hub, message)

    def _start_looking(self, *, is_alone: bool) -> None:
        limits, now = self._limits, time.monotonic()
        if not is_alone or (self._plan.hello.count == 1 and limits.stall_exit):
            self._next_look = now + limits.tick
            if (limits.stall_warn or limits.stall_exit) and not is_interactive():
                self._movement = Movement(now, long_wait=limits.still / 3)

    def _report_of(self, failure: Failure) -> Report:
        if failure.kind == messages.STALLED:
            failure = replace(failure, status=self._settings.failure_status(retryable=True))
        return reports.report_of(failure, self._plan.names).of_launch(self._settings)

    def _own_row(self) -> Row:
        own, names = self._plan.hello, self._plan.names
        host = names.host(own.rank) or own.host
        return Row(own.rank, names.title(own.rank), self._state, host, own.pid, current_location())

    def _ask_for_rows(self, is_brief: bool) -> None:
        if self._witness.phase is Phase.ROLL_CALL:
            self._errands.add(self._ask_roll_call)
        elif self._witness.phase is Phase.ALONE:
            self._status.answer(self._rows_without_hub())
        else:
            self._witness.tell(messages.Survey(is_brief))

    def _ask_roll_call(self) -> None:
        rows = roll_call_rows(self._plan, self._own_row(), self._meeting.peer.status)
        self.post(lambda: self._status.answer(Result(rows, {})))

    def _rows_without_hub(self) -> Result:
        known = {0: messages.NO_ANSWER} if self._witness.phase is Phase.WATCHING else {}
        if (first := self._witness.first) and first.kind not in (
            messages.STALLED,
            messages.LEFT_EARLY,
        ):
            known[first.rank] = messages.LOST if first.kind == messages.LOST else messages.FAILED
        rows = rows_with(self._plan, replace(self._own_row(), snapshot=1), known)
        return Result(rows, {1: self._snapshots.take()})

    def _end_process(self) -> None:
        if not self._is_ending:
            self._is_ending = True
            self.carry_out([(self._hub, messages.Bye())])
            is_retryable = bool(self.first and self.first.retryable)
            self._errands.add(
                lambda: this_process.end(retryable=is_retryable, last=self._wait_for_peers)
            )

    def _wait_for_peers(self) -> None:
        """A peer that outlived process 0 would be aborted by JAX, whatever its own status."""
        if (server := self._meeting.server) is not None:
            patience = Deadline(timing.LAST_TO_GO)
            while len(server.links) > 1 and not patience.expired():
                patience.sleep(0.01)
