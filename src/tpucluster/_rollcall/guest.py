"""A roll call that borrows the coordinator's port while no job is using it.

It is the job's roll call with other manners. It never waits for the port, leaves as soon as a job
turns up, and collects versions instead of stopping at a difference.
"""

import socket
import time
from collections.abc import Hashable

from tpucluster._rollcall.listener import listen, port_in_use_error
from tpucluster._rollcall.meeting import Meeting
from tpucluster._rollcall.messages import JOB, Busy, Hello, Message
from tpucluster._rollcall.peer import Guest
from tpucluster._rollcall.roster import Roster
from tpucluster._values.deadline import Deadline


class GuestRoster(Roster):
    def received(self, link: Hashable, message: Message, now: float) -> None:
        if isinstance(message, Hello) and message.purpose == JOB:
            self.met_jax()
        super().received(link, message, now)

    def met_jax(self) -> None:
        self.conclude(self.verdict or Busy())

    def disagreement(self, other: Hello) -> str:
        return super().disagreement(other).replace("version", "")


class GuestMeeting(Meeting):
    peer_class = Guest
    roster_class = GuestRoster

    def next_stage(self) -> Deadline:
        return Deadline(self.plan.made_at + self.plan.seconds - time.monotonic())

    def take_port(self) -> list[socket.socket]:
        if not (listeners := listen(self.plan.bind, self.next_stage(), self.plan.advice)):
            raise port_in_use_error(self.plan.bind.port or 0)
        for listener in listeners:
            # Set after binding, it shares the port only with a later comer, which is JAX.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        return listeners
