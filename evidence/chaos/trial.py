"""Playing one scenario."""

import contextlib
import signal
import socket
import time

from evidence.chaos.processes import START_SECONDS, LightHost
from evidence.chaos.scenario import ENDINGS, STALL_SECONDS
from tpucluster._base.deadline import Deadline
from tpucluster.testing import Pod

STEP_SECONDS = 30


def play(scenario, mutant=None):
    """Each started host's report, and each leftover's. One that hung or died has None."""
    blocker, victim, size = scenario.blocker, scenario.victim, scenario.size
    env = {
        "TPUCLUSTER_METADATA_TIMEOUT": "0.3",
        "TPUCLUSTER_METADATA_DEADLINE": str(scenario.timeout),
    }
    if scenario.is_watched:
        env.update(TPUCLUSTER_RETRY_STATUS="42", TPUCLUSTER_EXIT_AFTER="0")
    if scenario.mishap in ("stall-exit", "held"):
        env["TPUCLUSTER_STALL_EXIT"] = str(2 * STALL_SECONDS)
    if scenario.mishap in ("stall", "long run"):
        env["TPUCLUSTER_STALL_WARN"] = str(STALL_SECONDS)
    pod = Pod(
        scenario.hosts,
        slices=scenario.slices,
        environment=scenario.environment,
        duplicate={victim: (victim + 1) % size} if blocker == "duplicate" else {},
        port_taken=blocker == "port",
        env=env,
    )
    with pod, contextlib.ExitStack() as stack:

        def prepare(numbers, launch="new"):
            hosts = {}
            for number in numbers:
                role = role_of(scenario, number, pod.environ(number), launch)
                hosts[number] = LightHost(
                    {**role, "mutant": mutant}, as_command=scenario.are_commands
                )
                stack.callback(hosts[number].close)
            assert all(host.receive(START_SECONDS) for host in hosts.values())
            return hosts

        leftovers = prepare(scenario.leftovers, "old")
        leave_waiting(leftovers.values())
        hosts, spares = prepare(scenario.starts), prepare(scenario.restarts)
        start(scenario, pod, hosts, spares, stack)
        deadline = Deadline(scenario.bound + 5)
        reports, old_reports = (
            {number: host.receive(deadline.remaining()) for number, host in group.items()}
            for group in (hosts, leftovers)
        )
        if all(report and "place" in report for report in reports.values()):
            ended = run_job(scenario, hosts)
        else:
            ended = set()
        reports = close(hosts, reports, ended, ahead={0} if scenario.is_0_gone_first else set())
        return reports, close(leftovers, old_reports, set(), ahead=set())


def role_of(scenario, number, environ, launch):
    is_victim = number == scenario.victim
    if is_victim and scenario.blocker == "count":
        environ["TPUCLUSTER_NUM_PROCESSES"] = str(scenario.size + 1)
    if scenario.has_run_id:
        environ["TPUCLUSTER_RUN_ID"] = launch
    return {
        "environ": environ,
        "launch": launch,
        "timeout": scenario.timeout,
        "version": "0.1.0" if is_victim and scenario.blocker == "version" else "0.2.0",
        "arguments": {"heartbeat_timeout_seconds": 25} if scenario.mishap == "freeze" else {},
        "backend": (number, scenario.size) if scenario.is_unconnected else None,
        "forks_after": scenario.forks.get(number),
    }


def leave_waiting(hosts):
    deadline = Deadline(START_SECONDS)
    for host in hosts:
        host.send("go")
    while not all(host.holds_its_rank() for host in hosts):
        assert not deadline.expired()
        time.sleep(0.02)
    time.sleep(0.03 if hosts else 0)  # Start times are in clock ticks, and the new ones are later.


def start(scenario, pod, hosts, spares, stack):
    events = [(at, 0, "start", host) for host, at in scenario.starts.items()]
    events += [(at, 1, "restart", host) for host, at in scenario.restarts.items()]
    events += [(0.03 * n, 2, "stray", data) for n, data in enumerate(scenario.strays)]
    clock = Deadline(START_SECONDS)
    for at, _, event, subject in sorted(events):
        time.sleep(max(0, at - clock.elapsed()))
        if event == "stray":
            with contextlib.suppress(OSError):
                stray = stack.enter_context(socket.create_connection(("127.0.0.1", pod.port), 1))
                stray.sendall(subject)
            continue
        if event == "restart":
            hosts[subject].kill()
            hosts[subject] = spares[subject]
        pod.servers[subject].set_fault(scenario.faults.get(subject))
        hosts[subject].send("go")


def run_job(scenario, hosts):
    """Inject the mishap. Returns the hosts that must now end by themselves."""
    mishap, victim, deadline = scenario.mishap, hosts[scenario.victim], Deadline(STEP_SECONDS)
    others = [host for host in hosts.values() if host is not victim]

    def tell(group, command):
        for host in group:
            host.send(command)

    def wait_for(group, text):
        for host in group:
            host.wait_for(text, deadline)

    if mishap == "long run":
        time.sleep(STALL_SECONDS + 2)
    elif mishap == "stall":
        tell(stalled := [hosts[number] for number in scenario.stalled], "stand still")
        wait_for(hosts.values(), "not moved")
        tell(stalled, "move")
        wait_for(hosts.values(), "moving again")
    elif mishap == "freeze":
        victim.signal(signal.SIGSTOP)
        tell(others, "stand still")
        wait_for(others, "no answer")
        victim.signal(signal.SIGCONT)
        wait_for(others, "answers again")
        tell(others, "move")
    elif mishap == "stall-exit":
        tell(hosts.values(), "stand still")
    elif mishap is not None:
        victim.kill() if mishap == "kill" else victim.send(mishap)
    if mishap == "held":
        tell(others, "stand still")
    if mishap == "caught":
        wait_for(others, "may yet be caught")
        victim.is_at_barrier = bool(victim.receive(deadline.remaining()))
    followers = set(scenario.followers) - {scenario.victim}
    if mishap in ENDINGS and mishap not in ("held", "stall-exit"):
        tell((hosts[number] for number in followers), "follow")
    return set(hosts) if mishap in ENDINGS else set()


def close(hosts, reports, ended, ahead):
    """Those that have not ended pass the exit barrier, and say what they have leaked.

    The hosts in ``ahead`` are gone before the others pass it.
    """
    deadline, leaks = Deadline(STEP_SECONDS), {}
    statuses = {number: hosts[number].status(deadline) for number in ended}
    rest = {n: host for n, host in hosts.items() if n not in ended and reports[n]}
    arriving = [host for host in rest.values() if not host.is_at_barrier]
    for host in arriving:
        host.send("finish")
    deadline = Deadline(STEP_SECONDS)
    for host in arriving:
        host.receive(deadline.remaining())
    for group in (sorted(rest.keys() & ahead), sorted(rest.keys() - ahead)):
        for number in group:
            rest[number].send("pass")
        for number in group:
            leaks[number] = rest[number].receive(deadline.remaining()) or {}
            statuses[number] = rest[number].status(deadline)
    return {
        n: reports[n]
        and {
            **reports[n],
            **leaks.get(n, {}),
            "status": statuses[n],
            "ends": n in ended,
            "lines": host.lines,
        }
        for n, host in hosts.items()
    }
