"""Keeping two launches apart on one host. Process 0 and the peers use it alike.

A process holds its rank as a local name from the start of its roll call, and never starts JAX
without it. Whoever finds the name taken sends its holder a claim. A holder that is still waiting
gives way to a newer launch; any other keeps its rank, and the roll call shows that. Once JAX has
connected, a process without the watch keeps only a label, which is looked for by whoever finds JAX
on the coordinator's port.

A newer launch's process claims nothing until it calls ``initialize()``. So before a process
confirms to a roll call that has a much younger member, it looks for a younger copy of itself, and
waits for that copy's claim. When all were started together, it does not look.
"""

import contextlib
import errno
import functools
import os
import socket

from tpucluster._base.advice import own_command, stop_everywhere
from tpucluster._base.deadline import Deadline
from tpucluster._base.log import warn
from tpucluster._bringup.rollcall import timing
from tpucluster._bringup.rollcall.copies import role, younger_copy
from tpucluster._bringup.rollcall.messages import Hello
from tpucluster._bringup.rollcall.plan import Plan
from tpucluster._errors import Problem
from tpucluster._host import tcp
from tpucluster._host.processes import Process, describe, holders_of, lineage, since_boot
from tpucluster._net import labels, local_names, sockets, wire

_MOST_CLAIMS = 16  # In one turn.


class Claim(wire.Record):
    """What a process sends to the holder of its rank."""

    hello: Hello
    started: int  # Milliseconds after boot.
    role: str


class RankGuard:
    """Takes and keeps this process's rank on its host. See the module's docstring."""

    def __init__(self, plan: Plan) -> None:
        self.holder_pid = 0  # Of whoever else holds the rank, if it can be seen.
        self._plan = plan
        self._hello = plan.hello
        self._port = plan.coordinator.port or 0
        job = local_names.digest(str(plan.coordinator))
        self._rank_name = f"rank/{job}/{plan.hello.rank}"
        self._job_name = f"complete/{job}"
        self._names: dict[str, socket.socket | None] = {}
        self._labels = contextlib.ExitStack()
        self._started = since_boot() - plan.hello.age / 1000
        # One that started just after this wait began can seem to have started just before.
        self._began = max(self._started, since_boot() - timing.START_TIME_ERROR)
        # A process that started after this belongs to a later launch.
        self._launch_end = min(self._began, self._started + timing.LAUNCH_SPREAD)
        self._claim: socket.socket | None = None  # The holder closes it once it has read that.
        self._patience: Deadline | None = None

    @property
    def launch_age(self) -> float:
        """Any process that is at least this many seconds old is of this launch, or an earlier."""
        return since_boot() - self._launch_end

    def take(self, seconds: float = 0) -> bool:
        """Whether this process holds its rank, after waiting that long for a holder to go."""
        return Deadline(seconds).wait_until(self._take_or_claim)

    def wait_for_slow_holder(self, seconds: float) -> None:
        """Give a holder that has yet to read the claim that long to, and then the time to go."""
        claim = self._claim
        if claim is not None and not _is_closed(claim) and self.complete_job_pid() is None:
            Deadline(seconds).wait_until(lambda: _is_closed(claim))
            self.take(timing.RANK_GRACE)

    def mark_job_complete(self) -> None:
        """Show that process 0 has had everyone, so that whoever comes later is not in the job."""
        self._bind(self._job_name)

    def complete_job_pid(self) -> int | None:
        """The pid of a process 0 on this host that has marked this coordinator's job complete."""
        holder = local_names.holder_of(self._job_name)
        return holder.pid if holder else labels.holder_of(self._job_name)

    @functools.cached_property
    def running_job_with_rank(self) -> Problem | None:
        """The problem, if this rank is in a running job that has no watch. It waits a moment."""
        grace = Deadline(timing.RANK_GRACE)
        pid = labels.holder_of(self._rank_name)
        if pid is not None and not grace.wait_until(lambda: self._rank_name not in labels.of(pid)):
            self.holder_pid = pid
            return self.rank_is_held()
        # No label can be seen in another container. JAX's own connection can.
        connections = tcp.connected_sockets(self._port)
        if not connections or holders_of(connections).visible:
            return None
        if grace.wait_until(lambda: connections.isdisjoint(tcp.connected_sockets(self._port))):
            return None
        return Problem(
            "a process on its host that is not visible from here is already connected to JAX on "
            f"port {self._port}.",
            fix=f"If that is an earlier run, {how_to_stop(describe(0))}.",
        )

    def successor(self) -> Hello | None:
        """A newer launch's process that has claimed this rank."""
        listener = self._names.get(self._rank_name)
        if listener is None:
            return None
        for _ in range(_MOST_CLAIMS):
            try:
                claim = _answer(listener)
            except OSError:
                return None
            if claim is not None and self._is_newer(claim):
                return claim.hello
        return None

    def obstacle(self, youngest_age: float, seconds_left: float) -> Problem | None:
        """Why this process must not confirm yet, to a roll call with a member of that age."""
        if not self.take():
            return self.rank_is_held()
        if self._hello.run or youngest_age >= self.launch_age:
            return None
        copy = younger_copy(self._launch_end, self._began, self._port)
        if copy is None:
            return None
        pid, is_relaunch = copy
        seconds = timing.hold_for_copy(seconds_left, is_relaunch=is_relaunch)
        self._patience = self._patience or Deadline(seconds)
        seen = f"pid {pid} has started the same program on its host and has not called initialize()"
        if not self._patience.expired():
            return Problem(
                f"it may be left over from an earlier launch, since {seen} yet.",
                fix=f"Stop whichever is unwanted (`kill -9 {os.getpid()}` there), or set "
                "TPUCLUSTER_RUN_ID.",
            )
        warn(
            f"this process is going on, although {seen}. If that is a newer launch, this "
            "job mixes the two. Set TPUCLUSTER_RUN_ID to rule that out, and the wait with it."
        )
        return None

    def rank_is_held(self) -> Problem:
        process = describe(self.holder_pid)
        return Problem(
            f"rank {self._hello.rank} is still held on its host, by {process}.",
            fix=f"If that is an earlier run, {how_to_stop(process)}.",
        )

    def ancestor_with_rank(self) -> int | None:
        """The pid of a process that started this one and holds its rank."""
        holder = local_names.holder_of(self._rank_name)
        for pid in lineage(os.getppid()):
            if (holder and holder.pid == pid != 0) or self._rank_name in labels.of(pid):
                return pid
        return None

    def give_up_sockets(self) -> None:
        """Keep only a label for each name."""
        with contextlib.suppress(OSError, AttributeError):  # A sandbox may have no such files.
            for name in self._names:
                self._labels.enter_context(labels.put_on(name))
        self._close_sockets()

    def close(self) -> None:
        self._labels.close()
        self._close_sockets()

    def _close_sockets(self) -> None:
        for each in filter(None, [self._claim, *self._names.values()]):
            each.close()
        self._names.clear()

    def _bind(self, name: str) -> bool:
        if name not in self._names:
            try:
                self._names[name] = local_names.listen(name)
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    return False
                self._names[name] = None  # A sandbox without such names must not stop the job.
        return True

    def _take_or_claim(self) -> bool:
        if self._bind(self._rank_name):
            return True
        connection = None if self._claim else local_names.connect(self._rank_name)
        if connection is None:
            return False
        self._claim = connection
        with contextlib.suppress(OSError):
            self.holder_pid = local_names.other_end(connection).pid
            started = max(0, int(self._started * 1000))
            connection.send(wire.encode(Claim(self._plan.hello_now(), started, role(os.getpid()))))
        return False

    def _is_newer(self, claim: Claim) -> bool:
        if claim.hello.run != self._hello.run:
            return claim.started / 1000 > self._started
        return claim.started / 1000 > self._launch_end and claim.role == role(os.getpid())


def how_to_stop(process: Process) -> str:
    """Words for stopping a process that holds a rank."""
    if not process.pid:
        return f"stop its container, or run `{own_command('stop')}` there or as root on the host"
    return f"run {stop_everywhere()}, or `{process.kill_command()}` on that one"


def _is_closed(connection: socket.socket) -> bool:
    try:
        return not connection.recv(1)
    except OSError as error:
        return not isinstance(error, BlockingIOError)


def _answer(listener: socket.socket) -> Claim | None:
    """Read the next claim. Raises OSError when nobody is there."""
    connection, _ = sockets.accept(listener)
    with connection, contextlib.suppress(OSError, wire.ProtocolError):
        if local_names.other_end(connection).is_trusted:
            connection.settimeout(1)
            decoder = wire.Decoder(wire.by_type([Claim]), wire.MAX_PEER_LINE)
            return next(iter(decoder.feed(connection.recv(wire.MAX_PEER_LINE))), None)
    return None
