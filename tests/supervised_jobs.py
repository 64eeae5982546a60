"""Starting programs/supervised.py on every host of a job, and reading what became of it."""

import json
import re

from children import PROGRAMS

from harness.waiting import wait_until
from tpucluster._host import processes
from tpucluster._supervisor.status import ask_local_supervisors

SCRIPT = PROGRAMS / "supervised.py"


def launch(job, mishap, culprit, *options, hosts=None, **env):
    return [
        job.run(host, *options, SCRIPT, mishap, culprit, TPUCLUSTER_REPORT=f"{host}.json", **env)
        for host in hosts or range(job.pod.size)
    ]


def launch_in_shell(job, line, *options, hosts=None, **env):
    """``$TRAIN`` is the script, in a file that bash runs."""
    (job.folder / "job.sh").write_text(line.replace("$TRAIN", f"python -u {SCRIPT}"))
    return [
        job.run(host, *options, "bash", "job.sh", TPUCLUSTER_REPORT=f"{host}.json", **env)
        for host in hosts or range(job.pod.size)
    ]


def wait_until_met(hosts):
    pids = {host.pid for host in hosts}
    wait_until(lambda: pids <= {s.pid for s in ask_local_supervisors() if s.supervisors_met})


def go(job, hosts):
    """Let the mishap come, once the job runs and its supervisors have met."""
    for host in hosts:
        host.wait_for("has joined")
    wait_until_met(hosts)
    (job.folder / "go").touch()


def report_of(job, host):
    return json.loads((job.folder / f"{host}.json").read_text())


def pid_in(host, words="joined as pid"):
    return int(re.findall(rf"{words} (\d+)", host.output)[-1])


def is_alive(pid):
    stat = processes.stat(pid)
    return stat is not None and not stat.has_exited
