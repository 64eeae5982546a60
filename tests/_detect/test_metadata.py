import gc
import os
import random
import signal
import socket
import threading
import time

import pytest
from children import PROGRAMS, background

from harness.waiting import wait_until
from tpucluster import ConfigurationError, MetadataError
from tpucluster._base.deadline import Deadline
from tpucluster._base.settings import Settings
from tpucluster._detect import connection as connection_module
from tpucluster._detect import metadata as client_module
from tpucluster._detect.metadata import MetadataClient
from tpucluster._detect.resolver import Resolver
from tpucluster._net.sockets import reserve_port
from tpucluster.testing import Fault
from tpucluster.testing._metadata_server import Acceptor

pytestmark = pytest.mark.dependencies


def get(key="k", deadline=30):
    os.environ["TPUCLUSTER_METADATA_DEADLINE"] = str(deadline)
    with MetadataClient() as client:
        return client.get(key)


def test_each_key_is_read_once_on_one_connection(server):
    server.attributes = {"a": "caf\u00e9\n", "b/../c?x": "2"}
    with MetadataClient() as client:
        assert [client.get("a"), client.get("b/../c?x", int), client.get("a")] == [
            "café",
            2,
            "café",
        ]
        with pytest.raises(MetadataError, match="unusable"):
            client.get("a", int)
    assert [(r.key, r.connection) for r in server.requests] == [("a", 1), ("b/../c?x", 1)]


@pytest.mark.parametrize(
    "kind", ["301", "400", "408", "429", "500", "403", "404", "200", "reset", "truncate"]
)
def test_retried(server, kind):
    server.attributes = {"k": "7"}
    server.set_fault(Fault(kind, count=2))
    state = random.getstate()
    with MetadataClient() as client:
        assert client.get("k", int) == 7
    assert len(server.requests) == 3
    assert random.getstate() == state


def test_a_lasting_404_is_absent_but_one_cut_short_is_not(server):
    assert get() is None
    with pytest.raises(MetadataError, match="HTTP 404"):
        get(deadline=0.3)


def test_a_lasting_403_is_an_error(server):
    server.set_fault(Fault(403))
    with pytest.raises(MetadataError, match="forbidden"):
        get()


@pytest.mark.parametrize(("fault", "cause"), [(Fault(302), "HTTP 302"), (None, "1 MiB")])
def test_not_retried(server, fault, cause):
    server.attributes = {"k": "x" * (2**20 + 1)}
    server.set_fault(fault)
    with pytest.raises(MetadataError, match=cause):
        get()
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (b"HTTP/1.1 200 OK\r\n\r\n" + b"x" * 2**21, "1 MiB"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n\xff\xff", "not UTF-8"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nab", "cut short"),
        (b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 2\r\n\r\nab", "no valid"),
        (b"SSH-2.0\x1b\r\n", "no valid HTTP"),
    ],
    ids=["endless", "latin", "chunk", "gzip", "not http"],
)
def test_malformed_replies(reply, cause):
    def answer(connection):
        with connection:
            connection.settimeout(5)
            connection.recv(4096)
            connection.sendall(reply)

    with reserve_port() as port:
        acceptor = Acceptor(port.getsockname()[1], answer)
        os.environ["GCE_METADATA_IP"] = "http://{}:{}/".format(*port.getsockname())
        try:
            with pytest.raises(MetadataError, match=cause):
                get(deadline=0.5)
        finally:
            acceptor.close()


def test_a_client_that_is_kept_tries_again(server):
    server.attributes = {"k": "v"}
    os.environ["TPUCLUSTER_METADATA_DEADLINE"] = "0.5"
    with Resolver(Settings()) as resolver:
        clients = [MetadataClient(), resolver.metadata]
    for client in clients:
        server.set_fault(Fault(503))
        assert pytest.raises(MetadataError, client.get, "k").value.retryable
        server.set_fault(Fault(503, count=2))
        assert client.get("k") == "v"
        client.close()


def test_a_client_keeps_one_connection_and_closes_it_when_collected(server):
    def connections():
        gc.collect()
        return [each for each in gc.get_objects() if type(each) is client_module.Connection]

    server.attributes = {"k": "v"}
    server.set_fault(Fault("reset", count=3))
    earlier, client = connections(), MetadataClient()
    assert client.get("k") == "v"
    (kept,) = (each for each in connections() if each not in earlier)
    del client
    gc.collect()
    assert kept.is_cut


def test_the_error_has_every_fact(server):
    server.set_fault(Fault("refuse"))
    with pytest.raises(MetadataError) as caught:
        get(deadline=0.3)
    error = caught.value
    facts = [
        "'k'",
        server.address,
        f"{error.attempts} attempts in",
        "refused",
        "TPU_SKIP_MDS_QUERY",
    ]
    assert [fact for fact in facts if fact not in str(error)] == []


def test_backoff_doubles_from_50_ms_to_2_s(server, monkeypatch):
    server.attributes = {"k": "v"}
    server.set_fault(Fault(503, count=8))
    waits = []
    monkeypatch.setattr(client_module, "jittered", lambda seconds: waits.append(seconds) or 0)
    assert get() == "v"
    assert waits == [0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 2, 2]


def test_a_limit_caps_the_deadline(server):
    server.set_fault(Fault("drip"))
    os.environ["TPUCLUSTER_METADATA_TIMEOUT"] = "30"
    limit = Deadline(0.5)
    with MetadataClient(limit=limit) as client, pytest.raises(MetadataError, match="timed out"):
        client.get("k")
    assert limit.elapsed() < 15
    wait_until(lambda: "tpucluster-call" not in [t.name for t in threading.enumerate()], 5)


@pytest.mark.parametrize("working", ["metadata.google.internal", "169.254.169.254", "fd20:ce::254"])
def test_default_addresses_through_stand_ins(server, monkeypatch, working):
    """Every look-up is replaced, so the real addresses never reach a socket."""
    server.attributes = {"k": "v"}
    host, port = server.address.split(":")
    asked = []

    def stand_in(name, *_args, **_kwargs):
        asked.append(name)
        if name != working:
            raise socket.gaierror(socket.EAI_NONAME, "no record")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (host, int(port)))]

    monkeypatch.setattr(socket, "getaddrinfo", stand_in)
    del os.environ["GCE_METADATA_IP"]
    assert get() == "v"
    assert (asked[0], asked[-1]) == ("metadata.google.internal", working)


def test_a_set_address_is_the_only_one_tried(server):
    server.attributes = {"k": "v"}
    os.environ.update(GCE_METADATA_IP=" ", GCE_METADATA_HOST=server.address)
    assert get() == "v"
    os.environ["GCE_METADATA_IP"] = "absent.test"
    with pytest.raises(MetadataError, match=r"at absent\.test \("):
        get(deadline=0.3)
    os.environ["GCE_METADATA_IP"] = "a@b/c"
    with pytest.raises(ConfigurationError, match="GCE_METADATA_IP"):
        get()


@pytest.mark.parametrize("stuck", ["dns", "drip"])
@pytest.mark.spawns
def test_a_stuck_read_ends_on_time_and_the_process_exits(server, stuck):
    server.set_fault(Fault("drip"))
    os.environ["TPUCLUSTER_METADATA_DEADLINE"] = "1"
    if stuck == "dns":
        os.environ["GCE_METADATA_IP"] = "stuck.test"
    with background(PROGRAMS / "timed_detect.py") as child:
        output, errors = child.communicate(timeout=25)  # Either would hold it for 30 s or more.
    assert (child.returncode, "tpucluster.MetadataError" in errors) == (1, True)
    assert float(output.split()[1]) >= 1


def test_an_attempt_may_run_only_just_past_the_deadline(server, monkeypatch):
    server.set_fault(Fault("drip"))
    limits, call_within = [], connection_module.call_within

    def record(seconds, *rest):
        limits.append(seconds)
        return call_within(seconds, *rest)

    monkeypatch.setattr(connection_module, "call_within", record)
    with pytest.raises(MetadataError, match="timed out"):
        get(deadline=1)
    assert sum(limits) <= 1.3


@pytest.mark.parametrize("stuck", ["dns", "drip", "refuse"])
@pytest.mark.spawns
def test_ctrl_c_ends_any_wait(server, stuck):
    server.set_fault(Fault("drip" if stuck == "dns" else stuck))
    os.environ["TPUCLUSTER_METADATA_TIMEOUT"] = "50"
    if stuck == "dns":
        os.environ["GCE_METADATA_IP"] = "stuck.test"
    with background(PROGRAMS / "timed_detect.py") as child:
        child.stdout.readline()
        time.sleep(0.5)
        child.send_signal(signal.SIGINT)
        assert child.wait(5) == -signal.SIGINT
