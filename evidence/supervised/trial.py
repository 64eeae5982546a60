"""Playing one scenario with real supervisors and watches, around the stand-in for JAX."""

import contextlib
import json
import os
import signal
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
from tpucluster._supervisor.status import ask_local_supervisors

HOST = Path(__file__).with_name("host.py")
TIMEOUT = 12
FROZEN_SECONDS = 18  # The rest abort meanwhile, and their supervisors find out why.
SECONDS = 100  # For three attempts that each wait out the time-out more than once.


class Result(NamedTuple):
    statuses: list[int | None]  # None for a supervisor that has not ended.
    said: list[list[str]]
    reports: list[dict | None]
    events: list[dict]
    dealt: list[Blow]  # Those that found their target.
    survivors: list[dict]  # The events whose process still runs.


def play(scenario, mutant=""):
    settings = {"TPUCLUSTER_EXIT_AFTER": "0", "TPUCLUSTER_TIMEOUT": str(TIMEOUT), "MUTANT": mutant}
    if not scenario.can_meet:
        settings["TPUCLUSTER_COMPARE_IGNORE"] = "arg1"  # The word that keeps them apart.
    with Job(scenario.size, ALSO_ON_PATH=ROOT, **settings) as job:
        log = job.folder / "events"
        log.touch()
        hosts = [start(job, scenario, host, mutant) for host in range(scenario.size)]
        if scenario.trains_first:
            wait_until_training(scenario, log, hosts)
        dealt = [blow for blow in scenario.blows if deal(blow, hosts[blow.host])]
        if any(blow.signal == signal.SIGSTOP for blow in dealt):
            Deadline(FROZEN_SECONDS).wait_until(lambda: not any(each.is_running for each in hosts))
            for host in hosts:
                os.killpg(host.pid, signal.SIGCONT)
        Deadline(SECONDS).wait_until(lambda: not any(host.is_running for host in hosts))
        statuses = [None if host.is_running else host.wait() for host in hosts]
        # A shell's script outlives a supervisor that is killed, until its own time-out.
        patience = Deadline(3 + 2 * TIMEOUT * scenario.is_in_shell)
        patience.wait_until(lambda: not any(alive(events_in(log), "started")))
        events = events_in(log)
        helpers = alive(events, "helper")
        survivors = [*alive(events, "started"), *helpers]
        for helper in helpers:
            os.kill(helper["pid"], signal.SIGKILL)
        files = [job.folder / f"{host}.json" for host in range(scenario.size)]
        reports = [json.loads(file.read_text()) if file.exists() else None for file in files]
        return Result(statuses, [host.said for host in hosts], reports, events, dealt, survivors)


def start(job, scenario, host, mutant):
    run = (sys.executable, "-m", "evidence.supervised.mutants", "run") if mutant else RUN
    word = "alike" if scenario.can_meet else "abcde"[host]  # Different commands do not meet.
    words = ["sh", "-c", f"python {HOST} {word}; exit $?"] if scenario.is_in_shell else [HOST, word]
    restarts = f"--max-restarts={scenario.max_restarts}"
    return job.start(host, restarts, *words, before=run, TPUCLUSTER_REPORT=f"{host}.json")


def wait_until_training(scenario, log, hosts):
    pids = {host.pid for host in hosts} if scenario.can_meet else set()

    def have_met():
        met = {each.pid for each in ask_local_supervisors() if each.supervisors_met}
        return pids <= met or '"finished"' in log.read_text()

    wait_until(have_met)
    wait_until(lambda: log.read_text().count('"training"') >= scenario.size)


def deal(blow, supervisor):
    time.sleep(blow.pause)
    if not supervisor.is_running:
        return False
    with contextlib.suppress(OSError):  # It has just ended.
        if blow.target == "script":
            Deadline(3).wait_until(lambda: scripts_of(supervisor.pid))
        targets = {"supervisor": [supervisor.pid], "host": [-supervisor.pid]}
        for pid in targets.get(blow.target) or scripts_of(supervisor.pid):
            os.kill(pid, blow.signal)
            return True
    return False


def scripts_of(pid):
    """Among its descendants. A witness has the script's name as one word."""
    found = []
    for child in processes.read(pid, f"task/{pid}/children").split():
        is_script = str(HOST) in processes.read(child, "cmdline").split("\0")
        found += [int(child)] if is_script else scripts_of(child)
    return found


def events_in(log):
    return [json.loads(line) for line in log.read_text().splitlines()]


def alive(events, kind):
    stats = ((each, processes.stat(each["pid"])) for each in events if each["event"] == kind)
    return [each for each, stat in stats if stat is not None and not stat.has_exited]
