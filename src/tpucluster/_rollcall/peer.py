"""Checking in: dial process 0 until it gives a verdict or the time is up."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from tpucluster import _dns
from tpucluster._address import Address
from tpucluster._deadline import Deadline, jittered
from tpucluster._rollcall import timing
from tpucluster._rollcall.channel import Channel, Dialler, UnreachableError
from tpucluster._rollcall.messages import (
    JOB,
    Absent,
    Busy,
    Hello,
    Http2Error,
    Leave,
    OtherVersionError,
    Ping,
    Pong,
    Release,
    StrangerError,
    Verdict,
    Welcome,
)

_POLL = 0.25
_STRANGER_REDIAL = 0.25


@dataclass(frozen=True)
class Unreachable:
    """There is no roll call to be found at process 0's address."""

    reason: str
    seen_before: bool = False


Outcome = Verdict | Unreachable
Status = Absent | Unreachable


class Peer:
    def __init__(
        self,
        hello: Hello,
        address: Address,
        deadline: Deadline,
        report: Callable[[Status], None] = lambda _: None,
    ) -> None:
        self.welcome: Welcome | None = None
        self._hello = hello
        self._born = time.monotonic() - hello.age / 1000
        self._deadline = deadline
        self._dialler = Dialler(address, deadline)
        self._report = report

    def check_in(
        self, local_verdict: Callable[[], Verdict | None] = lambda: None, doubt_jax: float = 0.0
    ) -> Outcome:
        """For ``doubt_jax`` seconds, JAX on the port is taken for one that is shutting down."""
        waiting = Deadline(doubt_jax)
        while True:
            outcome = self.visit()
            if outcome == Release(plain=True) and not waiting.expired():
                outcome = Busy()
            if isinstance(outcome, Busy) and self._hello.purpose == JOB:
                outcome = self._unreachable()
            if not isinstance(outcome, Unreachable):
                return outcome
            if verdict := local_verdict():
                return verdict
            if self._deadline.expired():
                return outcome
            self._report(outcome)
            pause = timing.redial(self._hello.count, waiting.elapsed())
            floor = {"dns": _dns.RETRY_SECONDS, "unresponsive": _STRANGER_REDIAL}
            self._deadline.sleep(jittered(max(pause, floor.get(outcome.reason, 0))))

    def visit(self) -> Outcome:
        """One connection, from dial to close."""
        try:
            with contextlib.closing(self._dialler.dial()) as channel:
                channel.send(replace(self._hello, age=int((time.monotonic() - self._born) * 1000)))
                return self._listen(channel)
        except UnreachableError as error:
            return self._unreachable(error.reason)
        except (Http2Error, OtherVersionError):
            return Release(plain=True)
        except (OSError, StrangerError):
            return self._unreachable()

    def _unreachable(self, reason: str = "unresponsive") -> Unreachable:
        return Unreachable(reason, seen_before=self.welcome is not None)

    def _listen(self, channel: Channel) -> Verdict:
        silence = Deadline(timing.silence(self._hello.count))
        status: Status | None = self._unreachable()
        leaving: Deadline | None = None
        while not (leaving or silence).expired():
            if leaving is None and self._deadline.expired():
                # Leaving in silence could let the others start JAX with this rank gone.
                channel.send(Leave())
                leaving = Deadline(timing.LEAVE_GRACE)
            message = channel.receive((leaving or self._deadline).allow(_POLL))
            if isinstance(message, Verdict):
                return message
            if isinstance(message, Welcome):
                self.welcome, status = message, None
            elif isinstance(message, Ping):
                channel.send(Pong(message.number))
                silence = Deadline(silence.seconds)
                status = message.absent if message.absent.total else None
            if status is not None:
                self._report(status)
        raise TimeoutError
