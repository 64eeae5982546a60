"""Playing one scenario."""

import contextlib
import socket
import time

from evidence.chaos.processes import START_SECONDS, LightHost
from tpucluster._values.deadline import Deadline
from tpucluster.testing import Pod

STEP_SECONDS = 20


def play(scenario, mutant=None):
    """Each started host's report, and each leftover's. One that hung or died has None."""
    blocker, victim, size = scenario.blocker, scenario.victim, scenario.size
    env = {
        "TPUCLUSTER_METADATA_TIMEOUT": "0.3",
        "TPUCLUSTER_METADATA_DEADLINE": str(scenario.timeout),
    }
    if scenario.mishap is None:
        env["TPUCLUSTER_EXIT_AFTER"] = "0"  # A false report would then end a healthy job.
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
                as_command = bool(scenario.leftovers) and not scenario.has_run_id
                hosts[number] = LightHost({**role, "mutant": mutant}, as_command=as_command)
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
            run_job(scenario, hosts, reports)
        return close(hosts, reports), close(leftovers, old_reports)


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


def run_job(scenario, hosts, reports):
    """Inject the mishap, and bring everyone who survives it to JAX's exit barrier."""
    if scenario.mishap == "kill":
        hosts.pop(scenario.victim).kill()
        del reports[scenario.victim]
    for number, host in hosts.items():
        if scenario.mishap is None:
            host.send("finish")
        elif number == scenario.victim:
            host.send("raise")
        else:
            host.send("follow" if number in scenario.followers else "listen")
    deadline = Deadline(STEP_SECONDS)
    for host in hosts.values():
        host.receive(deadline.remaining())


def close(hosts, reports):
    for host in hosts.values():
        host.send("close")
    deadline = Deadline(STEP_SECONDS)
    endings = {n: reports[n] and host.receive(deadline.remaining()) for n, host in hosts.items()}
    return {number: ending and {**reports[number], **ending} for number, ending in endings.items()}
