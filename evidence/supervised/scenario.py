"""One seeded pod, and the blows that it takes."""

import random
import signal
from typing import NamedTuple

# The target and the signal. A "host" is the supervisor's whole process group.
_KINDS = [
    *[("script", signal.SIGKILL)] * 4,
    ("script", signal.SIGSEGV),
    ("script", signal.SIGSTOP),
    ("supervisor", signal.SIGKILL),
    ("supervisor", signal.SIGTERM),
    *[("host", signal.SIGTERM)] * 2,
    ("host", signal.SIGSTOP),
]


class Blow(NamedTuple):
    pause: float  # Since the last blow, or since the pod began to start or to train.
    host: int
    target: str
    signal: signal.Signals


class Scenario(NamedTuple):
    seed: int
    size: int
    max_restarts: int
    can_meet: bool  # Else each supervisor works alone, as behind a firewall.
    trains_first: bool
    is_in_shell: bool
    blows: list[Blow]


def generate(seed):
    rng = random.Random(seed)
    size = rng.randint(2, 5)
    blows = [
        Blow(rng.choice([0, 0.05, 0.5, 2]) * rng.random(), rng.randrange(size), *rng.choice(_KINDS))
        for _ in range(rng.choice([0, 1, 1, 1, 1, 2, 2, 3]))
    ]
    chances = (rng.random() < chance for chance in (0.8, 0.7, 0.4))
    return Scenario(seed, size, rng.randint(0, 2), *chances, blows)
