"""The socket loop around this process's ``Witness``: its link to the hub, and `tpucluster status`.

It starts with the roll call, so that `status` can show that too, and is given the link at the
release. Its public methods are for other threads, and post their work to this one. Whatever may
block goes to ``Errands``.
"""

import contextlib
import functools
import socket
import sys
import threading
import time
from typing import Any

from tpucluster._errors import Problem
from tpucluster._exit.act import this_process
from tpucluster._exit.decide import Decision
from tpucluster._exit.report import Report, publish
from tpucluster._net import local_names, sockets
from tpucluster._net.loop import Link, SocketLoop
from tpucluster._own_code import location, places_of
from tpucluster._rollcall.meeting import Meeting
from tpucluster._settings import Settings
from tpucluster._values.deadline import Deadline
from tpucluster._values.log import say
from tpucluster._values.threads import attempt
from tpucluster._watch import messages, reports, status, timing
from tpucluster._watch.errands import Errands
from tpucluster._watch.hub import in_parts
from tpucluster._watch.messages import Failure, Row
from tpucluster._watch.rows import roll_call_rows, rows_with
from tpucluster._watch.witness import Phase, Witness

_PUBLISH_SECONDS = 2.0  # A network file system can hang.
_SEND_SECONDS = 0.5


class Watcher(SocketLoop):
    def __init__(self, meeting: Meeting, settings: Settings) -> None:
        listeners = []
        with contextlib.suppress(OSError):  # The watch can do without `status`.
            listeners.append(local_names.listen(status.name_for(meeting.plan)))
        super().__init__("watch", listeners)
        self.first: Report | None = None
        self.state = messages.RUNNING
        self.has_reached_backend = False
        self._meeting, self._plan, self._settings = meeting, meeting.plan, settings
        self._witness = Witness(self._plan.names, self._plan.hello.count, settings.exit_after)
        self._errands = Errands()
        self._hub: Link | None = None
        self._callers: list[Link] = []  # Of `status`, waiting for rows.
        self._rows: list[messages.Rows] = []
        self._rows_due: float | None = None
        self._is_ending = False
        self._has_first = threading.Event()
        self._has_ended = threading.Event()

    def released(self) -> None:
        self.post(self._take_link)

    def report_failure(self, kind: str, error: BaseException, problem: Problem, where: str) -> None:
        self._send_failure(reports.failure_of(self._plan.hello, kind, error, problem, where))

    def report_ending(self, decision: Decision) -> None:
        self.state = messages.FAILED
        self._send_failure(reports.ending_of(self._plan.hello, decision))

    def report_shutdown(self, in_hand: Decision | None, *, is_idle: bool) -> None:
        held = in_hand and reports.ending_of(self._plan.hello, in_hand)
        if held is None and self.state != messages.FAILED:
            self.state = messages.FINISHED
        self.post(lambda: self._witness.shutting_down(held, time.monotonic(), is_idle=is_idle))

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

    def leave(self) -> None:
        """Say goodbye for a process that exits without ``shutdown()``."""
        self.stop()
        self._meeting.close()

    def accepted(self, connection: socket.socket, address: Any) -> Link | None:
        if not local_names.other_end(connection).is_trusted:
            return None
        link = Link(connection, None)
        self.post(lambda: self._greet_caller(link))
        return link

    def received(self, link: Link, message: Any) -> None:
        if isinstance(message, messages.Where):
            here = (self.state, _main_location(), self.has_reached_backend)
            self._witness.tell(messages.Here(message.number, *here))
        elif isinstance(message, messages.Rows):
            self._rows.append(message)
            if message.is_last:
                rows, self._rows = self._rows, []
                self._answer_callers(rows)
        else:
            self._witness.received(message, time.monotonic())

    def closed(self, link: Link) -> None:
        if link is self._hub and self._plan.hello.rank == 0:
            self._witness.received(messages.Bye(), time.monotonic())  # It has not lost itself.
        elif link is self._hub:
            self._witness.closed(timing.HOST_GONE * link.timed_out)

    def after_events(self) -> float | None:
        witness, now = self._witness, time.monotonic()
        witness.advance(now)
        self._pass_on()
        if self._rows_due is not None and now >= self._rows_due:
            self._answer_callers(
                in_parts(rows_with(self._plan, self._own_row(), {0: messages.NO_ANSWER}))
            )
        if witness.ends_at is not None and now >= witness.ends_at and self.first is not None:
            self._end_process()
        due = min(filter(None, [witness.next_due, self._rows_due]), default=None)
        return None if due is None or self._is_ending else max(0, due - time.monotonic())

    def ended(self, *, broke_down: bool) -> None:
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
        if witness.first and (self.first is None or self.first.ranks != (witness.first.rank,)):
            self.first = reports.report_of(witness.first, self._plan.names).of_launch(
                self._settings
            )
            write = functools.partial(publish, self.first, self._settings)
            self._errands.add(lambda: attempt(write, _PUBLISH_SECONDS))
            self._errands.add(self._has_first.set)

    def _take_link(self) -> None:
        kept, welcome = self._meeting.take_connection(), self._meeting.peer.welcome
        self._witness.released(welcome.pid if kept and welcome else None)
        if kept is not None:
            connection, decoder = kept
            sockets.keep_alive(connection, timing.HOST_GONE)
            decoder.classes, decoder.last = messages.TYPES, ()
            self._hub = Link(connection, decoder)
            self.add(self._hub)
            for message in decoder.feed(b""):  # Whatever came in behind the release.
                self.received(self._hub, message)

    def _own_row(self) -> Row:
        own, names = self._plan.hello, self._plan.names
        host = names.host(own.rank) or own.host
        return Row(own.rank, names.title(own.rank), self.state, host, own.pid, _main_location())

    def _greet_caller(self, link: Link) -> None:
        self.identify(link)
        self._callers.append(link)
        job = status.Job(str(self._plan.coordinator), (self.first,) if self.first else ())
        self.carry_out([(link, job)])
        phase, first = self._witness.phase, self._witness.first
        if phase is Phase.ROLL_CALL:
            self._errands.add(self._ask_roll_call)
        elif phase is Phase.ALONE:
            known = (
                {first.rank: messages.LOST if first.kind == messages.LOST else messages.FAILED}
                if first
                else {}
            )
            self._answer_callers(in_parts(rows_with(self._plan, self._own_row(), known)))
        elif self._rows_due is None:
            self._rows_due = time.monotonic() + timing.HUB_ANSWER
            self._witness.tell(messages.Survey())

    def _ask_roll_call(self) -> None:
        rows = roll_call_rows(self._plan, self._own_row(), self._meeting.peer.status)
        self.post(lambda: self._answer_callers(in_parts(rows)))

    def _answer_callers(self, parts: list[messages.Rows]) -> None:
        self.carry_out((link, part) for part in parts for link in self._callers)
        self._callers, self._rows_due = [], None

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


def _main_location() -> str:
    return location(places_of(sys._current_frames().get(threading.main_thread().ident or 0)))
