"""Playing one scenario, and judging it."""

import contextlib
import multiprocessing
import socket
import threading
import time

from evidence.chaos import light_host
from tpucluster._values.deadline import Deadline
from tpucluster.testing import Pod

OVERTIME = 3  # The promise: every host raises by the sum of its stages, plus this.
STAGES = 3  # Metadata, finding process 0, and waiting for the rest. There are no names here.
START_SECONDS = 60
PROCESS_TABLE = threading.Lock()  # Starting one process reaps others, which is not thread-safe.

# A fork server starts a host in milliseconds, with none of this process's threads or sockets.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["__main__", light_host.__name__])


def play(scenario, mutant=None):
    """Each started host's report; None for one that hung or died."""
    doom, victim, size = scenario.doom, scenario.victim, scenario.size
    pod = Pod(
        scenario.hosts,
        slices=scenario.slices,
        environment=scenario.environment,
        duplicate={victim: (victim + 1) % size} if doom == "duplicate" else {},
        port_taken=doom == "port",
        env={
            "TPUCLUSTER_METADATA_TIMEOUT": "0.3",
            "TPUCLUSTER_METADATA_DEADLINE": str(scenario.timeout),
        },
    )
    with pod, contextlib.ExitStack() as stack:

        def prepare(host):
            environ, is_victim = pod.environ(host), host == victim
            if is_victim and doom == "count":
                environ["TPUCLUSTER_NUM_PROCESSES"] = str(size + 1)
            version = "0.1.0" if is_victim and doom == "version" else "0.2.0"
            return stack.enter_context(started(environ, scenario.timeout, version, mutant))

        hosts = {host: prepare(host) for host in scenario.starts}
        spares = {host: prepare(host) for host in scenario.restarts}
        for _, pipe in [*hosts.values(), *spares.values()]:
            assert pipe.poll(START_SECONDS)
            pipe.recv()
        events = [(at, 0, "start", host) for host, at in scenario.starts.items()]
        events += [(at, 1, "restart", host) for host, at in scenario.restarts.items()]
        events += [(0.03 * n, 2, "stray", data) for n, data in enumerate(scenario.strays)]
        clock = Deadline(START_SECONDS)
        for at, _, event, subject in sorted(events):
            time.sleep(max(0, at - clock.elapsed()))
            if event == "stray":
                with contextlib.suppress(OSError):
                    stray = stack.enter_context(
                        socket.create_connection(("127.0.0.1", pod.port), 1)
                    )
                    stray.sendall(subject)
                continue
            if event == "restart":
                end(hosts[subject][0])
                hosts[subject] = spares[subject]
            pod.servers[subject].set_fault(scenario.faults.get(subject))
            hosts[subject][1].send("go")
        deadline = Deadline(STAGES * scenario.timeout + OVERTIME + 5)
        return {host: receive(pipe, deadline) for host, (_, pipe) in hosts.items()}


@contextlib.contextmanager
def started(*arguments):
    ours, theirs = processes.Pipe()
    process = processes.Process(target=light_host.main, args=(theirs, *arguments), daemon=True)
    with ours:
        with theirs, PROCESS_TABLE:
            process.start()
        try:
            yield process, ours
        finally:
            end(process)


def end(process):
    with PROCESS_TABLE:
        if process.is_alive():
            process.kill()
        process.join(START_SECONDS)


def receive(pipe, deadline):
    with contextlib.suppress(EOFError):
        return pipe.recv() if pipe.poll(deadline.remaining()) else None


def violations(scenario, reports):
    absent = set(range(scenario.size)) - scenario.starts.keys()
    for host, report in reports.items():
        if report is None:
            yield f"host {host} hung or died"
        elif "foreign" in report:
            yield f"host {host} raised a foreign exception: {report['foreign']}"
        elif report["leaked"]:
            yield f"host {host} leaked {report['leaked']}"
        elif report["seconds"] > STAGES * scenario.timeout + OVERTIME:
            yield f"host {host} took {report['seconds']:.1f} s"
        elif scenario.doom is None and report.get("place") != (host, scenario.size):
            yield f"host {host} should have connected with its own rank: {report}"
        elif scenario.doom is not None and "error" not in report:
            yield f"host {host} should have raised: {report}"
        elif report.get("error") == "HostsMissingError" and absent - {*report["missing_ranks"]}:
            yield f"host {host} did not name all of {sorted(absent)}: {report['message']}"
