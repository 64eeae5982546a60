"""A process's side of the roll call, as a state machine without I/O.

    DIALLING --connected--> GREETING --Welcome--> WAITING --its time is up--> LEAVING
       ^                       |                     |                           |
       `-----the connection is lost, or it is somebody else's roll call----------'

A verdict leads from any phase to DONE, and so does a lost connection once the time is up. Until
then a loss is not final, because process 0 may be restarting. The shell reports each event with the
time, and sends whatever it then finds in ``outbox``.
"""

import enum
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from tpucluster._bringup.rollcall import messages, timing
from tpucluster._bringup.rollcall.messages import ConflictKind, Destination, Hello, Note, NoteKind
from tpucluster._compare.messages import Compared, Items, SendItems


class PeerPhase(enum.Enum):
    """See the module's docstring."""

    DIALLING = enum.auto()
    GREETING = enum.auto()
    WAITING = enum.auto()
    LEAVING = enum.auto()
    DONE = enum.auto()


class Symptom(str, enum.Enum):
    """What a process finds at process 0's address in place of its roll call."""

    REFUSED = "refused"
    DROPPED = "dropped"
    UNRESPONSIVE = "unresponsive"
    JAX = "jax"
    OTHER_LAUNCH = "other-launch"
    OTHER_RELEASE = "other-release"

    @property
    def is_nobody_there(self) -> bool:
        return self in (Symptom.REFUSED, Symptom.DROPPED)


@dataclass(frozen=True)
class Unreachable:
    """There is no roll call for this launch at process 0's address."""

    symptom: Symptom = Symptom.UNRESPONSIVE
    seen_before: bool = False
    failure: Note | None = None  # What process 0 said before it stopped.
    other_run: str = ""
    # OTHER_LAUNCH or OTHER_RELEASE, if it met one. That process 0 may have timed out since.
    mismatch: Symptom | None = None


class FinalPing(NamedTuple):
    """The ping that precedes the release, and when it came."""

    ping: messages.Ping
    at: float


Outcome = messages.Verdict | Unreachable
Status = messages.Absent | Unreachable


class Peer:
    """See the module's docstring.

    In a job, finding process 0 and waiting for the rest have ``seconds`` each. For any other
    purpose they share one limit, and a port that is in use is left alone.
    """

    def __init__(
        self, hello: Hello, now: float, seconds: float, items: Callable[[], Iterable[Items]] = tuple
    ) -> None:
        self.phase = PeerPhase.DIALLING
        self.outbox: list[messages.Message] = []
        self.deadline = now + seconds
        self.pause = 0.0  # Before the next dial.
        self.welcomed_at = now
        self.outcome: Outcome = Unreachable()
        self.status: Status | None = None  # What it is waiting for, when that is known.
        self.notes: list[Note] = []  # The job's troubles, each once.
        self.welcome: messages.Welcome | None = None
        self.final_ping: FinalPing | None = None  # A job's shell confirms it when that is safe.
        # From then on it goes on with a JAX that answers on the port.
        self.joins_jax_from = 0.0 if hello.may_join_jax else math.inf
        self.compared: Compared | None = None
        self.unwatched: messages.Absent | None = None
        self._start = now
        self._seconds = seconds
        self._connected_at = 0.0
        self._answer_due = 0.0
        self._items = items
        self._hello = hello
        self._unconfirmed_for: Note | None = None

    @property
    def is_connected(self) -> bool:
        return self.phase not in (PeerPhase.DIALLING, PeerPhase.DONE)

    def seconds_left(self, now: float) -> float:
        """The time until its own deadline, or process 0's as the final ping gave it."""
        end = self.deadline
        if self.final_ping is not None and self.final_ping.ping.left is not None:
            end = min(end, self.final_ping.at + self.final_ping.ping.left / 1000)
        return max(0.0, end - now)

    def connected(self, now: float) -> None:
        self.phase = PeerPhase.GREETING
        self.outbox = [self._hello.aged(now - self._start)]
        self._connected_at = now
        self._answer_due = now + timing.greeting(self._hello.count)
        self._unconfirmed_for = None

    def disconnected(
        self, now: float, symptom: Symptom = Symptom.UNRESPONSIVE, other_run: str = ""
    ) -> None:
        """The dial has failed, or the connection has ended."""
        self.phase = PeerPhase.DIALLING
        self.status = self._unreachable(symptom, other_run)
        self.final_ping = None
        self.pause = timing.redial(
            self._hello.count, now - self._start, is_nobody_there=symptom.is_nobody_there
        )
        if now >= self.deadline:
            self.finish(self.status)

    def met_jax(self, now: float, symptom: Symptom = Symptom.JAX) -> None:
        """The port answered as JAX does, or as a tpucluster that this one cannot talk to."""
        if self._hello.yields_port:
            self.finish(messages.Busy())
        elif now < self.joins_jax_from:
            self.disconnected(now, symptom)
        else:
            self.finish(messages.Release(Destination.JAX_ALONE))

    def received(self, message: messages.Message, now: float) -> None:
        own = self._hello
        match message:
            case messages.Busy(is_other_job) if is_other_job or not own.yields_port:
                self.disconnected(now)  # That roll call is somebody else's, and ours may follow.
            case messages.Conflict(_, older) if older.run != own.run:
                self.disconnected(now, Symptom.OTHER_LAUNCH, older.run)
            case messages.Conflict(ConflictKind.ATTEMPT, older) if older.attempt != own.attempt:
                self.disconnected(now)  # That process 0 is about to be started again.
            case messages.Release() | messages.TimedOut() | messages.Conflict() | messages.Busy():
                self.finish(message)
            case Compared(is_fatal=True):
                self.finish(message)
            case Compared():
                self.compared = message
            case messages.Unwatched(processes):
                self.unwatched = processes
            case SendItems():
                self.outbox += self._items()
            case messages.Welcome():
                self._welcomed(message, now)
            case messages.Ping():
                self._pinged(message, now)
            case messages.Trouble(note, token, own.purpose, own.run) if token != own.token:
                self._hear(note)

    def confirm(self) -> None:
        """Answer the final ping."""
        if self.final_ping is not None:
            self.outbox.append(messages.Pong(self.final_ping.ping.number))
        self.final_ping = None
        self._unconfirmed_for = None

    def decline_to_confirm(self, note: Note) -> None:
        """Say why the final ping stays unanswered."""
        own = self._hello
        if note != self._unconfirmed_for:
            self._unconfirmed_for = note
            self._hear(note)
            self.outbox.append(messages.Trouble(note, own.token, own.purpose, own.run))

    def place(self, host: str) -> None:
        """Say which entry of the slice's list this host is."""
        self._hello = replace(self._hello, listed=host)
        self.outbox.append(messages.Listing(host))

    def advance(self, now: float) -> None:
        if self.phase in (PeerPhase.GREETING, PeerPhase.WAITING) and now >= self.deadline:
            # Leaving in silence could let the others start JAX with this rank gone.
            self.phase = PeerPhase.LEAVING
            self._answer_due = now + timing.LEAVE_GRACE
            self.outbox.append(messages.Leave())
        elif self.phase in (PeerPhase.GREETING, PeerPhase.LEAVING) and now >= self._answer_due:
            self.disconnected(now)
        elif self.phase is PeerPhase.GREETING and now >= self._connected_at + timing.PROMPT_ANSWER:
            self.status = self._unreachable(Symptom.UNRESPONSIVE)

    def finish(self, outcome: Outcome) -> None:
        self.phase = PeerPhase.DONE
        self.outcome = outcome

    def _welcomed(self, welcome: messages.Welcome, now: float) -> None:
        if self.welcome is None and not self._hello.yields_port:
            self.deadline = now + self._seconds
            self.welcomed_at = now
        self.welcome = welcome
        self.status = None
        self.notes = [note for note in self.notes if note.ranks != (0,)]  # It is back.
        if self.phase is PeerPhase.GREETING:
            self.phase = PeerPhase.WAITING

    def _pinged(self, ping: messages.Ping, now: float) -> None:
        self.status = ping.absent if ping.absent.total else None
        if ping.is_last and not self._hello.yields_port:
            self.final_ping = FinalPing(ping, now)
        else:
            self.final_ping = None
            self.outbox.append(messages.Pong(ping.number))

    def _hear(self, note: Note) -> None:
        if note not in self.notes and len(self.notes) < messages.MAX_NOTES:
            self.notes.append(note)

    def _unreachable(self, symptom: Symptom, other_run: str = "") -> Unreachable:
        failures = (note for note in self.notes if note.kind is NoteKind.FAILED)
        failure = next((note for note in failures if note.ranks == (0,)), None)
        mismatch: Symptom | None = None
        if symptom in (Symptom.OTHER_LAUNCH, Symptom.OTHER_RELEASE):
            mismatch = symptom
        elif isinstance(self.status, Unreachable):
            mismatch = self.status.mismatch
            other_run = self.status.other_run
        return Unreachable(symptom, self.welcome is not None, failure, other_run, mismatch)
