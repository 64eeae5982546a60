"""How a supervisor finds the others of its launch. All of this may block, and none of it speaks.

The hub listens on worker 0, on the first free one of a few ports that follow from the
coordinator's. A supervisor dials each in turn, until a hub admits it.
"""

import contextlib
import socket
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tpucluster._base.deadline import Deadline, jittered
from tpucluster._base.settings import Settings
from tpucluster._bringup import internals
from tpucluster._bringup.rollcall import ports
from tpucluster._bringup.rollcall.dialling import Dialler, Kept
from tpucluster._bringup.rollcall.plan import Plan, identity_of, job_key, make_plan
from tpucluster._detect.launchers import launcher_values
from tpucluster._detect.resolver import Resolver
from tpucluster._errors import TpuClusterError
from tpucluster._host import paths
from tpucluster._host.processes import own_age
from tpucluster._net import dns, local_names, sockets, wire
from tpucluster._net.file_limit import make_room_for
from tpucluster._supervisor import messages
from tpucluster._supervisor.hub import Hub
from tpucluster._supervisor.hub_server import HOST_GONE, HubLoop
from tpucluster._supervisor.messages import Admitted, Join

_PORTS = 4  # In each band, so that several jobs or launches can share worker 0.
# The start and the width of each. All lie clear of libtpu's and Megascale's ports, and of those
# that Linux hands out by default. The first serves, unless the job or this kernel is using it.
_BANDS = ((20_000, 10_000), (10_000, 4_000), (61_000, 4_000))
_EPHEMERAL = "sys/net/ipv4/ip_local_port_range"
_ANSWER_SECONDS = 5.0
_DEFAULT_SECONDS = 300.0


@dataclass(frozen=True)
class Launch:
    """This supervisor's place in its launch."""

    plan: Plan
    join: Join

    @property
    def ports(self) -> list[int]:
        """Those of the hub, in the order in which it tries them. None is the job's own."""
        job_port = self.plan.coordinator.port or 0
        firsts = (start + job_port % width for start, width in _BANDS)
        ranges = (range(first, first + _PORTS) for first in firsts)
        return [port for each in ranges if job_port not in each for port in each]

    @property
    def local_prefix(self) -> str:
        """The start of a local name, which is alike for the same command, cluster and rank."""
        return f"launch/{local_names.digest(repr(replace(self.join, age=0)))}/"

    def join_now(self) -> Join:
        return replace(self.join, age=int(own_age() * 1000))


def find_launch(settings: Settings, words: Sequence[str]) -> Launch | None:
    """None if this host is in no pod, or if its supervisors are not to meet."""
    if internals.uses_mtls({}) or not settings.roll_call:
        return None
    with contextlib.suppress(TpuClusterError), Resolver(settings) as own_resolver:
        own_resolver.require_tpu()
        resolver = own_resolver.completed_by(launcher_values(settings, own_resolver.explicit))
        plan = make_plan(resolver, settings.timeout or _DEFAULT_SECONDS)
        hello = plan.hello
        if hello.count > 1 and plan.is_direct:
            share = job_key(resolver) if plan.cluster.hosts else ""
            key = local_names.digest(f"{plan.coordinator} {hello.count} {hello.run} {share}")
            last = messages.MOST_WORDS - 1
            parts = [*words[:last], "\0".join(words[last:])]
            fingerprints = map(identity_of(plan).fingerprint, parts)
            command = tuple(each[: messages.MOST_READINGS] for each in fingerprints)
            return Launch(plan, Join(key, hello.rank, command, 0, hello.listed or hello.host))
    return None


def tell_older_launches(launch: Launch) -> None:
    """Tell this host's supervisors of the same command and rank that there is a newer one."""
    news = wire.encode(messages.NewerLaunch(launch.join_now().age))
    for name in set(local_names.in_use(launch.local_prefix).values()):
        connection = local_names.connect(name)
        if connection is not None:
            with connection, contextlib.suppress(OSError):
                connection.send(news)


def listen_for_hub(launch: Launch, avoided: int = 0) -> list[socket.socket]:
    """The listeners on the best of the hub's ports that is free, if any is."""
    plan = launch.plan
    low, high = map(int, (paths.read(paths.PROC / _EPHEMERAL) or "32768 60999").split())
    with contextlib.suppress(TpuClusterError):
        for port in sorted(launch.ports, key=lambda each: low <= each <= high):
            bind = plan.bind._replace(port=port)
            listeners = port != avoided and ports.listen(bind, Deadline(1), plan.advice)
            if listeners:
                return listeners
    return []


def open_hub(launch: Launch) -> tuple[HubLoop, int] | None:
    """Start the hub, and return it with its port; or None if it cannot listen."""
    with contextlib.suppress(TpuClusterError):
        make_room_for(launch.plan.hello.count)
        if listeners := listen_for_hub(launch):
            port = listeners[0].getsockname()[1]
            loop = HubLoop(Hub(launch.join_now(), launch.plan.names, time.monotonic()), listeners)
            loop.start()
            return loop, port
    return None


def dial_hub(
    launch: Launch, port_numbers: Sequence[int], is_wanted: Callable[[], bool]
) -> tuple[Kept, Admitted] | None:
    """Dial until a hub admits this supervisor, or the time-out has passed."""
    plan = launch.plan
    deadline = Deadline(plan.seconds)
    diallers = [Dialler(dns.Name(plan.coordinator._replace(port=port))) for port in port_numbers]
    while diallers and is_wanted() and not deadline.expired():
        for dialler in diallers:
            connection = dialler.dial(deadline)
            if isinstance(connection, socket.socket):
                admission = _ask_to_join(connection, launch.join_now())
                if admission is not None:
                    return admission
                connection.close()
        pause = min(0.02 + deadline.elapsed() / 20, 10)
        deadline.sleep(jittered(max(pause, plan.hello.count / 1000)))
    return None


def _ask_to_join(connection: socket.socket, join: Join) -> tuple[Kept, Admitted] | None:
    decoder = wire.Decoder(messages.TYPES, wire.MAX_COORDINATOR_LINE, last=Admitted)
    patience = Deadline(_ANSWER_SECONDS)
    with contextlib.suppress(OSError, wire.ProtocolError):
        sockets.keep_alive(connection, HOST_GONE)
        connection.settimeout(_ANSWER_SECONDS)
        connection.sendall(wire.encode(join))
        while not patience.expired():
            data = connection.recv(wire.MAX_COORDINATOR_LINE)
            for message in decoder.feed(data):
                return ((connection, decoder), message) if isinstance(message, Admitted) else None
            if not data:
                break
    return None
