"""The Slurm recipe, on a real Slurm of one node. It needs root, as slurmd does."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from evidence import namespaces
from evidence.launchers import recipe
from tpucluster._base.deadline import Deadline
from tpucluster.testing import Pod

TASKS = 3
CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/linear
SlurmdParameters=config_overrides
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8
PartitionName=all Nodes=localhost Default=YES State=UP
"""


def start_slurm(home):
    """Its daemons end with the namespace."""
    (home / "slurm.conf").write_text(CONFIGURATION.format(home=home))
    os.environ["SLURM_CONF"] = str(home / "slurm.conf")
    log = home / "daemons.log"
    with log.open("w") as output:
        for daemon in ("slurmctld", "slurmd"):
            subprocess.Popen([f"/usr/sbin/{daemon}", "-D"], stdout=output, stderr=output)
    deadline = Deadline(60)
    while (
        "idle" not in subprocess.run(["sinfo"], capture_output=True, text=True, timeout=60).stdout
    ):
        assert not deadline.expired(), log.read_text()
        time.sleep(0.5)


def check():
    start_slurm(home := namespaces.folder())
    shutil.copy(Path(__file__).with_name("train.py"), home)
    with Pod(TASKS) as pod:
        env = {**pod.environ(0), "FIT_JAX_TO_LOOPBACK": "1", "TPUCLUSTER_TIMEOUT": "10"}
        env.update(SLURM_CONF=os.environ["SLURM_CONF"], SLURM_NTASKS=str(TASKS))
        env.update(PATH=f"{os.path.dirname(sys.executable)}:/usr/bin:/bin")
        for mishap, status, words, times in [
            ("", 0, f" of {TASKS}\n", TASKS),
            ("exception", 1, "raised ValueError: bad shard, at train.py", TASKS),
            ("import", 1, "raised ModuleNotFoundError: No module named", TASKS),
        ]:
            (home / "mishap").write_text(mishap)
            result = subprocess.run(
                ["sh", "-c", recipe("srun")],
                env=env,
                cwd=home,
                capture_output=True,
                text=True,
                timeout=200,
            )
            output = result.stdout + result.stderr
            assert (result.returncode, output.count(words)) == (status, times), output
            assert "run the same thing" not in output, output
            print(f"{mishap or 'healthy'}: exit status {status}, and {times} tasks say {words!r}")
    starts = (home / "starts").read_text().split()
    assert starts == [f"{job}.0.0" for job in (1, 2, 3) for _ in range(TASKS)], starts
    print("each launch had one run id of its own")


if __name__ == "__main__":
    sys.exit(namespaces.run_inside(check, "evidence.launchers.slurm", seconds=600))
