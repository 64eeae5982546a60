"""A process's side of the roll call, as a state machine without I/O.

The shell reports each event with the time, and sends whatever it then finds in ``outbox``. While
the phase is DIALLING it holds no connection, and makes one after ``pause`` seconds. Losing a
connection is never final, because process 0 may be restarting; only a verdict or the deadline is.
"""

import enum
from dataclasses import dataclass, replace

from tpucluster._rollcall import messages, timing


class Phase(enum.Enum):
    DIALLING = enum.auto()
    WAITING = enum.auto()  # Connected, and the Hello is sent.
    LEAVING = enum.auto()  # The time is up, and process 0 has been asked to decide.
    DONE = enum.auto()


@dataclass(frozen=True)
class Unreachable:
    """There is no roll call to be found at process 0's address."""

    reason: str = "unresponsive"
    seen_before: bool = False


Outcome = messages.Verdict | Unreachable
Status = messages.Absent | Unreachable


class Peer:
    def __init__(self, hello: messages.Hello, now: float, deadline: float) -> None:
        self.phase = Phase.DIALLING
        self.outbox: list[messages.Message] = []
        self.pause = 0.0
        self.deadline = deadline
        self.outcome: Outcome = Unreachable()
        self.status: Status | None = None  # What it is waiting for, when that is known.
        self.welcome: messages.Welcome | None = None
        # Until then, JAX on the port is this process's last service, still shutting down.
        self.old_service_until = 0.0
        self._hello = hello
        self._start = now
        self._answer_due = 0.0

    @property
    def is_connected(self) -> bool:
        return self.phase in (Phase.WAITING, Phase.LEAVING)

    def connected(self, now: float) -> None:
        self.phase = Phase.WAITING
        self.outbox = [replace(self._hello, age=self._hello.age + int((now - self._start) * 1000))]
        self.status = Unreachable()
        self._answer_due = now + timing.silence(self._hello.count)

    def disconnected(self, now: float, reason: str = "unresponsive") -> None:
        """The dial failed for ``reason``, or the connection has ended."""
        self.phase = Phase.DIALLING
        self.status = Unreachable(reason, seen_before=self.welcome is not None)
        self.pause = timing.redial(self._hello.count, now - self._start, reason)
        if now >= self.deadline:
            self.finish(self.status)

    def met_jax(self, now: float) -> None:
        """The port answered as JAX does, or as a tpucluster that this one cannot talk to."""
        if now < self.old_service_until:
            self.disconnected(now)
        else:
            self.finish(messages.Release(abandoned=True))

    def turned_away(self, now: float) -> None:
        """That roll call is somebody else's, and ours may follow it."""
        self.disconnected(now)

    def received(self, message: messages.Message, now: float) -> None:
        if isinstance(message, messages.Busy):
            self.turned_away(now)
        elif isinstance(message, messages.Verdict):
            self.finish(message)
        elif isinstance(message, messages.Welcome):
            self.welcome, self.status = message, None
        elif isinstance(message, messages.Ping):
            self.outbox.append(messages.Pong(message.number))
            self.status = message.absent if message.absent.total else None
            if self.phase is Phase.WAITING:
                self._answer_due = now + timing.silence(self._hello.count)

    def advance(self, now: float) -> None:
        if self.phase is Phase.WAITING and now >= self.deadline:
            # Leaving in silence could let the others start JAX with this rank gone.
            self.phase, self._answer_due = Phase.LEAVING, now + timing.LEAVE_GRACE
            self.outbox.append(messages.Leave())
        elif self.is_connected and now >= self._answer_due:
            self.disconnected(now)

    def finish(self, outcome: Outcome) -> None:
        self.phase, self.outcome = Phase.DONE, outcome


class Guest(Peer):
    """Leaves a roll call that is somebody else's, instead of waiting for its own."""

    def turned_away(self, now: float) -> None:
        self.finish(messages.Busy())


class Visitor(Guest):
    """Makes one connection only."""

    def disconnected(self, now: float, reason: str = "unresponsive") -> None:
        self.finish(Unreachable(reason))
