"""The SSH recipes, through a real sshd for each host. It needs root, as sshd does."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from evidence import namespaces
from evidence.launchers import recipe
from tpucluster._base.deadline import Deadline
from tpucluster._host.tcp import listening_sockets
from tpucluster.testing import Pod

HERE = Path(__file__).parent
FIRST_PORT = 2200
PASSED_ON = ("JAX_", "GCE_", "TPU", "PYTHONPATH", "LOOPBACK_", "ISOLATED")
# What must become of each mishap: the loop's launches, the starts on each host, and the status.
LOOP = {"": (1, 1, 0), "exception": (1, 1, 1), "exit": (1, 1, 1), "preemption": (2, 2, 0)}
LOOP |= dict.fromkeys(["kill", "abort", "stall"], (1, 2, 0))


def write(path, text, mode=0o600):
    path.write_text(text)
    path.chmod(mode)


def prepare(home):
    """As after a user install, the hosts have python3 on their path, and no tpucluster."""
    (home / "bin").mkdir()
    write(home / "bin/python3", f'#!/bin/sh\nexec {sys.executable} "$@"\n', 0o755)
    write(home / "bin/gcloud", f'#!/bin/sh\nexec python3 -P {HERE}/gcloud.py "$@"\n', 0o755)
    write(home / "passwd", f"root:*:0:0::{home}:/bin/bash\nsshd:*:99:99::/run/sshd:/bin/false\n")
    shutil.copy(HERE / "train.py", home)
    for command in (
        f"mount --bind {home}/passwd /etc/passwd",
        "mount -t tmpfs -o mode=755 none /run && mkdir /run/sshd",
        f"ssh-keygen -qt ed25519 -N '' -f {home}/key",
    ):
        subprocess.run(command, shell=True, check=True, timeout=60)


def start_sshd(config, host):
    """Start it with processes of its own, so that `tpucluster stop` sees no other host's.

    Each host's pids have their own range, since local sockets are shared and named after them.
    """
    unshare = ["unshare", "--pid", "--kill-child", "--mount-proc"]
    script = 'echo "$0" > /proc/sys/kernel/ns_last_pid; exec /usr/sbin/sshd -Df "$1"'
    return subprocess.Popen([*unshare, "sh", "-ec", script, str(5000 * (host + 1)), config])


@contextlib.contextmanager
def hosts(home, **shape):
    """Yields a function that runs a recipe on the user's own machine."""
    with Pod(**shape) as pod, contextlib.ExitStack() as servers:
        client = f"HostName 127.0.0.1\nIdentityFile {home}/key\nLogLevel ERROR\nBatchMode yes\n"
        client += "StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n"
        for host in range(pod.size):
            env = {
                name: text for name, text in pod.environ(host).items() if name.startswith(PASSED_ON)
            }
            env.update(FIT_JAX_TO_LOOPBACK="1", PATH=f"{home}/bin:/usr/bin:/bin")
            write(
                config := home / f"sshd-{host}",
                f"ListenAddress 127.0.0.1:{FIRST_PORT + host}\nHostKey {home}/key\nStrictModes no\n"
                f"AuthorizedKeysFile {home}/key.pub\nPidFile none\nUseDNS no\n"
                f"SetEnv {' '.join(f'{name}={text}' for name, text in env.items())}\n",
            )
            server = servers.enter_context(start_sshd(config, host))
            servers.callback(server.kill)
            client += f"Host host-{host}\n  Port {FIRST_PORT + host}\n"
        write(home / "ssh", client)
        deadline = Deadline(30)
        while not all(listening_sockets(FIRST_PORT + host) for host in range(pod.size)):
            assert not deadline.expired(), "sshd did not start"
            time.sleep(0.05)
        env = {**os.environ, "SSH_CONFIG": f"{home}/ssh"}
        env.update(SSH_HOSTS=" ".join(f"host-{n}" for n in range(pod.size)))
        env.update(PATH=f"{home}/bin:/usr/bin:/bin")

        def run(script, mishap=""):
            write(home / "mishap", mishap)
            write(home / "starts", "")
            result = subprocess.run(
                ["sh", "-c", script], env=env, capture_output=True, text=True, timeout=400
            )
            result.starts = (home / "starts").read_text().split()
            result.output = result.stdout + result.stderr
            return result

        yield run


def expect(name, result, launches, starts, status, size):
    found = (len(set(result.starts)), len(result.starts), result.returncode)
    assert found == (launches, starts * size, status), (name, found, result.output)
    assert status or result.stdout.count(f" of {size}\n") == size, (name, result.output)
    assert "run the same thing" not in result.output, (name, result.output)
    print(f"{name}: {launches} launched, {starts} started on every host, exit status {status}")


def check():
    prepare(home := namespaces.folder())
    with hosts(home, hosts=2) as run:
        plain = recipe("# On TPU VMs")
        expect("TPU VMs", run(plain), 1, 1, 0, 2)
        expect("instance group", run(recipe("instance-groups")), 1, 1, 0, 2)
        death = "gcloud x --worker=all --command=\"python3 {} -c 'import os; os.abort()'\""
        assert [run(death.format(each)).returncode for each in ("", "-m tpucluster run")] == [
            255,
            134,
        ]
        print("an abort arrives as 134, and without the supervisor as 255")
        loop = recipe("for attempt").replace("sleep 30", "sleep 1")
        loop = loop.replace("--stall-exit 30m", "--stall-exit 8 --exit-after 3")
        for mishap, outcome in LOOP.items():
            expect(f"retry loop, {mishap or 'healthy'}", run(loop, mishap), *outcome, 2)
    with hosts(home, hosts=2, slices=2, env={"TPUCLUSTER_TIMEOUT": "15"}) as run:
        multislice = f"export SLICES=2 NODE_PREFIX=node; {recipe('@SLICE@')}"
        expect("multislice", run(multislice), 1, 1, 0, 4)
        batched = plain.replace("tpu-vm ssh", "queued-resources ssh --node=all --batch-size=all")
        assert "HostsMissingError" in run(batched).output
        print("under queued-resources ssh, the hosts of a later batch are missing")


if __name__ == "__main__":
    sys.exit(namespaces.run_inside(check, "evidence.launchers.ssh", seconds=1200))
