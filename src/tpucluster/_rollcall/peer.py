"""A process's side of the roll call, as a state machine without I/O.

The shell reports each event with the time, and sends whatever it then finds in ``outbox``. While
the phase is DIALLING it holds no connection, and makes one after ``pause`` seconds. Losing a
connection is never final, because process 0 may be restarting; only a verdict or the deadline is.

Finding process 0 and waiting for the rest have ``seconds`` each, so the deadline moves once, at
the first welcome. A guest, such as the doctor, has one limit, and leaves a port that is in use.
"""

import enum
from dataclasses import dataclass, replace

from tpucluster._rollcall import messages, timing


class PeerPhase(enum.Enum):
    DIALLING = enum.auto()
    GREETING = enum.auto()  # Connected, and the Hello is sent.
    WAITING = enum.auto()
    LEAVING = enum.auto()  # The time is up, and process 0 has been asked to decide.
    DONE = enum.auto()


@dataclass(frozen=True)
class Unreachable:
    """There is no roll call for this launch at process 0's address."""

    reason: str = "unresponsive"  # Or "refused", "dropped", "jax", "other-launch", "other-release".
    seen_before: bool = False
    failure: messages.Note | None = None  # What process 0 said before it stopped.
    other_run: str = ""


Outcome = messages.Verdict | Unreachable
Status = messages.Absent | Unreachable


class Peer:
    def __init__(self, hello: messages.Hello, now: float, seconds: float) -> None:
        self.phase = PeerPhase.DIALLING
        self.outbox: list[messages.Message] = []
        self.pause = 0.0
        self.deadline = now + seconds
        self.outcome: Outcome = Unreachable()
        self.status: Status | None = None  # What it is waiting for, when that is known.
        self.notes: list[messages.Note] = []  # The job's troubles, each once.
        self.welcome: messages.Welcome | None = None
        self.welcomed_at = now
        # The ping that precedes the release. A job's shell calls confirm() when that is safe.
        self.final_ping: messages.Ping | None = None
        self.final_ping_at = now
        # Until then, JAX on the port is this process's last service, still shutting down.
        self.old_service_until = 0.0
        self.may_join_jax = not hello.run  # JAX would not check the launch.
        self._hello = hello
        self._start = now
        self._seconds = seconds
        self._is_guest = hello.purpose != messages.JOB
        self._connected_at = 0.0
        self._answer_due = 0.0
        self._held_for: messages.Note | None = None

    @property
    def is_connected(self) -> bool:
        return self.phase not in (PeerPhase.DIALLING, PeerPhase.DONE)

    def seconds_left(self, now: float) -> float:
        """Until its own time is up, or process 0's as the final ping gave it."""
        left = self.final_ping.left if self.final_ping else None
        end = self.deadline if left is None else self.final_ping_at + left / 1000
        return max(0.0, min(end, self.deadline) - now)

    def connected(self, now: float) -> None:
        self.phase = PeerPhase.GREETING
        self._held_for = None
        self.outbox = [self._hello.aged(now - self._start)]
        self._connected_at = now
        self._answer_due = now + timing.greeting(self._hello.count)

    def disconnected(self, now: float, reason: str = "unresponsive", other_run: str = "") -> None:
        """The dial failed for ``reason``, or the connection has ended."""
        self.phase = PeerPhase.DIALLING
        self.status = self._unreachable(reason, other_run)
        self.final_ping = None
        self.pause = timing.redial(self._hello.count, now - self._start, reason)
        if now >= self.deadline:
            self.finish(self.status)

    def met_jax(self, now: float, reason: str = "jax") -> None:
        """The port answered as JAX does, or as a tpucluster that this one cannot talk to."""
        if self._is_guest:
            self.finish(messages.Busy())
        elif now < self.old_service_until or not self.may_join_jax:
            self.disconnected(now, reason)
        else:
            self.finish(messages.Release(abandoned=True))

    def received(self, message: messages.Message, now: float) -> None:
        own = self._hello
        if isinstance(message, messages.Busy) and (message.is_other_job or not self._is_guest):
            self.disconnected(now)  # That roll call is somebody else's, and ours may follow it.
        elif isinstance(message, messages.Conflict) and message.first.run != own.run:
            self.disconnected(now, "other-launch", message.first.run)  # Ours is the newer.
        elif isinstance(message, messages.Verdict):
            self.finish(message)
        elif isinstance(message, messages.Welcome):
            self._welcomed(message, now)
        elif isinstance(message, messages.Ping):
            self._pinged(message, now)
        elif isinstance(message, messages.Trouble):
            is_ours = (message.purpose, message.run) == (own.purpose, own.run)
            if is_ours and message.token != own.token:
                self._hear(message.note)

    def confirm(self) -> None:
        if self.final_ping is not None:
            self.outbox.append(messages.Pong(self.final_ping.number))
        self.final_ping = None
        self._held_for = None

    def hold(self, note: messages.Note) -> None:
        """Say why the last ping stays unanswered."""
        if note != self._held_for:
            self._held_for = note
            own = self._hello
            self._hear(note)
            self.outbox.append(messages.Trouble(note, own.token, own.purpose, own.run))

    def place(self, host: str) -> None:
        """Say which entry of the slice's list this host is."""
        self._hello = replace(self._hello, listed=host)
        self.outbox.append(messages.Listing(host))

    def advance(self, now: float) -> None:
        if self.is_connected and self.phase is not PeerPhase.LEAVING and now >= self.deadline:
            # Leaving in silence could let the others start JAX with this rank gone.
            self.phase = PeerPhase.LEAVING
            self._answer_due = now + timing.LEAVE_GRACE
            self.outbox.append(messages.Leave())
        elif self.phase in (PeerPhase.GREETING, PeerPhase.LEAVING) and now >= self._answer_due:
            self.disconnected(now)
        elif self.phase is PeerPhase.GREETING and now >= self._connected_at + timing.PROMPT_ANSWER:
            self.status = self._unreachable("unresponsive")

    def finish(self, outcome: Outcome) -> None:
        self.phase = PeerPhase.DONE
        self.outcome = outcome

    def _welcomed(self, welcome: messages.Welcome, now: float) -> None:
        if self.welcome is None and not self._is_guest:
            self.deadline = now + self._seconds
            self.welcomed_at = now
        self.welcome = welcome
        self.status = None
        self.notes = [note for note in self.notes if note.ranks != (0,)]  # It is back.
        if self.phase is PeerPhase.GREETING:
            self.phase = PeerPhase.WAITING

    def _pinged(self, ping: messages.Ping, now: float) -> None:
        self.status = ping.absent if ping.absent.total else None
        is_final = ping.is_last and not self._is_guest
        self.final_ping = ping if is_final else None
        self.final_ping_at = now
        if not is_final:
            self.outbox.append(messages.Pong(ping.number))

    def _hear(self, note: messages.Note) -> None:
        if note not in self.notes and len(self.notes) < messages.MAX_NOTES:
            self.notes.append(note)

    def _unreachable(self, reason: str, other_run: str = "") -> Unreachable:
        failures = (n for n in self.notes if (n.kind, n.ranks) == (messages.FAILED, (0,)))
        return Unreachable(reason, self.welcome is not None, next(failures, None), other_run)
