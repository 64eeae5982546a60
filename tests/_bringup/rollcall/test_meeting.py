"""The roll call over real sockets, with threads for hosts and without JAX."""

import contextlib
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from problems import plan_for

import tpucluster
from harness.waiting import wait_until
from tpucluster._bringup.rollcall.meeting import JobMeeting
from tpucluster._bringup.rollcall.roster import Roster
from tpucluster._host.tcp import listening_sockets
from tpucluster._net.sockets import reserve_port
from tpucluster.testing._metadata_server import Acceptor


@pytest.fixture
def port():
    with reserve_port() as reservation:
        yield reservation.getsockname()[1]


@pytest.fixture
def start(port):
    def attend(rank, count=2, seconds=30, repeat=False, **details):
        plan = plan_for(rank, count, seconds, port=port, token=os.urandom(4).hex(), **details)
        meeting = JobMeeting(plan)
        with contextlib.closing(meeting.guard), contextlib.closing(meeting):
            meeting.is_repeat = repeat
            meeting.join()
            meeting.tell_roster(Roster.service_started)
            return "released"

    descriptors = len(os.listdir("/proc/self/fd"))
    with ThreadPoolExecutor(8) as pool:
        yield lambda *args, **kwargs: pool.submit(attend, *args, **kwargs)
    assert len(os.listdir("/proc/self/fd")) == descriptors


def test_two_hosts_that_both_take_themselves_for_process_0(start, port):
    real = start(0, bind="127.0.0.1", pid=11, seconds=3)
    wait_until(lambda: listening_sockets(port))
    impostor = start(0, host="spelt-otherwise.svc", bind="127.0.0.2", pid=22)
    for error in (real.exception(), impostor.exception()):
        assert (error.reason, error.ranks, error.pids) == ("rank", (0, 0), (11, 22))


def test_process_0_says_when_it_cannot_reach_itself(start):
    assert "could not reach itself" in str(start(0, seconds=0.5, bind="127.0.0.2").exception())
    error = start(0, seconds=0.5, host="absent.svc").exception()
    assert isinstance(error, tpucluster.CoordinatorUnresolvedError)


def test_a_bind_address_is_respected(start, port):
    first = start(0, host="127.0.0.2", bind="127.0.0.2")
    wait_until(lambda: listening_sockets(port))
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
    assert start(1, host="127.0.0.2").result() == first.result() == "released"


def test_a_different_libtpu_only_warns(start, caplog):
    hosts = [start(0, libtpu="0.0.1"), start(1, libtpu="0.0.2")]
    assert [host.result() for host in hosts] == ["released"] * 2
    assert "libtpu 0.0.1, but there is libtpu 0.0.2 on process 1" in caplog.text
    assert "libtpu 0.0.2, but there is libtpu 0.0.1 on process 0" in caplog.text


def test_a_new_process_0_outwaits_one_that_is_reporting_a_conflict(start, port):
    old = start(0, 3)
    assert start(1, 4).exception().reason == "count"
    hosts = [start(0), start(1)]
    assert [host.result() for host in hosts] == ["released"] * 2
    assert old.exception().reason == "count"


def test_more_silent_clients_than_are_kept(start, port, monkeypatch):
    monkeypatch.setattr("tpucluster._net.socket_loop._MAX_UNIDENTIFIED", 5)
    first = start(0)
    wait_until(lambda: listening_sockets(port))
    strays = [socket.create_connection(("127.0.0.1", port), 10) for _ in range(20)]
    assert strays[0].recv(1) == b""
    assert start(1).result() == first.result() == "released"
    for stray in strays:
        stray.close()


def test_a_silent_program_on_the_port(start, port):
    with socket.create_server(("127.0.0.1", port)):
        first, peer = start(0), start(1, seconds=0.5)
        assert peer.exception().reason == "unresponsive"
        assert (first.exception().port, first.exception().pid) == (port, os.getpid())


def test_a_holder_that_goes_while_it_is_asked_is_not_blamed(start, port, monkeypatch):
    monkeypatch.setattr("tpucluster._bringup.rollcall.ports._GRACE", 0)
    with socket.create_server(("127.0.0.1", port)) as holder:
        holder.settimeout(30)
        first = start(0)
        question, _ = holder.accept()
    question.close()
    peer = start(1)
    assert first.result() == peer.result() == "released"


def test_a_second_bring_up_waits_for_the_first_ones_service_to_go(start, port, caplog):
    greeted = []

    def greet_like_grpc(connection):
        with connection:
            connection.recv(4096)
            greeted.append(connection.send(b"\0\0\0\x04\0\0\0\0\0"))

    old_service = Acceptor(port, greet_like_grpc)
    peer = start(1, repeat=True)
    wait_until(lambda: greeted)
    old_service.close()
    assert start(0).result() == peer.result() == "released"
    assert "without the roll call" not in caplog.text


def test_a_fault_in_the_server_leaves_the_pod_to_jax(start, monkeypatch, caplog):
    monkeypatch.setattr(Roster, "received", lambda *_: 1 / 0)
    assert start(0).result() == "released"
    assert "the coordinator broke down" in caplog.text


def test_a_stuck_look_up_ends_on_time(start):
    began = time.monotonic()
    assert start(1, seconds=0.5, host="stuck.svc").exception().reason == "dns"
    assert time.monotonic() - began < 15  # The look-up takes 30 s.


def test_a_look_up_cut_short_by_the_deadline_is_not_blamed(start, monkeypatch):
    real, names = socket.getaddrinfo, iter(["quick.svc"])
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda _, *a, **k: real(next(names, "stuck"), *a, **k)
    )
    assert start(1, seconds=1.5, host="slow.svc").exception().reason == "refused"


def test_a_look_up_that_outlasts_many_waits_still_counts(start, monkeypatch):
    real, asked = socket.getaddrinfo, []

    def slow(host, *args, **kwargs):
        asked.append(host)
        time.sleep(1.2)
        return real(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", slow)
    hosts = [start(rank, host="slow.svc") for rank in (0, 1)]
    assert [host.result() for host in hosts] == ["released"] * 2
    assert asked == ["slow.svc"] * 2


def test_the_name_has_a_budget_of_its_own(start, monkeypatch):
    real, appears = socket.getaddrinfo, time.monotonic() + 1.2

    def late(host, *args, **kwargs):
        return real(host if time.monotonic() > appears else "absent", *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", late)
    hosts = [start(rank, 3, seconds=2, host="late.svc") for rank in (0, 1)]
    time.sleep(2.4)
    hosts.append(start(2, 3, host="late.svc"))
    assert [host.result() for host in hosts] == ["released"] * 3


def test_a_bind_name_is_bound_at_all_its_addresses(start, port, monkeypatch):
    real = socket.getaddrinfo

    def both(host, *args, **kwargs):
        hosts = ["::1", "127.0.0.1"] if host == "both.svc" else [host]
        return [record for each in hosts for record in real(each, *args, **kwargs)]

    monkeypatch.setattr(socket, "getaddrinfo", both)
    hosts = [start(0, 3, bind="both.svc"), start(1, 3), start(2, 3, host="::1")]
    assert [host.result() for host in hosts] == ["released"] * 3


def test_many_missing_make_a_short_message(start):
    error = start(0, 300, seconds=0.3).exception()
    assert error.missing_ranks == tuple(range(1, 300))
    assert "Missing: processes 1-299\n" in str(error)
