"""Real JAX processes, with the link to one of them cut, at JAX's own time-outs.

Each case has two network namespaces and a veth pair. Its addresses are loopback ones, which the
kernel is told to route over that pair, so nothing can lead anywhere else.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from evidence import namespaces
from tpucluster._base.deadline import Deadline
from tpucluster._failure.failure import Order
from tpucluster._failure.wording import ORDERS

JOB = """
import signal, jax
signal.signal(signal.SIGUSR1, lambda *_: 1 / 0)
jax.distributed.initialize()
print("started", flush=True)
signal.pause()
"""
SET_UP = """
ip link add near{n} netns near{n} type veth peer name far{n} netns far{n}
for side in near:1 far:2; do
  name=${{side%:*}}{n}
  ip -n $name link set lo up
  ip -n $name address del 127.0.0.1/8 dev lo
  ip -n $name address add 127.0.0.1/32 dev lo
  ip netns exec $name sh -c 'echo 1 > /proc/sys/net/ipv4/conf/all/route_localnet'
  ip -n $name address add 127.9.0.${{side#*:}}/24 dev $name scope global
  ip -n $name link set $name up
done
"""


def shell(script):
    subprocess.run(["sh", "-ec", script], check=True, timeout=60)


def wait_until(condition, seconds, logs):
    deadline = Deadline(seconds)
    while not condition():
        assert not deadline.expired(), [log.read_text()[-2000:] for log in logs]
        time.sleep(0.1)
    return deadline.elapsed()


def play(number, seconds):
    """Cut process 2 off for that long, or with None for good."""
    shell(f"ip netns add near{number}; ip netns add far{number}" + SET_UP.format(n=number))
    logs = [namespaces.folder() / f"{number}-{rank}.log" for rank in range(3)]
    env = {**os.environ, "JAX_PLATFORMS": "cpu", "GCE_METADATA_IP": "127.0.0.1:1"}
    env.update(TPUCLUSTER_ENABLE="1", TPUCLUSTER_WATCH="1", TPUCLUSTER_NUM_PROCESSES="3")
    env.update(JAX_COORDINATOR_ADDRESS="127.9.0.1:7000")

    def all_say(text, ranks=range(3)):
        return lambda: all(text in logs[rank].read_text() for rank in ranks)

    with contextlib.ExitStack() as stack:
        hosts = []
        for rank, log in enumerate(logs):
            command = ["ip", "netns", "exec", f"{'far' if rank == 2 else 'near'}{number}"]
            output = stack.enter_context(log.open("w"))
            own = {**env, "TPUCLUSTER_PROCESS_ID": str(rank)}
            host = subprocess.Popen(
                [*command, sys.executable, "-c", JOB], env=own, stdout=output, stderr=output
            )
            hosts.append(stack.enter_context(host))
            stack.callback(host.kill)
        wait_until(all_say("started"), 120, logs)
        time.sleep(0 if seconds is None else 25)  # So that the first question meets the cut.
        shell(f"ip -n far{number} link set far{number} down")
        if seconds is None:
            named = wait_until(all_say("no answer from process 2", [0, 1]), 60, logs)
            wait_until(all_say("no answer from process 0", [2]), 60 - named, logs)
            wait_until(lambda: None not in [host.poll() for host in hosts], 200, logs)
            result = f"cut for good: named after {named:.0f} s, and no abort is taken for the cause"
        else:
            time.sleep(seconds)
            shell(f"ip -n far{number} link set far{number} up")
            wait_until(all_say("answers again", [0, 1]), 60, logs)
            hosts[2].send_signal(signal.SIGUSR1)
            wait_until(all_say("raised ZeroDivisionError"), 60, logs)
            result = f"cut for {seconds} s: the watch carries on, and names a later exception"
    said = [line for log in logs for line in log.read_text().splitlines()]
    lines = [line for line in said if ORDERS[Order.FIRST] in line]
    wanted = "lost contact with process 2" if seconds is None else "raised ZeroDivisionError"
    assert all(wanted in line for line in lines), lines
    assert seconds is None or len(lines) == 3, lines
    return result


def check():
    shell("mount -t tmpfs none /run")
    with ThreadPoolExecutor() as pool:
        print(*pool.map(play, range(3), [30, 45, None]), sep="\n")


if __name__ == "__main__":
    sys.exit(namespaces.run_inside(check, "evidence.cut_link", seconds=500))
