import socket

from tpucluster._net import wire
from tpucluster._net.loop import Link, SocketLoop
from tpucluster._watch import messages

ROWS = tuple(messages.Row(n, f"worker {n}", messages.RUNNING) for n in range(100))
ANSWER = wire.Batch(tuple(messages.Rows(ROWS, n == 49) for n in range(50)))
FAILURE = messages.Failure(messages.RAISED, 1, error="ValueError")


class Sender(SocketLoop):
    accepted = received = closed = after_events = ended = lambda *_, **__: None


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
