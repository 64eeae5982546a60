"""What happens to a pod, decided by a seed."""

import random
from dataclasses import dataclass, field

from tpucluster.testing import Fault

# Each of these makes a bring-up impossible, so that every started host must raise.
BLOCKERS = ["absent", "absent", "outage", "duplicate", "count", "version", "port"]
# What the victim does, what the first failure then says, and its status and everyone else's.
ENDINGS = {
    "raise": ("raised ValueError: injected", 1, 1),
    "handled": ("raised ValueError, at", 1, 1),
    "held": ("and has waited in shutdown()", 1, 1),
    "exit": ("exited with status 37", 37, 1),
    "text": ("exited with the message 'injected'", 1, 1),
    "retry": ("exited with status 42", 42, 42),
    "kill": ("lost contact with", -9, 42),
    "abrupt": ("lost contact with", 0, 42),
    "stall-exit": ("no process has moved", 42, 42),
}
MISHAPS = [*ENDINGS, "caught", "long run", "stall", "freeze"]
STALL_SECONDS = 4
STRAYS = [
    b"",
    b"GET / HTTP/1.1\r\n\r\n",
    b"\x16\x03\x01\x02\0",
    b'{"tpucluster":1}\n',
    b"{" * 20_000,
]


@dataclass
class Scenario:
    hosts: int
    slices: int
    environment: str
    blocker: str | None
    victim: int
    starts: dict[int, float] = field(default_factory=dict)  # Absent hosts are not here.
    faults: dict[int, Fault] = field(default_factory=dict)
    restarts: dict[int, float] = field(default_factory=dict)  # When each is killed.
    strays: list[bytes] = field(default_factory=list)
    forks: dict[int, float] = field(default_factory=dict)  # How far into its bring-up each forks.
    leftovers: list[int] = field(default_factory=list)  # An earlier launch's, still waiting.
    has_run_id: bool = False
    mishap: str | None = None  # The victim's, once the job runs.
    followers: list[int] = field(default_factory=list)  # They raise when they hear of it.
    stalled: set[int] = field(default_factory=set)  # Those that stand still in a "stall".
    are_commands: bool = False  # Else they are children of multiprocessing, and end as those do.
    is_0_gone_first: bool = False  # Else the hosts race each other from the exit barrier.
    is_unconnected: bool = False  # The hosts start a TPU backend, and never call initialize().

    is_watched: bool = True

    @property
    def size(self):
        return self.hosts * self.slices

    @property
    def timeout(self):
        return 3 if self.blocker else 40

    @property
    def bound(self):
        """The promise: metadata, finding process 0 and waiting for the rest, and 10 s more."""
        return 3 * self.timeout + 10


def generate(seed):
    rng = random.Random(seed)
    environment = rng.choice(["gce", "gce-multislice", "gke"])
    slices = rng.randint(*{"gce": (1, 1), "gce-multislice": (2, 4), "gke": (1, 4)}[environment])
    hosts = max(1, min(round(2 ** rng.uniform(1, 6.2)), 64) // slices)
    size = hosts * slices
    blocker = rng.choice(BLOCKERS) if rng.random() < 0.35 else None
    if blocker == "outage" and environment == "gke":
        blocker = "absent"
    scenario = Scenario(hosts, slices, environment, blocker, rng.randrange(size))
    spread = rng.choice([0, 0.1, 0.6])
    scenario.starts = {host: rng.uniform(0, spread) for host in range(size)}
    share = rng.choice([0, 0.3, 1])
    scenario.faults = {h: passing_fault(rng) for h in range(size) if rng.random() < share}
    if blocker == "absent":
        for host in {scenario.victim, *rng.sample(range(size), rng.randrange(size - 1) // 3)}:
            del scenario.starts[host]
    elif blocker == "outage":
        kind = rng.choice(["refuse", "reset", "silent", "drip", "truncate", 200, 500, 503])
        scenario.faults[scenario.victim] = Fault(kind, key=rng.choice([None, "tpu-env"]))
    if rng.random() < 0.4 and len(scenario.starts) > 1:
        chosen = rng.sample(sorted(scenario.starts), min(3, len(scenario.starts) - 1))
        scenario.restarts = {h: scenario.starts[h] + rng.uniform(0, 0.3) for h in chosen}
        # After the release a death is a failure of the job, so one host comes after the last kill.
        last = rng.choice([host for host in scenario.starts if host not in chosen])
        scenario.starts[last] = max(scenario.restarts.values()) + 0.01
    scenario.strays = rng.choices(STRAYS, k=rng.choice([0, 0, 3, 20]))
    forkers = {*scenario.restarts, 0, scenario.victim} if rng.random() < 0.3 else ()
    scenario.forks = {host: rng.uniform(0, 0.1) for host in sorted(forkers)}
    if blocker is None:
        add_relaunch_and_mishap(scenario, rng)
    if scenario.mishap is None and not scenario.is_unconnected:
        scenario.is_watched = rng.random() < 0.5
    return scenario


def add_relaunch_and_mishap(scenario, rng):
    size = scenario.size
    if rng.random() < 0.3:
        scenario.leftovers = rng.sample(range(size), rng.randint(1, size - 1))
        # Without an id each host is started as a command, which is too slow for a large pod.
        scenario.has_run_id = size > 6 or rng.random() < 0.3
        scenario.restarts = {}
    scenario.mishap = rng.choice([None, None, None, "raise", "kill", *MISHAPS])
    scenario.followers = rng.sample(range(size), rng.choice([0, 1, size]))
    scenario.stalled = {scenario.victim, *rng.sample(range(size), rng.choice([0, size // 2, size]))}
    scenario.are_commands = bool(scenario.leftovers and not scenario.has_run_id) or (
        size <= 4 and rng.random() < 0.5
    )
    if rng.random() < 0.6:  # The leftovers can then fill the pod before their successors arrive.
        last = max(scenario.starts.values())
        scenario.starts.update(dict.fromkeys(scenario.leftovers, last + 0.5))
    scenario.is_0_gone_first = scenario.mishap is None and rng.random() < 0.5
    needs_initialize = scenario.mishap in ("held", "caught", "freeze")
    if not (needs_initialize or scenario.leftovers or scenario.restarts):
        scenario.is_unconnected = rng.random() < 0.4


def passing_fault(rng):
    key = rng.choice([None, None, "tpu-env", "agent-worker-number"])
    status = rng.choice([200, 403, 404, 408, 429, 500, 503])
    return rng.choice(
        [
            Fault("refuse", seconds=rng.uniform(0, 0.7), after=rng.randrange(3)),
            Fault("reset", rate=rng.uniform(0, 0.4), seed=rng.randrange(10**6)),
            Fault(rng.choice(["reset", "truncate", status]), count=rng.randint(1, 3), key=key),
            Fault(status, seconds=rng.uniform(0, 0.7), key=key),
            Fault(rng.choice(["silent", "drip"]), count=1, key=key),
            Fault("slow", delay=rng.uniform(0, 0.3), key=key),
        ]
    )
