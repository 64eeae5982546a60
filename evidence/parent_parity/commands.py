"""One seeded command, the signal that it gets, and the ending that is asked for."""

import random
import signal
from pathlib import Path
from typing import NamedTuple

PROGRAM = Path(__file__).with_name("program.py")

# None stands for no shell.
LINES = [
    None,
    None,
    "exec {main}",
    "{main}; echo $? > after",
    "{main} && touch after",
    "{main} | cat > piped",
    "{main} & wait",
    "{helper} & {main}; exit $?",
    "setsid {helper} & {main}; exit $?",
    "trap 'touch trapped' TERM INT HUP USR1; {main}; echo $? > after",
    "trap 'touch cleaned' EXIT; {main}",
    "trap 'trap : TERM; sleep 0.6; kill 0' EXIT; {main}",  # Or two signals may merge.
    "for turn in 1 2; do {main}; echo $turn >> turns; done",
]
ENDINGS = {
    "none": ((), {}),
    "exit-after": ((), {"TPUCLUSTER_EXIT_AFTER": "0"}),
    "stall-exit": ((), {"TPUCLUSTER_STALL_EXIT": "600"}),
    "restarts": (("--max-restarts", "1"), {}),
}
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)


class Command(NamedTuple):
    seed: int
    shell: str
    line: str | None
    on_signal: str
    status: int
    is_job: bool
    has_terminal: bool
    target: str | None  # Of the signal.
    signal: signal.Signals
    ending: str

    @property
    def words(self):
        kind = "job" if self.is_job else "plain"
        main = f"python {PROGRAM} main {self.on_signal} {self.status} {kind}"
        helper = f"python {PROGRAM} helper saves 0 plain"
        if self.line is None:
            return main.split()
        return [self.shell, "-c", self.line.format(main=main, helper=helper)]

    @property
    def programs(self):
        return ["main", "helper"] if "helper" in (self.line or "") else ["main"]


def generate(seed):
    rng = random.Random(seed)
    target = rng.choice([None, "pid", "pid", "group", "group", "name", "keyboard"])
    return Command(
        seed=seed,
        shell=rng.choice(["sh", "bash"]),
        line=rng.choice(LINES),
        on_signal=rng.choice(["saves", "dies", "goes-on"]),
        status=rng.choice([0, 0, 1, 3]),
        is_job=rng.random() < 0.7,
        has_terminal=target == "keyboard" or rng.random() < 0.15,
        target=target,
        signal=signal.SIGINT if target == "keyboard" else rng.choice(SIGNALS),
        ending=rng.choice(list(ENDINGS)),
    )
