"""The steps of the check, and running one on this host."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from tpucluster._base.deadline import Deadline
from tpucluster._base.text import printable
from tpucluster._cli.hardware import script
from tpucluster._doctor.holders import CHIPS, LOCK, find_holdings

LATENESS = 45  # The watch names a late host after 35 s.
STALL_EXIT = 20

_SECONDS = 240
_FREE_SECONDS = 60
_MOST_LINES = 40
# Our own lines, those of `status`, and the last line of a traceback.
_STARTS = rf"{script.SAYS}|tpucluster[:.]|Job at|  (?:Missing|\d+ process|worker|slice)|\S+Error:"
_WORTH_KEEPING = re.compile(f"^(?:{_STARTS}).*", re.MULTILINE)


class Step(NamedTuple):
    """One job on every host."""

    name: str
    purpose: str
    expected: str  # A pattern, in the lines that are kept.
    succeeds: bool = False


class StepResult(NamedTuple):
    """What one host has seen of a step."""

    is_as_expected: bool
    lines: list[str]


STEPS = [
    Step("connect", "healthy hosts connect, and compare as equal", r"\d+ processes", succeeds=True),
    Step("no-metadata", "libtpu starts with `tpucluster env`", r"\d+ processes", succeeds=True),
    Step("exception", "an exception on the last host is named", "raised ValueError: on purpose"),
    Step("hang", "a hang counts as standing still", "no process has moved"),
    Step("chips", "the chips are free after a kill", "the chips were free"),
    Step("restart", "a restart in place", "computes again", succeeds=True),
    Step("unconnected", "the watch without initialize()", "raised ValueError: on purpose"),
    Step("missing", "only worker 0 starts", "Missing: "),
]


def run_step(step: Step, folder: Path, variables: Mapping[str, str]) -> StepResult:
    """``folder`` has the script as check.py."""
    own = {
        "TPUCLUSTER_RUN_ID": f"hardware-check-{step.name}",
        "TPUCLUSTER_COMPARE": "strict" if step.name == "connect" else "warn",
        "TPUCLUSTER_EXIT_AFTER": "1",
        "TPUCLUSTER_STALL_EXIT": str(STALL_EXIT) if step.name == "hang" else "off",
    }
    restarts = f"--max-restarts={3 if step.name == 'restart' else 0}"
    run = [sys.executable, "-u", "-m", "tpucluster", "run", restarts]
    log = folder / "log"
    with log.open("w") as output:
        try:
            status: int | None = subprocess.run(
                [*run, "check.py", step.name, str(LATENESS)],
                cwd=folder,
                env={**os.environ, **variables, **own},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                timeout=_SECONDS,
            ).returncode
        except subprocess.TimeoutExpired:
            status = None
    kept = _WORTH_KEEPING.findall(log.read_text(errors="replace"))[:_MOST_LINES]
    lines = [printable(line, 400) for line in kept]
    if step.name == "chips" and (folder / script.KILL_TIME).exists():
        lines.append(_wait_for_chips(float((folder / script.KILL_TIME).read_text())))
    is_seen = any(re.search(step.expected, line) for line in lines)
    ending = f"not over after {_SECONDS} s" if status is None else f"exit status {status}"
    is_right_end = status is not None and (status == 0) == step.succeeds
    return StepResult(is_seen and is_right_end, [*lines, ending])


def _wait_for_chips(killed_at: float) -> str:
    def are_free() -> bool:
        return not any({CHIPS, LOCK} & set(each.held) for each in find_holdings().holders)

    if not Deadline(_FREE_SECONDS).wait_until(are_free):
        return f"the chips are still held after {_FREE_SECONDS} s"
    return f"the chips were free within {time.monotonic() - killed_at:.1f} s of the kill"
