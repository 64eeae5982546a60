import errno
import math
import queue
import signal
import socket
import threading
import time
import types

from tpucluster._base.threads import call_within
from tpucluster._failure.failure import Failure, Kind
from tpucluster._net import socket_loop as loop_module
from tpucluster._net import sockets, wire
from tpucluster._net.socket_loop import Link, SocketLoop
from tpucluster._watch import messages

ROWS = tuple(messages.Row(n, f"worker {n}", messages.State.RUNNING) for n in range(100))
ANSWER = wire.Batch(tuple(messages.Rows(ROWS, n == 49) for n in range(50)))
FAILURE = Failure(Kind.RAISED, error="ValueError")


class Sender(SocketLoop):
    accepted = received = closed = ended = lambda *_, **__: None

    def after_events(self):
        return math.inf


def test_a_failure_overtakes_a_long_answer_that_still_arrives_whole():
    ours, theirs = socket.socketpair()
    theirs.settimeout(30)
    loop, link, got = Sender("sender", []), Link(ours, None), []
    loop.add(link)
    loop.carry_out([(link, ANSWER)])
    loop.carry_out([(link, FAILURE)])
    loop.start()
    decoder = wire.Decoder(messages.TYPES, wire.MAX_COORDINATOR_LINE)
    with theirs:
        while len(got) < 51:
            data = theirs.recv(4096)
            assert data
            got += decoder.feed(data)
        loop.stop()
    assert got.index(FAILURE) <= 2
    assert tuple(each for each in got if each != FAILURE) == ANSWER.messages


def test_a_peer_that_keeps_asking_and_never_reads_is_dropped():
    ours, theirs = socket.socketpair()
    loop, link = Sender("sender", []), Link(ours, None)
    with theirs:
        loop.add(link)
        loop.carry_out([(link, ANSWER)] * 10)
        assert link in loop.links
        loop.carry_out([(link, ANSWER)] * 200)
        assert link not in loop.links
        loop.start()
        loop.stop()


def test_out_of_files_it_pauses_serves_its_links_and_accepts_later(monkeypatch):
    pauses, has_files, has_paused, has_accepted = [], *(threading.Event() for _ in range(3))
    accept, sleep = sockets.accept, time.sleep

    def accept_if_possible(listener):
        if not has_files.is_set():
            raise OSError(errno.EMFILE, "Too many open files")
        return accept(listener)

    def pause(seconds):
        pauses.append(seconds)
        has_paused.set()
        sleep(seconds)

    monkeypatch.setattr(sockets, "accept", accept_if_possible)
    monkeypatch.setattr(
        loop_module, "time", types.SimpleNamespace(sleep=pause, monotonic=time.monotonic)
    )
    listener, (ours, theirs) = socket.create_server(("127.0.0.1", 0)), socket.socketpair()
    listener.setblocking(False)
    theirs.settimeout(30)
    loop, link = Sender("sender", [listener]), Link(ours, None)
    loop.accepted = lambda *_: has_accepted.set()
    loop.add(link)
    loop.start()
    with theirs, socket.create_connection(listener.getsockname()):
        assert has_paused.wait(30)
        loop.post(lambda: loop.carry_out([(link, FAILURE)]))
        assert theirs.recv(4096) == wire.encode(FAILURE)
        assert not has_accepted.is_set()
        has_files.set()
        assert has_accepted.wait(30)
        loop.stop()
    assert 0 < max(pauses) < 0.05


def test_a_loop_and_the_threads_that_it_starts_leave_signals_to_the_program():
    def blocked():
        return signal.pthread_sigmask(signal.SIG_BLOCK, [])

    before, loop, masks = blocked(), Sender("sender", []), queue.SimpleQueue()
    loop.post(lambda: masks.put((blocked(), call_within(30, blocked))))
    loop.start()
    loop.stop()
    for mask in masks.get(timeout=30):
        assert {signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGALRM} <= mask
        assert mask.isdisjoint({signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL})
    assert blocked() == before
