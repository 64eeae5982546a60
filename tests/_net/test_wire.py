import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpucluster._base.text import fitted
from tpucluster._bringup.rollcall import messages as m
from tpucluster._net import wire
from tpucluster._watch import messages as w

HELLO = m.Hello(1, 2, "token", host="vm", pid=7, problems=("lock: held",))
ABSENT = m.Absent(((1, 1), (3, 9)), 8, 1)
ALL = [
    HELLO,
    m.Welcome(HELLO),
    m.Ping(3, ABSENT),
    m.Pong(3),
    m.Leave(),
    m.Release(m.Destination.JAX_ALONE),
    m.TimedOut(ABSENT),
    m.Conflict(m.ConflictKind.RANK, HELLO, HELLO),
    m.Busy(),
    m.Trouble(m.Note(m.NoteKind.FAILED, (1,), text="why"), "token"),
    m.Listing("vm"),
]


def decode(data, limit=wire.MAX_PEER_LINE):
    return wire.Decoder(m.TYPES, limit).feed(data)


def hello_line(**changes):
    body = {
        "tpucluster": wire.VERSION,
        "type": "hello",
        "rank": 1,
        "count": 2,
        "token": "t",
        **changes,
    }
    return json.dumps(body).encode() + b"\n"


@given(st.integers(1, 80))
def test_every_message_survives_any_chunking(size):
    stream, decoder = b"".join(map(wire.encode, ALL)), wire.Decoder(m.TYPES, wire.MAX_PEER_LINE)
    chunks = (stream[start : start + size] for start in range(0, len(stream), size))
    assert [message for chunk in chunks for message in decoder.feed(chunk)] == ALL


def test_unknown_fields_and_types_are_passed_over():
    assert decode(hello_line(type="later") + hello_line(later=[1])) == [m.Hello(1, 2, "t")]
    with pytest.raises(wire.OtherVersionError):
        decode(hello_line(tpucluster=1))


def test_repeated_stacks_are_read_once_and_never_mistaken_for_others():
    snapshots = [w.Snapshot("", (w.Stack(name, ()),)) for name in "aaba"]
    sent = [w.Here(1, w.State.RUNNING, True, each) for each in snapshots]
    read = wire.Decoder(w.TYPES, w.MAX_LINE).feed(b"".join(map(wire.encode, sent)))
    assert read == sent
    assert read[0].snapshot is read[1].snapshot


def test_a_peers_text_is_cleaned():
    (hello,) = decode(hello_line(host="a\n\x1b[2J" + "x" * 500))
    assert hello.host.startswith(r"a\n\x1b[2J")
    assert len(hello.host) == 100


@pytest.mark.parametrize(
    "data",
    [
        b"GET / HTTP/1.1\r\n",
        b"{" + b" " * wire.MAX_PEER_LINE,
        b"{}\n",
        b"{\xff\n",
        b'{"a":' + b"[" * 4000 + b"\n",
        b"\0" * 20,
        hello_line(rank=True),
        hello_line(rank=-1),
        hello_line(rank=2),
        hello_line(age=10**400),
        hello_line(type="timedout", absent={"ranges": [[0, 5], [0, 5]], "total": 1}),
    ],
    ids=range(11),
)
def test_other_protocols(data):
    with pytest.raises(wire.ProtocolError) as caught:
        decode(data)
    assert type(caught.value) is wire.ProtocolError


@pytest.mark.parametrize("data", [b"PRI * HTTP/2.0", b"\0\0\x18\x04\0\0\0\0\0"])
def test_http2_is_recognised_byte_by_byte(data):
    decoder = wire.Decoder(m.TYPES, 100)
    assert [decoder.feed(bytes([byte])) for byte in data[:-1]] == [[]] * (len(data) - 1)
    with pytest.raises(wire.Http2Error):
        decoder.feed(data[-1:])


def test_the_largest_messages_fit():
    ranges = tuple((n, n + 1) for n in range(10**6, 10**6 + 3 * m.MAX_RANGES, 3))
    text = fitted("\U0001f600" * 1000, m.LONGEST_TEXT)
    note = m.Note(m.NoteKind.FAILED, (1,), "h" * 255, 1, text, text)
    absent = m.Absent(ranges, notes=(note,) * m.MAX_NOTES, hosts=("h" * 255,) * m.MAX_HOSTS)
    assert decode(wire.encode(m.TimedOut(absent)), wire.MAX_COORDINATOR_LINE)
    assert decode(wire.encode(m.Trouble(note, "t", run="r" * 100)))
    assert decode(wire.encode(m.Hello(0, 1, "t", host="h" * 64, problems=("\\" * 160,) * 8)))
