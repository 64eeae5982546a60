import os
import pty
import shlex
import socket
import subprocess
import sys
import time

import pytest
from children import program
from machines import Machine, checks_in
from platforms import OMPI, SLURM, gce, gke

from tpucluster._base.settings import Settings
from tpucluster._doctor import checks
from tpucluster._doctor.host import HostFacts
from tpucluster._host import paths, processes
from tpucluster._net.sockets import reserve_port
from tpucluster.testing import Fault


@pytest.fixture
def machine(tmp_path, monkeypatch):
    machine = Machine(tmp_path / "a host")
    machine.enter(monkeypatch.setattr)
    machine.add_jax()
    monkeypatch.syspath_prepend(machine.packages)
    return machine


@pytest.fixture
def tpu(machine, server):
    del os.environ["JAX_FORCE_TPU_INIT"]
    machine.add_chips()
    server.attributes = gce(0)
    with reserve_port() as port:
        os.environ["JAX_COORDINATOR_PORT"] = str(port.getsockname()[1])
        yield machine


def check(name, **env):
    os.environ.update(env)
    host = HostFacts(Settings())
    with host.resolver:
        return checks.CHECKS[name](host)


def assert_finding(finding, status, *words):
    assert finding.status == status, finding
    assert [word for word in words if word not in f"{finding.message} {finding.fix}"] == [], finding


@pytest.mark.spawns
def test_a_healthy_host(tpu):
    result = tpu.doctor("--json")
    found = checks_in(result.stdout)
    assert result.returncode == 0
    assert found.pop("chips")["status"] in ("ok", "unknown")  # Others' processes may be hidden.
    assert {check["status"] for check in found.values()} == {"ok"}
    assert all(check.keys() == {"status", "message", "fix"} for check in found.values())
    assert "agent-worker-number" in found["cluster"]["message"]
    assert not tpu.lock.exists()


@pytest.mark.spawns
def test_lines_name_their_host_and_have_colour_only_on_a_terminal(tpu):
    label = f"[{socket.gethostname().partition('.')[0]} #0] "
    report = tpu.doctor().stdout
    assert all(line.startswith(label) for line in report.splitlines())
    assert "\x1b" not in report
    arguments, env = tpu.doctor_call()
    ours, theirs = pty.openpty()
    env.update(TERM="xterm", NO_COLOR="")
    subprocess.run([sys.executable, *arguments], env=env, stdout=theirs, timeout=60, check=True)
    assert b"\x1b[32mok" in os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)


@pytest.mark.spawns
def test_the_report_of_a_busy_v2_pod_and_cloud_shell(tpu, tmp_path):
    tpu.add_chips("0x0027")
    with tpu.holder(tpu.root / "dev/accel0") as holder:
        result = tpu.doctor("--json")
    assert result.returncode == 1
    assert "secret" not in result.stdout
    for name in ("lock", "chips"):
        found = checks_in(result.stdout)[name]
        assert (found["status"], found["fix"]) == ("fail", f"kill -9 {holder.pid}")
        assert f"pid {holder.pid} (" in found["message"]
        assert f"user {processes.user_name(os.geteuid())}" in found["message"]
    os.environ["CLOUD_SHELL"] = "true"
    report = Machine(tmp_path / "shell").doctor().stdout
    assert "This is Cloud Shell" in report
    assert "tpu-vm ssh" in report


LEGACY = [
    ({"KUBE_GOOGLE_CLOUD_TPU_ENDPOINTS": "grpc://127.0.0.1:8470"}, "NOT_FOUND", "node pool"),
    ({"COLAB_TPU_ADDR": "127.0.0.1:8470"}, "DEADLINE_EXCEEDED", "setup_tpu"),
    ({"TPU_NAME": "grpc://127.0.0.1:8470"}, "DEADLINE_EXCEEDED", "TPU VM"),
]


@pytest.mark.parametrize(("env", "symptom", "fix"), LEGACY)
@pytest.mark.spawns
def test_the_reports_of_legacy_tpu_nodes(machine, env, symptom, fix):
    os.environ.update(env)
    result = machine.doctor("--json")
    found = checks_in(result.stdout)["machine"]
    assert (result.returncode, found["status"]) == (1, "fail")
    assert "TPU Node" in found["message"]
    assert symptom in found["message"]
    assert fix in found["fix"]


@pytest.mark.jax
def test_initialize_explains_a_legacy_node():
    assert "legacy TPU Node" in program("installing", "a_legacy_node", env=LEGACY[1][0]).stderr


@pytest.mark.spawns
def test_initialize_warns_of_a_held_lock_and_keeps_its_own(server, tmp_path):
    machine = Machine(tmp_path)
    arguments = ("installing", "beside_libtpus_lock", tmp_path)
    with machine.holder() as holder:
        assert f"pid {holder.pid}" in program(*arguments, env=gke(1)).stderr
    assert "already in use" not in program(*arguments, env=gke(1)).stderr


def test_machines(machine):
    machine.add_pci("0x0042", "09.0")
    machine.add_pci("0x0076", "0a.1")
    machine.write("dev/vfio/vfio")
    assert_finding(check("machine", TPU_NAME="my-tpu"), "fail", "not a TPU host")
    machine.add_chips("0x006f", nodes=None)
    assert_finding(check("machine"), "fail", "4 v6e chips", "--privileged", "v2-alpha-tpuv6e")
    machine.add_chips("0x006f", nodes="vfio/{}")
    assert_finding(check("machine", COLAB_TPU_ADDR="left:8470"), "ok", "4 device nodes")


@pytest.mark.spawns
def test_the_four_answers_about_the_lock(tpu, monkeypatch):
    with tpu.holder():
        assert_finding(check("lock"), "fail", "already in use")
        assert_finding(check("lock", ALLOW_MULTIPLE_LIBTPU_LOAD="1"), "warn", "takes no lock")
    assert_finding(check("lock", ALLOW_MULTIPLE_LIBTPU_LOAD=""), "ok", "harmless")
    # Changing a file's owner needs root, so the user changes instead.
    monkeypatch.setattr(os, "geteuid", lambda: 54321)
    assert_finding(check("lock"), "warn", "stale", "belongs to user")
    monkeypatch.setattr(os, "access", lambda *_: False)
    assert_finding(check("lock"), "fail", "stale", "belongs to user")
    assert shlex.split(check("lock").fix) == ["sudo", "rm", str(tpu.lock)]
    monkeypatch.setattr(paths, "PROC", tpu.root / "no proc")
    assert_finding(check("lock"), "unknown", "not allowed to look")


def test_hidden_processes_do_not_make_the_chips_free(tpu, monkeypatch):
    def refuse(pid):
        raise PermissionError

    monkeypatch.setattr(processes, "open_files", refuse)
    assert_finding(check("chips"), "unknown", "not allowed to look", "sudo lsof")


@pytest.mark.parametrize(
    ("versions", "name", "status", "word"),
    [
        ({"jaxlib": "0.6.1"}, "jaxlib", "fail", "'jax[tpu]==0.6.2'"),
        ({"libtpu": "0.0.11"}, "libtpu", "fail", "libtpu==0.0.17.*"),
        ({"libtpu": "0.0.170"}, "libtpu", "warn", "libtpu==0.0.17.*"),
        ({"jax": "0.3.25"}, "jax", "fail", "too old"),
    ],
)
def test_versions(tpu, versions, name, status, word):
    tpu.add_jax(**versions)
    assert_finding(check(name), status, word)


@pytest.mark.parametrize(
    ("pin", "status"),
    [("~=0.6.1", "ok"), ("~=0.5.0", "fail"), ("!=0.6.1", "ok"), (">=0.6,!=0.6.2", "fail")],
)
def test_every_form_of_pin(tpu, pin, status):
    tpu.add_package("jax", "0.6.2", f"jaxlib{pin}")
    assert_finding(check("jaxlib"), status)


def test_an_old_jax_with_its_nightly_libtpu(tpu):
    tpu.add_package("jax", "0.4.26", "libtpu-nightly ==0.1.dev20240403 ; extra == 'tpu'")
    assert_finding(check("libtpu"), "fail", "-f link")
    tpu.add_package("libtpu-nightly", "0.1.dev20240403+default")
    assert_finding(check("libtpu"), "ok")
    assert_finding(check("jaxlib"), "fail", "the same release")
    tpu.add_chips("0x006f")
    assert_finding(check("jax"), "fail", "v6e", "0.4.33")


def test_a_damaged_package_counts_as_absent(tpu):
    (tpu.packages / "libtpu-0.dist-info/METADATA").write_bytes(b"\xff")
    assert_finding(check("libtpu"), "fail", "not installed")


def test_metadata(tpu, server):
    server.instance["maintenance-event"] = "TERMINATE_ON_HOST_MAINTENANCE"
    assert_finding(check("metadata"), "warn", "TERMINATE")
    server.instance["preempted"] = "TRUE"
    assert_finding(check("metadata"), "fail", "preempted")
    server.requests.clear()
    assert_finding(check("metadata", **gke(0)), "skip")
    assert server.requests == []


def test_the_worst_host_is_reported_within_10_s(tpu, server):
    server.set_fault(Fault("silent"))
    began = time.monotonic()
    found = checks.examine(HostFacts(Settings()))
    assert time.monotonic() - began < 10
    assert_finding(found["metadata"], "fail", "timed out", "TPU_SKIP_MDS_QUERY")
    assert_finding(found["jax"], "ok")


@pytest.mark.parametrize(
    ("env", "word"),
    [
        ({"TPU_WORKER_ID": "2"}, "agent-worker-number is 0"),
        (gke(1, CLOUD_TPU_TASK_ID="0"), "CLOUD_TPU_TASK_ID"),
        (gke(1, TPU_HOST_BOUNDS="1,1,2"), "makes 2"),
        (gke(1, TPU_ACCELERATOR_TYPE="v5litepod-32"), "has 8 hosts"),
        (gke(1, TPU_PROCESS_ADDRESSES="a:1,b:1"), "TPU_WORKER_HOSTNAMES has 4"),
        (gke(1, TPUCLUSTER_NUM_PROCESSES="5"), "TPUCLUSTER_NUM_PROCESSES is 5"),
        ({"JAX_COORDINATOR_ADDRESS": "a.svc:1"}, "JAX_COORDINATOR_PORT"),
        ({"TPU_WORKER_HOSTNAMES": "could not be found"}, "not a host list"),
        (gke(1, 2, TPU_ACCELERATOR_TYPE="v6e-8", TPU_HOST_BOUNDS="1,2,1"), None),
        (gke(3, 2, TPU_PROCESS_ADDRESSES="a:1,a:2,b:1,b:2", TPU_HOST_BOUNDS="1,1,2,1"), None),
        ({"TPU_PROCESS_BOUNDS": "1,1,1"}, None),
    ],
)
def test_contradictions(tpu, env, word):
    assert_finding(check("variables", **env), "warn" if word else "ok", word or "")


@pytest.mark.jax
@pytest.mark.parametrize(
    "env",
    [
        {**SLURM, "SLURM_STEP_NODELIST": "node[007-009],other"},
        {**SLURM, "SLURM_STEP_NODELIST": "node1,node2"},
        {**OMPI, "OMPI_MCA_orte_hnp_uri": "1531576320.0;tcp://127.0.1.1,127.0.2.1:34911"},
    ],
)
def test_it_shows_what_jax_takes_from_a_launcher(tpu, env):
    del os.environ["JAX_COORDINATOR_PORT"]
    address, count, rank = program("installing", "what_jax_alone_detects", env=env).stdout.split()
    assert_finding(check("cluster", **env), "ok", f"process {rank} (", f" of {count} (")
    assert HostFacts(Settings()).cluster.coordinator_address == address


@pytest.mark.parametrize(
    ("namespace", "options", "words"),
    [
        ("pid:[4026531836]", "rw", None),
        ("pid:[4026531836]", "rw,hidepid=invisible", "hidepid"),
        ("pid:[4026532999]", "rw", "container"),
    ],
)
def test_processes_that_are_not_even_listed(tpu, monkeypatch, namespace, options, words):
    tpu.write("proc/mounts", f"proc /proc proc {options} 0 0\n")
    (tpu.root / "proc/self/ns").mkdir(parents=True)
    (tpu.root / "proc/self/ns/pid").symlink_to(namespace)
    monkeypatch.setattr(paths, "PROC", tpu.root / "proc")
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert_finding(check("chips"), "unknown" if words else "ok", words or "no process")


def test_a_coordinator_on_libtpus_port(tpu):
    assert_finding(check("port", JAX_COORDINATOR_PORT="8471"), "warn", "libtpu needs")


def test_the_coordinator(tpu):
    with socket.create_server(("127.0.0.1", int(os.environ["JAX_COORDINATOR_PORT"]))):
        assert_finding(check("port"), "fail", f"pid {os.getpid()}")
    proxy = check("proxy", https_proxy="http://me:secret@127.0.0.1:1", no_proxy="a b")
    assert_finding(proxy, "warn", "export no_grpc_proxy='a b,127.0.1.1'")
    assert "secret" not in str(proxy)
    assert_finding(check("proxy", TPUCLUSTER_ROLL_CALL="0"), "fail")
    assert_finding(check("coordinator", **gke(1, job="absent")), "fail", "headless Service")


def test_a_crash_or_a_bad_setting_does_not_stop_the_other_checks(tpu, monkeypatch):
    monkeypatch.setitem(checks.CHECKS, "machine", lambda _: 1 / 0)
    os.environ["TPUCLUSTER_METADATA_DEADLINE"] = "soon"
    found = checks.examine(HostFacts(Settings()))
    assert_finding(found["machine"], "unknown", "ZeroDivisionError")
    assert_finding(found["cluster"], "fail", "TPUCLUSTER_METADATA_DEADLINE")
    assert_finding(found["lock"], "ok")


@pytest.mark.spawns
def test_only_what_may_pass_gets_the_retry_status(tpu):
    os.environ["TPUCLUSTER_RETRY_STATUS"] = "42"
    with tpu.holder():
        assert tpu.doctor().returncode == 42
        tpu.add_jax(jaxlib="0.6.1")
        assert tpu.doctor().returncode == 1
