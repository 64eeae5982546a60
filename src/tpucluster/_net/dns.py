"""Name look-ups that hold nobody up.

A look-up takes no time-out and ignores Ctrl-C, so it runs on a daemon thread. It is never thrown
away for being slow: whoever waits stops waiting, and a later caller gets the answer.
"""

import socket
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from tpucluster._base.address import Address, is_ip
from tpucluster._base.advice import WAIT_LONGER, Advice
from tpucluster._base.deadline import Deadline, jittered
from tpucluster._base.log import Progress
from tpucluster._base.threads import HiddenThread
from tpucluster._errors import CoordinatorUnresolvedError

_RETRY_SECONDS = 0.5
_SHORTEST_WAIT = 0.25
_LIFETIME = 1.0  # Of an answer. A restarted pod comes back at another address.


class Endpoint(NamedTuple):
    """One socket address of a name."""

    family: socket.AddressFamily
    sockaddr: Any


class Name:
    """Where an address leads. ``endpoints`` is the last answer that had any."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.endpoints: list[Endpoint] = []
        self._answered_at = 0.0
        self._idle = threading.Event()
        self._idle.set()

    def look_up(self, seconds: float) -> bool:
        """Start a look-up unless one is under way, and return whether it ended in ``seconds``."""
        if is_ip(self.address.host):
            self._ask()
        elif self._idle.is_set():
            self._idle.clear()
            if not HiddenThread("dns", self._ask).start():
                self._ask()
        return self._idle.wait(seconds)

    def refresh(self, deadline: Deadline) -> None:
        """Look the name up again if the answer is old. It waits only if there is none to go by."""
        if time.monotonic() - self._answered_at > _LIFETIME:
            self.look_up(0 if self.endpoints else deadline.remaining())

    def _ask(self) -> None:
        try:
            records = socket.getaddrinfo(*self.address, type=socket.SOCK_STREAM)
            self.endpoints = list(dict.fromkeys(Endpoint(each[0], each[4]) for each in records))
        except OSError:
            pass  # There is no record yet.
        finally:
            self._answered_at = time.monotonic()
            self._idle.set()


def wait_for_name(
    address: Address,
    deadline: Deadline,
    advice: Advice,
    each_turn: Callable[[], None] = lambda: None,
) -> Name:
    """Wait until the coordinator's name resolves: a pod has no record at first."""
    name = Name(address)
    progress = Progress()
    while True:  # Until the deadline.
        has_answered = name.look_up(_SHORTEST_WAIT)
        if name.endpoints:
            return name
        if deadline.expired():
            raise CoordinatorUnresolvedError(
                f"Failed to recognize coordinator address {address}: "
                f"process 0's name did not resolve in DNS within {deadline.seconds:.4g} s.",
                fix=f"{advice.make_name_resolve} {WAIT_LONGER}",
                address=str(address),
                reason="dns",
                missing_ranks=(0,),
                missing_hosts=(address.host,),
            )
        each_turn()
        progress.report(lambda: f"process 0's name {address.host} has not resolved in DNS yet")
        if has_answered:
            deadline.sleep(jittered(_RETRY_SECONDS))
