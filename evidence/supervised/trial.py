"""Playing one scenario with real supervisors, around the stand-in for JAX."""

import contextlib
import json
import os
import sys
import time
from pathlib import Path
from typing import NamedTuple

from evidence import ROOT
from evidence.supervised.scenario import Blow
from harness.jobs import RUN, Job
from harness.waiting import wait_until
from tpucluster._base.deadline import Deadline
from tpucluster._host import processes

HOST = Path(__file__).with_name("host.py")
TIMEOUT = 12
SECONDS = 100  # For three attempts that each wait out the time-out more than once.


class Result(NamedTuple):
    statuses: list[int | None]  # None for a supervisor that has not ended.
    said: list[list[str]]
    events: list[dict]
    dealt: list[Blow]  # Those that found their target.
    survivors: list[dict]  # The events whose process still runs.


def play(scenario, mutant=""):
    settings = {"TPUCLUSTER_EXIT_AFTER": "0", "TPUCLUSTER_TIMEOUT": str(TIMEOUT), "MUTANT": mutant}
    if not scenario.can_meet:
        settings["TPUCLUSTER_COMPARE_IGNORE"] = "arg1"  # The word that keeps them apart.
    run = (sys.executable, "-m", "evidence.supervised.mutants", "run") if mutant else RUN
    with Job(scenario.size, ALSO_ON_PATH=ROOT, **settings) as job:
        log = job.folder / "events"
        log.touch()
        for host in range(scenario.size):
            # Supervisors of different commands do not meet.
            word = "alike" if scenario.can_meet else "abcde"[host]
            words = [f"--max-restarts={scenario.max_restarts}", HOST, word]
            job.start(host, *words, before=run)
        hosts = job.processes
        if scenario.trains_first:
            wait_until(lambda: log.read_text().count('"joined"') >= scenario.size)
        dealt = [blow for blow in scenario.blows if deal(blow, hosts[blow.host])]
        Deadline(SECONDS).wait_until(lambda: not any(host.is_running for host in hosts))
        events = [json.loads(line) for line in log.read_text().splitlines()]
        Deadline(3).wait_until(lambda: not any(map(is_alive, events)))
        statuses = [None if host.is_running else host.wait() for host in hosts]
        said = [host.said for host in hosts]
        return Result(statuses, said, events, dealt, list(filter(is_alive, events)))


def deal(blow, supervisor):
    time.sleep(blow.pause)
    if not supervisor.is_running:
        return False
    with contextlib.suppress(OSError):  # It has just ended.
        if blow.target == "command":
            Deadline(3).wait_until(lambda: commands_of(supervisor.pid))
        for pid in [supervisor.pid] if blow.target == "supervisor" else commands_of(supervisor.pid):
            os.kill(pid, blow.signal)
            return True
    return False


def commands_of(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [
        int(each) for each in children if HOST.name in Path(f"/proc/{each}/cmdline").read_text()
    ]


def is_alive(event):
    stat = processes.stat(event["pid"]) if "pid" in event else None
    return stat is not None and not stat.has_exited
