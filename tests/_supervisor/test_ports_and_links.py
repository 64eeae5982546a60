"""The supervisors' own connections stay out of the job's way."""

import json
import selectors
import socket
import threading
import time

import pytest
from problems import plan_for
from supervised_jobs import SCRIPT, go, launch, wait_until_met

from harness.jobs import Job
from harness.waiting import wait_until
from tpucluster._host import paths, tcp
from tpucluster._net.sockets import reserve_port
from tpucluster._supervisor import meeting
from tpucluster._supervisor.status import ask_local_supervisors


def launch_on(port):
    return meeting.Launch(plan_for(0, port=port), None)


def test_the_hubs_ports_never_meet_the_jobs():
    for port in [*range(1, 65536, 97), *range(19_990, 20_010), 12_000, 29_500, 29_999, 62_000]:
        ports = launch_on(port).ports
        assert port not in ports
        assert len(ports) >= 8
        assert all(10_000 <= each < 32_768 or 61_000 <= each < 65_536 for each in ports)


@pytest.mark.parametrize(
    ("ephemeral", "band"), [("32768 60999", 20), ("15000 60999", 10), ("1024 60999", 61)]
)
def test_the_hub_keeps_clear_of_the_machines_ephemeral_range(
    tmp_path, monkeypatch, ephemeral, band
):
    (tmp_path / "sys/net/ipv4").mkdir(parents=True)
    (tmp_path / "sys/net/ipv4/ip_local_port_range").write_text(f"{ephemeral}\n")
    monkeypatch.setattr(paths, "PROC", tmp_path)
    (listener,) = meeting.listen_for_hub(launch_on(40_123))
    with listener:
        assert listener.getsockname()[1] // 1000 == band


@pytest.mark.spawns
def test_a_job_on_pytorchs_port():
    with Job(2, JAX_COORDINATOR_PORT="29500") as job:
        hosts = launch(job, "none", 0)
        go(job, hosts)
        assert [(host.wait(), host.said) for host in hosts] == [(0, [])] * 2


@pytest.mark.spawns
def test_the_hub_makes_way_for_a_script_that_chooses_its_very_port():
    with Job(2) as job:
        port = launch_on(job.pod.port).ports[0]
        arguments = json.dumps({"coordinator_address": f"127.0.0.1:{port}"})
        line = f"until test -e start; do sleep 0.1; done; python {SCRIPT} none 0"
        hosts = [job.run(0, "sh", "-c", line, ARGUMENTS=arguments)]
        wait_until(lambda: tcp.listening_sockets(port))
        (job.folder / "start").touch()
        hosts[0].wait_for("waiting for")
        hosts.append(job.run(1, "sh", "-c", line, ARGUMENTS=arguments))
        go(job, hosts)
        assert [host.wait() for host in hosts] == [0, 0], hosts


@pytest.mark.spawns
@pytest.mark.parametrize(
    "asked",
    [
        {"JAX_MTLS_CA_FILE": "ca"},
        {"JAX_DISTRIBUTED_VERIFY_SECURE_CREDENTIALS": "1"},
        {"SET": "jax.config.jax_mtls_cert_file = 'cert'"},
    ],
)
def test_under_mtls_neither_the_processes_nor_their_supervisors_meet(asked):
    script = f"""
import os, runpy, sys, jax
exec(os.environ.get("SET", ""))
sys.argv = ["", "work", "0"]
runpy.run_path({str(SCRIPT)!r})
"""
    with Job(2, **asked) as job:
        hosts = job.run_all("-c", script)
        for host in hosts:
            host.wait_for("has joined")
        time.sleep(1)
        pids = {host.pid for host in hosts}
        met = [each.supervisors_met for each in ask_local_supervisors() if each.pid in pids]
        assert met == [False, False]
        assert not tcp.connected_sockets(job.pod.port)


def forward_until_idle(listener, port, seconds, is_over):
    """A proxy for one connection, which it closes once that has carried no bytes for so long."""
    with (
        listener.accept()[0] as near,
        socket.create_connection(("127.0.0.1", port)) as far,
        selectors.DefaultSelector() as selector,
    ):
        selector.register(near, selectors.EVENT_READ, far)
        selector.register(far, selectors.EVENT_READ, near)
        while not is_over.is_set() and (ready := selector.select(seconds)):
            for key, _ in ready:
                key.data.sendall(key.fileobj.recv(65536))


@pytest.mark.spawns
@pytest.mark.parametrize(("interval", "is_lost"), [("0.3", False), ("200", True)])
@pytest.mark.parametrize("link", ["watch", "hub"])
def test_a_quiet_link_outlasts_a_proxys_idle_limit(link, interval, is_lost):
    hook = f"""
import os
from tpucluster._net import socket_loop
socket_loop._IN_USE_SECONDS = {interval}
if os.environ["TPU_WORKER_ID"] == "1":
    import socket
    def connect(self, to, original=socket.socket.connect):
        is_proxied = isinstance(to, tuple) and to[1] == int(os.environ["BEHIND"])
        return original(self, (to[0], int(os.environ["PROXY"])) if is_proxied else to)
    socket.socket.connect = connect
"""
    is_over = threading.Event()
    with Job(2) as job, reserve_port() as listener:
        listener.setblocking(True)
        listener.listen()
        port = job.pod.port if link == "watch" else launch_on(job.pod.port).ports[0]
        (job.folder / "hook.py").write_text(hook)
        env = {"BEHIND": str(port), "PROXY": str(listener.getsockname()[1])}
        train = f"import hook, runpy; runpy.run_path({str(SCRIPT)!r})"
        run = "import hook, sys; from tpucluster._cli import main; sys.exit(main())"
        words = ("-c", run, "run", "-c", train, "work", "0")
        hosts = [job.start(0, *words, TPUCLUSTER_ENABLE="", **env)]
        wait_until(lambda: tcp.listening_sockets(port))
        proxy = threading.Thread(target=forward_until_idle, args=(listener, port, 4, is_over))
        proxy.start()
        hosts.append(job.start(1, *words, TPUCLUSTER_ENABLE="", **env))
        wait_until_met(hosts)
        go(job, hosts)
        proxy.join(60 if is_lost else 9)
        if is_lost:
            hosts[0].wait_for("lost")
        said = [host.said for host in hosts]
        is_over.set()
        proxy.join()
        assert is_lost or said == [[], []]
